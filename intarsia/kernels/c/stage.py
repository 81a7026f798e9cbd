"""What every stage of a CPU kernel can do: name its buffers, take an epilogue, and print itself as C."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from intarsia.graph.ir import DType
from intarsia.graph.sizes import (
    Extent,
    greater,
    highest,
    lesser,
    typical,
    volume,
)
from intarsia.kernels.expr import FLOAT32, INT8, INT32, UINT8, Branch, Buffer, Expr, Load, load
from intarsia.kernels.index import Axis, Index, constant, new_axis
from intarsia.kernels.nest import LoopProgram
from intarsia.kernels.printer import Dialect, Printer
from intarsia.kernels.quantised import as_int32
from intarsia.kernels.terms import find, substitute

S = TypeVar("S", bound="CpuStage")

_DIALECT = Dialect(index_type="long", double_prefix="__builtin_", infinity="__builtin_inff()", nan='__builtin_nanf("")')
_TASKS_PER_THREAD = 4


class TaskPrinter(Printer):
    """Prints the body of a function of `task`, and collects the functions that it calls."""

    def __init__(self, buffers: Mapping[Buffer, str], tile: int, threads: int, helpers: dict[str, str]) -> None:
        super().__init__(_DIALECT, buffers)
        self.tile = tile  # points of a loop's innermost axis that are in flight together; a power of two
        self.threads, self._helpers = threads, helpers

    def tasks(self, *limits: Extent) -> Extent:
        """A few for each thread, within the limits, and at least one."""
        return task_count(1 if self.threads == 1 else self.threads * _TASKS_PER_THREAD, *limits)

    def helper(self, prefix: str, definition: str) -> str:
        """The name of a function, given its parameters and body. Equal functions are compiled once."""
        return self._helpers.setdefault(definition, f"{prefix}_{len(self._helpers)}")

    def array(self, c_type: str, name: str, *extents: int) -> None:
        self.line(f"{c_type} {name}{''.join(f'[{extent}]' for extent in extents)} __attribute__((aligned(64)));")

    def simd_loop(self, count: Extent | str) -> AbstractContextManager[str]:
        self.line("#pragma omp simd")
        return self.loop(new_axis(2), stop=str(count))

    @contextmanager
    def task_loop(self, axes: Sequence[Axis], tasks: Extent) -> Iterator[None]:
        """Loop over this task's share of the points."""
        units = volume(axis.extent for axis in axes)
        with self.loop(new_axis(units), f"task * {units} / {tasks}", f"(task + 1) * {units} / {tasks}") as unit:
            self.define_all(axes, unit)
            yield

    def pieces(self, piece: Axis, width: int, extent: Extent) -> Iterator[tuple[str, int | str]]:
        """The start and length of a whole piece, and then of a shorter last one, each inside its own branch."""
        start = self.declare("long", self.index(piece.index * width), "i")
        if extent % width == 0:
            yield start, width
            return
        rest = extent % width if isinstance(extent, int) else f"{extent} - {start}"
        for header, count in ((f"if ({start} + {width} <= {extent})", width), ("else", rest)):
            with self.block(header):
                yield start, count


class CpuStage:
    @property
    def own_buffers(self) -> Sequence[Buffer]:
        """Those that live on a task's stack."""
        return ()

    @property
    def kept_input(self) -> Buffer | None:
        """An input that it only copies to the same place in its target."""
        return None

    @property
    def members(self) -> Sequence[ChainLink]:
        """The stages that were joined to make it."""
        raise NotImplementedError

    @property
    def targets(self) -> list[Buffer]:
        return [target for member in self.members for target in member.targets if target not in self.own_buffers]

    @property
    def buffers(self) -> list[Buffer]:
        used = [*self.targets, *(item.buffer for member in self.members for item in member.loads)]
        return [buffer for buffer in dict.fromkeys(used) if buffer not in self.own_buffers]

    def emit(self, printer: TaskPrinter) -> Extent:
        """Print the body of a function of `task`, and return the number of tasks."""
        raise NotImplementedError


@dataclass(frozen=True)
class ChainLink(CpuStage):
    """A stage that stores `target[offset] = value`. A pipeline is a chain of these."""

    target: Buffer
    offset: Index
    value: Expr

    @property
    def loads(self) -> list[Load]:
        return find(Load, self.value)

    @property
    def members(self) -> Sequence[ChainLink]:
        return (self,)

    @property
    def targets(self) -> list[Buffer]:
        return [self.target]

    def map_terms(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, offset=change(self.offset), value=change(self.value))

    def over_rows(self, row: Axis, replaced: dict[Axis, Index]) -> Self | None:
        """The stage with one loop over a strip's rows in place of the replaced axes, if it can run so."""
        return None


@dataclass(frozen=True)
class Producer(ChainLink):
    """A link whose `value` is an epilogue, in which `total` stands for what the stage itself has computed."""

    total: Load
    operands: tuple[Expr, ...]

    @property
    def loads(self) -> list[Load]:
        return [item for item in find(Load, *self.operands, self.value) if item is not self.total]

    def map_terms(self, change: Callable[[Any], Any]) -> Self:
        return replace(super().map_terms(change), operands=tuple(map(change, self.operands)))

    def emit_epilogue(self, printer: TaskPrinter, lane: Axis, start: str, count: int | str, totals: str) -> None:
        """Store `count` results along an axis. `totals` is the address of the first one's total."""
        printer.hoist(self.value, [lane], unready=[self.total])
        with printer.simd_loop(count) as place:
            printer.define(lane, f"{start} + {place}")
            printer.bind(self.total, f"({totals})[{place}]")
            printer.store(self.target, self.offset, self.value)

    def emit_vector(self, printer: TaskPrinter, places: Mapping[Axis, Index], lane: Axis, totals: str) -> None:
        """Store one whole vector of results. `lane` runs through it, in the `places` that replace the stage's axes.

        A compiler fits a loop's vectors to its narrowest type. So bytes are widened before it, and narrowed after.
        """
        offset, value = substitute(self.offset, places), substitute(self.value, places)
        certain = set(find(Load, value)) - {item for part in find(Branch, value) for item in find(Load, part)}

        def first(buffer: Buffer, at: Index) -> str:
            return f"&{printer.element(buffer, substitute(at, {lane: constant(0)}))}"

        printer.hoist(value, [lane], unready=[self.total])
        widened = {
            item: printer.declare("ix_ints", f"ix_widen_{item.dtype.name}({first(item.buffer, item.offset)})")
            for item in find(Load, value)
            if item in certain and item.dtype in (INT8, UINT8) and item.offset.stride(lane) == 1
        }
        if narrows := self.target.dtype in (INT8, UINT8) and offset.stride(lane) == 1:
            printer.array("int", "levels", highest(lane.extent))
        with printer.simd_loop(lane.extent) as slot:
            printer.bind(lane, slot)
            printer.bind(self.total, f"({totals})[{slot}]")
            for item, name in widened.items():
                printer.bind(item.to(INT32), f"((const int *)&{name})[{slot}]")
            if narrows:
                printer.line(f"levels[{slot}] = {printer.value(as_int32(value))};")
            else:
                printer.store(self.target, offset, value)
        if narrows:
            printer.line(f"ix_store_bytes({first(self.target, offset)}, *(ix_ints *)levels);")


@dataclass(frozen=True)
class CpuProgram(LoopProgram):
    setup: tuple[CpuStage, ...]
    stages: tuple[CpuStage, ...]


def task_count(*limits: Extent) -> Extent:
    """The least of the limits, and at least one. Only one that varies is kept, since the runtime must work it out."""
    most = max(min(map(highest, limits)), 1)
    binding = min(limits, key=lambda limit: (isinstance(limit, int), typical(limit)))
    return lesser(greater(binding, 1), most)


def plain_store(size: Extent, offset: Index, dtype: DType = FLOAT32) -> tuple[Buffer, Index, Expr, Load]:
    """The fields of a producer with no epilogue yet. No other expression can equal its total."""
    total = load(Buffer("scratch", dtype, 1), constant(0))
    return Buffer("scratch", dtype, size), offset, total, total


def find_stages(kind: type[S], stages: Iterable[CpuStage]) -> list[S]:
    return [member for stage in stages for member in stage.members if isinstance(member, kind)]
