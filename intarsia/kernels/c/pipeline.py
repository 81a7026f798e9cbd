"""Runs a chain of stages on one strip of rows at a time, so that what passes between them stays in a core's cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from pydantic import NonNegativeInt

from intarsia.kernels.c.product import ProductSchedule, ProductTemplate, TiledProduct, tile_schedules
from intarsia.kernels.c.stage import CpuProgram, CpuStage, Link, TaskPrinter, find_stages
from intarsia.kernels.expr import Buffer, Load, load
from intarsia.kernels.index import Axis, Index, invert, new_axis
from intarsia.kernels.printer import C_TYPES
from intarsia.kernels.terms import Term, rewriter

PLAIN_RIVALS = 2  # plain products that are still tried beside a better family
_STRIP_BYTES = 1 << 20  # of a pipeline's own buffers, which live on the stack
_STRIP_ROWS = (16, 64)  # a low strip stays nearer the core; a high one reads the right operand less often


class StripSchedule(ProductSchedule):
    strip: NonNegativeInt = 0  # rows that pass through the chain together; 0 runs each stage whole


class StripTemplate(ProductTemplate):
    schedule_type = StripSchedule
    schedule: StripSchedule

    @staticmethod
    def chain(stages: Sequence[CpuStage]) -> list[Link]:
        """The last stages, if the family can run them in strips."""
        raise NotImplementedError

    @classmethod
    def strips(cls, program: CpuProgram, threads: int) -> list[StripSchedule]:
        if not (chain := cls.chain(program.stages)):
            return []
        products, rows = find_stages(TiledProduct, chain), _row_count(chain)
        extent, row_bytes = (
            products[0].rows[-1].extent,
            math.ceil(sum(link.target.nbytes for link in chain[:-1]) / rows),
        )
        highest = min(extent, _STRIP_BYTES // row_bytes, rows // (2 * threads - 1))
        heights = [n for n in range(6, highest + 1) if extent % n == 0]
        nearest = dict.fromkeys(min(heights, key=lambda n: abs(math.log(n / aim))) for aim in _STRIP_ROWS if heights)
        tiles = {n: tile_schedules(replace(products[-1], rows=(new_axis(n),)))[0] for n in nearest}
        return [StripSchedule.extending(tile, strip=n) for n, tile in tiles.items()]

    def join(self, stages: list[CpuStage]) -> list[CpuStage]:
        chain = self.chain(stages) if self.schedule.strip > 1 else []
        if chain and (pipeline := _pipeline(chain, self.schedule.strip)):
            stages = [*(stage for stage in stages if stage not in chain), pipeline]
        return super().join(stages)


@dataclass(frozen=True)
class Pipeline(CpuStage):
    strip: Axis
    stages: tuple[Link, ...]

    @property
    def members(self) -> Sequence[Link]:
        return self.stages

    @property
    def own_buffers(self) -> list[Buffer]:
        return [stage.target for stage in self.stages[:-1]]

    def emit(self, printer: TaskPrinter) -> int:
        for buffer in self.own_buffers:
            printer.array(C_TYPES[buffer.dtype], printer.buffers[buffer], buffer.size)
        printer.threads = 1  # a strip is one task
        printer.define(self.strip, "task")
        for link in self.stages:
            with printer.block():
                printer.line("const long task = 0;")
                link.emit(printer)
        return self.strip.extent


def _row_count(chain: Sequence[Link]) -> int:
    """Attention's heads are rows like any other. Winograd's batch is the points of a patch, which stay together."""
    product = find_stages(TiledProduct, chain)[0]
    batch, rows, *_ = product.sizes
    return batch * rows if product is chain[0] else rows


def _pipeline(chain: Sequence[Link], height: int) -> Pipeline | None:
    if (rows := _row_count(chain)) % height:
        return None
    strip = new_axis(rows // height)
    narrow = {
        link.target: Buffer("scratch", link.target.dtype, link.target.size // strip.extent) for link in chain[:-1]
    }
    links = [_in_strip(link, narrow, strip, height) for link in chain]
    if not all(links) or sum(buffer.nbytes for buffer in narrow.values()) > _STRIP_BYTES:
        return None
    return Pipeline(strip, tuple(filter(None, links)))


def _in_strip(link: Link, narrow: dict[Buffer, Buffer], strip: Axis, height: int) -> Link | None:
    """The stage for one strip, with narrow buffers in place of those that the chain passes along."""
    row = new_axis(height)
    shared = [(item.buffer, item.offset) for item in link.loads if item.buffer in narrow]
    buffer, offset = (link.target, link.offset) if link.target in narrow else shared[0]
    rows = strip.extent * height
    digits = invert(offset // (buffer.size // rows), rows, strip.index * height + row.index)
    if digits is None:
        return None
    escapes, replacements = [], cast(dict[Term, Term], digits)

    def local(buffer: Buffer, offset: Index) -> Index:
        size = narrow[buffer].size
        offset -= strip.index * size
        escapes.append(strip in offset.free or offset.bounds[0] < 0 or offset.bounds[1] >= size)
        return offset

    def localize(term: Term) -> Term:
        if isinstance(term, Load) and term.buffer in narrow:
            return load(narrow[term.buffer], local(term.buffer, term.offset))
        return term

    link = link.map_terms(rewriter(lambda term: replacements.get(term, term))).map_terms(rewriter(localize))
    if link.target in narrow:
        link = replace(link, target=narrow[link.target], offset=local(link.target, link.offset))
    return None if any(escapes) else link.over_rows(row, digits)
