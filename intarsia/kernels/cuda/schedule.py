"""The ways to spread a program over threads. Any schedule is valid for any program: each sweep takes what fits it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from intarsia.graph.sizes import highest, typical
from intarsia.kernels.cuda.prelude import MAX_ACCESS_BYTES
from intarsia.kernels.cuda.sweep import Sweep, size_of
from intarsia.kernels.index import Axis

WARP = 32

_WIDEST = 8
_LONG_ROW = 1024  # more than a warp keeps in its registers
_LARGE = 1 << 20  # points; enough to fill a GPU even when each thread takes several vectors
_LONG_SUM = 64  # more than any depthwise filter or pool has


class CudaSchedule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    block: Literal[32, 64, 128, 256, 512, 1024] = 256  # threads, at most
    vector: Literal[1, 2, 4, 8] = 4  # neighbouring elements that a thread handles together, at most
    unroll: Literal[1, 2, 4, 8] = 1  # vectors or sums for each thread, at most
    reduction: Literal["thread", "warp", "block"] = "warp"  # what shares the work of one row
    tiled: bool = True  # whether a transpose goes through shared memory
    parts: Literal[1, 16, 128] = 1  # of a long reduction, whose totals a second kernel joins
    early: bool = False  # whether a kernel may be launched before the one in front of it has ended


def launches_early(architecture: str) -> bool:
    """Programmatic dependent launch came with Hopper."""
    return int(architecture.removeprefix("sm_")) >= 90


@dataclass(frozen=True)
class ThreadMapping:
    """A schedule as one sweep applies it. A *team* of threads takes one row, or else one vector of points."""

    block: int
    vector: int
    unroll: int = 1
    team: int = 1
    tile: int = 0  # the edge of a transpose's tile

    def width(self, axes: Sequence[Axis]) -> int:
        """Of the vectors in a loop over these axes."""
        return _width(self.vector, axes)


def _width(vector: int, axes: Sequence[Axis]) -> int:
    return next(n for n in (8, 4, 2, 1) if vector % n == axes[-1].extent % n == 0) if axes else 1


def tiling(sweep: Sweep, schedule: CudaSchedule) -> ThreadMapping:
    if schedule.tiled and sweep.crossing:
        vector = max(_width(schedule.vector, [axis]) for axis in (sweep.crossing[0], sweep.axes[-1]))
        return ThreadMapping(schedule.block, vector, tile=max(WARP, 8 * vector))
    loops = [*(reduction.axes for reduction in sweep.row_reductions), sweep.axes[sweep.rows or 0 :]]
    vector = max(_width(schedule.vector, axes) for axes in loops)
    unroll = 1
    if axis := sweep.unrolled_axis:
        steps = axis.extent // vector if sweep.rows is None and axis is sweep.axes[-1] else axis.extent
        unroll = max(factor for factor in range(1, schedule.unroll + 1) if steps % factor == 0)
    if sweep.rows is None or schedule.reduction == "thread":
        return ThreadMapping(schedule.block, vector, unroll)
    vectors = max(highest(size_of(axes) // _width(vector, axes)) for axes in loops)
    if schedule.reduction == "warp" or vectors <= WARP:
        return ThreadMapping(schedule.block, vector, unroll, min(WARP, 1 << (vectors - 1).bit_length()))
    turns = -(-vectors // schedule.block)
    block = -(-vectors // (turns * WARP)) * WARP  # the fewest warps that need no more turns
    return ThreadMapping(block, vector, unroll, block)


def schedule_space(sweeps: Sequence[Sweep]) -> list[CudaSchedule]:
    """The schedules that are worth timing and give different code, the default first. They suit the slowest sweep."""
    if not sweeps:
        return [CudaSchedule()]
    choices = _choices(max(sweeps, key=_work))
    distinct: dict[tuple[ThreadMapping, ...], CudaSchedule] = {}
    for values in itertools.product(*choices.values()):
        schedule = CudaSchedule.model_validate(dict(zip(choices, values, strict=True)))
        distinct.setdefault(tuple(tiling(sweep, schedule) for sweep in sweeps), schedule)
    return list(distinct.values())


def _work(sweep: Sweep) -> int:
    sums = (item.size * size_of(axis for axis in sweep.axes if axis in item.free) for item in sweep.reductions)
    return typical(size_of(sweep.axes)) + sum(map(typical, sums))


def _choices(sweep: Sweep) -> dict[str, Sequence[Any]]:
    """The likeliest value of each setting comes first."""
    largest = max(typical(buffer.size) for buffer in sweep.buffers)
    narrowest = min(buffer.dtype.itemsize for buffer in sweep.buffers if typical(buffer.size) * _WIDEST >= largest)
    widest = min(_WIDEST, MAX_ACCESS_BYTES // narrowest)
    vectors, large = (widest, widest // 2), typical(size_of(sweep.axes)) >= _LARGE
    if sweep.rows is not None:
        long = max(typical(item.size) for item in sweep.row_reductions) > _LONG_ROW
        teams = ("block", "warp") if long else ("warp", "block")
        if sweep.unrolled_axis:
            return {"block": (128,), "vector": (widest,), "unroll": (4, 8, 1), "reduction": teams}
        return {"block": (256, 128, 1024) if long else (128, 256), "vector": vectors, "reduction": teams}
    if any(typical(item.size) > _LONG_SUM for item in sweep.reductions):
        # Mostly products that a library does better, and slow to time.
        return {"block": (128,), "vector": (4,) if large else (4, 1), "unroll": (8, 4) if large else (1, 4)}
    if sweep.reductions:
        return {"block": (128,), "vector": vectors if large else (*vectors, 1), "unroll": (2, 4, 1)}
    if sweep.crossing:
        return {"block": (256, 128), "vector": vectors, "tiled": (True,) if large else (True, False)}
    return {"block": (256, 128), "vector": vectors, "unroll": (1, 2) if large else (1,)}
