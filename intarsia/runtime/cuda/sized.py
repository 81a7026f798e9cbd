"""Launches that depend on run-time sizes, and the segments that keep a CUDA graph for each form of them.

A generated kernel reads the sizes from a table on the device, so one graph serves it at every size. A library call is
planned for a size on its first use, and needs another graph for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, GetPydanticSchema
from pydantic_core import core_schema

from intarsia.errors import UnsuitedInputError, UnsupportedError
from intarsia.graph.sizes import Extents, Size, symbols_of
from intarsia.runtime.cuda.graphs import CudaSegment
from intarsia.runtime.encoding import axis_from_json, axis_to_json
from intarsia.runtime.engine import StreamSlot
from intarsia.runtime.formulas import Sizes, typical_sizes

if TYPE_CHECKING:
    from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch, CudaMemory

MOST_GRAPHS = 64  # of one segment
_LEAST_WORKSPACE = 4 << 20

_EXTENT_SCHEMA = core_schema.no_info_plain_validator_function(
    axis_from_json, serialization=core_schema.plain_serializer_function_ser_schema(axis_to_json)
)
CallExtent = Annotated[int | Size, GetPydanticSchema(lambda *_: _EXTENT_SCHEMA)]
"""A number in a library call's settings, which may be known only at run time."""

_Call = TypeVar("_Call", bound=BaseModel)
LaunchPlanner = Callable[[Sizes, int], list["CudaLaunch"]]
"""Makes the launches for these sizes, which the table at this address will hold."""


def at_sizes(call: _Call, sizes: Sizes = ()) -> _Call:
    """A copy of a library call with a number for each run-time size. By default, those are the typical ones."""

    def number(item: Any) -> Any:
        if isinstance(item, Size):
            return item.at({symbol: sizes[symbol.number] for symbol in item.symbols if sizes})
        if isinstance(item, BaseModel):
            return at_sizes(item, sizes)
        return tuple(map(number, item)) if isinstance(item, tuple) else item

    return call.model_copy(update={name: number(value) for name, value in call})


def reserved_workspace(tuned_bytes: int, sizes: Extents) -> int:
    """At other sizes, a library's best choice may need a workspace although the tuned one does not."""
    return max(tuned_bytes, _LEAST_WORKSPACE) if sizes else tuned_bytes


@dataclass
class SizedLaunch:
    """Outside a segment it runs at the typical sizes, where kernels are timed."""

    plan: LaunchPlanner
    typical: Sizes
    planned_for: tuple[int, ...]  # the symbols whose values its launches hold
    _table: CudaMemory | None = None
    _launches: list[CudaLaunch] = field(default_factory=list)

    def __call__(self, engine: CudaEngine) -> None:
        if self._table is None:
            self._table = engine.upload(np.array(self.typical, np.int64))
            self._launches = self.plan(self.typical, self._table.pointer)
        for launch in self._launches:
            launch(engine)


def for_each_size(sizes: Extents, plan: LaunchPlanner) -> list[CudaLaunch]:
    symbols = symbols_of(sizes)
    return [SizedLaunch(plan, typical_sizes(symbols), tuple(s.number for s in symbols))] if symbols else plan((), 0)


def for_all_sizes(sizes: Extents, plan: Callable[[int], list[CudaLaunch]]) -> list[CudaLaunch]:
    """`plan` needs only the table's address."""
    symbols = symbols_of(sizes)
    return [SizedLaunch(lambda _, table: plan(table), typical_sizes(symbols), ())] if symbols else plan(0)


class SizedSegment:
    """Keeps the graphs that were used last. Call `resize` before the first run."""

    def __init__(
        self,
        lanes: Sequence[CudaEngine],
        steps: Sequence[Sequence[CudaLaunch]],
        slots: Sequence[StreamSlot],
        closing: Sequence[CudaLaunch] = (),
    ) -> None:
        self._engine, self._lanes, self._steps, self._slots, self._closing = lanes[0], lanes, steps, slots, closing
        sized = [launch for step in steps for launch in step if isinstance(launch, SizedLaunch)]
        self._planned_for = sorted({number for launch in sized for number in launch.planned_for})
        self._count = max(len(launch.typical) for launch in sized)
        self._table = self._engine.allocate(self._count * np.dtype(np.int64).itemsize)
        self._graphs: dict[Sizes, CudaSegment] = {}  # the one that was used last comes last
        self._sizes: Sizes = ()
        self._current: CudaSegment | None = None

    def resize(self, sizes: Sizes) -> None:
        self._sizes, self._current = sizes, None

    def run(self) -> None:
        self._selected().run()

    def profile(self) -> list[float]:
        return self._selected().profile()

    def _selected(self) -> CudaSegment:
        if self._current is None:
            key = tuple(self._sizes[number] for number in self._planned_for)
            self._graphs[key] = segment = self._graphs.pop(key, None) or self._planned()
            if len(self._graphs) > MOST_GRAPHS:
                self._engine.wait()  # the oldest may still be queued
                del self._graphs[next(iter(self._graphs))]
            self._engine.post(self._table, self._sizes[: self._count])
            self._current = segment
        return self._current

    def _planned(self) -> CudaSegment:
        def launches(each: CudaLaunch) -> list[CudaLaunch]:
            return each.plan(self._sizes, self._table.pointer) if isinstance(each, SizedLaunch) else [each]

        try:
            with self._engine.current():
                steps = [[launch for each in step for launch in launches(each)] for step in self._steps]
        except UnsupportedError as error:
            raise UnsuitedInputError(f"at these sizes, {error}") from error
        return CudaSegment(self._lanes, steps, self._slots, self._closing)
