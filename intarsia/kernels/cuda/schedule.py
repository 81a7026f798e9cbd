"""The ways to spread a program over threads. Any schedule is valid for any program: each nest takes what fits it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from intarsia.kernels.cuda.prelude import MAX_ACCESS_BYTES
from intarsia.kernels.nest import Nest, Program

WARP = 32

Strategy = Literal["thread", "warp", "block"]

_BLOCKS = (128, 256, 512)
_VECTORS = (1, 2, 4, 8)
_SHORT_ROW = 16  # most of a warp would idle on one
_LONG_ROW = 1024  # too much for one thread; a warp takes several turns


class CudaSchedule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    block: Literal[32, 64, 128, 256, 512, 1024] = 256  # threads
    vector: Literal[1, 2, 4, 8] = 4  # neighbouring elements that a thread handles together
    reduction: Strategy = "warp"  # what shares the work of one row


@dataclass(frozen=True)
class Tiling:
    """A schedule as one nest applies it. A *team* of threads takes one row, or else one vector of points."""

    block: int
    team: int
    widths: tuple[int, ...]  # the vector width of each row reduction, and last that of the stores


def nests_of(program: Program) -> list[Nest]:
    nests = [stage for stage in program.stages if isinstance(stage, Nest)]
    assert len(nests) == len(program.stages), "the default builder makes only nests"
    return nests


def tiling(nest: Nest, schedule: CudaSchedule) -> Tiling:
    loops = [*(reduction.axes for reduction in nest.row_reductions), nest.axes[nest.rows or 0 :]]
    widths = tuple(math.gcd(schedule.vector, axes[-1].extent) if axes else 1 for axes in loops)
    if nest.rows is None or schedule.reduction == "thread":
        return Tiling(schedule.block, 1, widths)
    if schedule.reduction == "warp":
        return Tiling(schedule.block, WARP, widths)
    turns = max(math.prod(axis.extent for axis in axes) // width for axes, width in zip(loops, widths, strict=True))
    block = min(schedule.block, max(2 * WARP, 1 << (turns - 1).bit_length()))
    return Tiling(block, block, widths)


def schedule_space(program: Program) -> list[CudaSchedule]:
    """The schedules that are worth timing and give different code, the default first."""
    nests = nests_of(program)
    narrowest = min((buffer.dtype.itemsize for nest in nests for buffer in nest.buffers), default=MAX_ACCESS_BYTES)
    vectors = [width for width in _VECTORS if width * narrowest <= MAX_ACCESS_BYTES]
    strategies = _strategies(max((item.size for nest in nests for item in nest.row_reductions), default=0))
    choices = [(256, min(vectors[-1], 4), strategies[0]), *itertools.product(_BLOCKS, vectors, strategies)]
    distinct: dict[tuple[Tiling, ...], CudaSchedule] = {}
    for block, vector, strategy in choices:
        schedule = CudaSchedule.model_validate({"block": block, "vector": vector, "reduction": strategy})
        distinct.setdefault(tuple(tiling(nest, schedule) for nest in nests), schedule)
    return list(distinct.values())


def _strategies(row: int) -> tuple[Strategy, ...]:
    """The likeliest first."""
    if row <= _SHORT_ROW:
        return "thread", "warp"
    if row <= WARP:
        return "warp", "thread"
    return ("warp", "block", "thread") if row <= _LONG_ROW else ("block", "warp")
