"""Runs a chain of stages on one strip of rows at a time, so that what passes between them stays in a core's cache."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import NonNegativeInt

from intarsia.graph.sizes import (
    Extent,
    Size,
    Symbol,
    ceiling,
    exact_quotient,
    highest,
    lesser,
    typical,
)
from intarsia.kernels.c.product import ProductTemplate
from intarsia.kernels.c.stage import ChainLink, CpuProgram, CpuStage, TaskPrinter, find_stages
from intarsia.kernels.c.tiles import ProductSchedule, TiledProduct, tile_schedules
from intarsia.kernels.expr import Buffer, Load, Within, load
from intarsia.kernels.index import Axis, Index, invert, new_axis
from intarsia.kernels.printer import C_TYPES
from intarsia.kernels.terms import Term, rewriter

PLAIN_RIVALS = 2  # plain products that are still tried beside a better family
_STRIP_BYTES = 1 << 20  # of a pipeline's own buffers, which live on the stack
_STRIP_ROWS = (16, 64)  # a low strip stays nearer the core; a high one reads the right operand less often
_RANGED_STRIP_ROWS = (24, 72)  # these need divide nothing, so they are whole numbers of the usual tiles
_LOWEST_STRIP = 6


class StripSchedule(ProductSchedule):
    strip: NonNegativeInt = 0  # rows that pass through the chain together; 0 runs each stage whole


class StripTemplate(ProductTemplate):
    schedule_type = StripSchedule
    schedule: StripSchedule

    @staticmethod
    def chain(stages: Sequence[CpuStage]) -> list[ChainLink]:
        """The last stages, if the family can run them in strips."""
        raise NotImplementedError

    @classmethod
    def strips(cls, program: CpuProgram, threads: int) -> list[StripSchedule]:
        if not (chain := cls.chain(program.stages)):
            return []
        products, rows = find_stages(TiledProduct, chain), _row_count(chain)
        extent, row_bytes = products[0].rows[-1].extent, sum(highest(_row_size(link, rows)) * 4 for link in chain[:-1])
        most = min(highest(extent), _STRIP_BYTES // row_bytes)
        if isinstance(extent, Size):
            nearest = dict.fromkeys(min(aim, most) for aim in _RANGED_STRIP_ROWS if most >= _LOWEST_STRIP)
        else:
            most = min(most, typical(rows) // (2 * threads - 1))
            heights = [n for n in range(_LOWEST_STRIP, most + 1) if extent % n == 0]
            nearest = dict.fromkeys(min(heights, key=lambda n: abs(math.log(n / a))) for a in _STRIP_ROWS if heights)
        tiles = {
            n: tile_schedules(replace(products[-1], rows=(new_axis(_strip_rows(extent, n, 0)),)))[0] for n in nearest
        }
        return [StripSchedule.extending(tile, strip=n) for n, tile in tiles.items()]

    def join(self, stages: list[CpuStage]) -> list[CpuStage]:
        chain = self.chain(stages) if self.schedule.strip > 1 else []
        spare_symbol = 1 + max((symbol.number for symbol in self.region.symbols), default=0)
        if chain and (pipeline := _pipeline(chain, self.schedule.strip, spare_symbol)):
            stages = [*(stage for stage in stages if stage not in chain), pipeline]
        return super().join(stages)


@dataclass(frozen=True)
class Pipeline(CpuStage):
    """A strip is `row.extent` rows from `top`, in one `group` of `top.extent` rows, such as one head of attention."""

    group: Axis
    top: Axis
    row: Axis
    stages: tuple[ChainLink, ...]

    @property
    def members(self) -> Sequence[ChainLink]:
        return self.stages

    @property
    def own_buffers(self) -> list[Buffer]:
        return [stage.target for stage in self.stages[:-1]]

    def emit(self, printer: TaskPrinter) -> Extent:
        for buffer in self.own_buffers:
            printer.array(C_TYPES[buffer.dtype], printer.buffers[buffer], highest(buffer.size))
        extent, strips = self.top.extent, ceiling(self.top.extent, highest(self.row.extent))
        if isinstance(self.row.extent, Size):
            if self.group.extent == 1:  # then only its own strips can keep the threads equally busy
                strips = lesser(ceiling(strips, printer.threads) * printer.threads, extent)
            printer.define(self.group, f"task / {strips}")
            top = printer.define(self.top, f"task % {strips} * {extent} / {strips}")
            printer.line(f"const long {self.row.extent} = (task % {strips} + 1) * {extent} / {strips} - {top};")
        else:
            printer.define(self.group, "task")
        printer.threads = 1  # a strip is one task
        for link in self.stages:
            with printer.block():
                printer.line("const long task = 0;")
                link.emit(printer)
        return self.group.extent * strips


def _row_count(chain: Sequence[ChainLink]) -> Extent:
    """Attention's heads are rows like any other. Winograd's batch is the points of a patch, which stay together."""
    product = find_stages(TiledProduct, chain)[0]
    batch, rows, *_ = product.sizes
    return batch * rows if product is chain[0] else rows


def _row_size(link: ChainLink, rows: Extent) -> Extent:
    return exact_quotient(link.target.size, rows) or ceiling(highest(link.target.size), highest(rows))


def _strip_rows(extent: Extent, height: int, symbol: int) -> Extent:
    """Rows that vary are shared out evenly among strips, so a strip's height is itself a run-time size."""
    return Symbol(symbol, 1, height, min(height, typical(extent))).size if isinstance(extent, Size) else height


def _pipeline(chain: Sequence[ChainLink], height: int, spare_symbol: int) -> Pipeline | None:
    rows, extent = _row_count(chain), find_stages(TiledProduct, chain)[0].rows[-1].extent
    row = new_axis(_strip_rows(extent, height, spare_symbol))
    extent = extent if isinstance(extent, Size) else height  # a fixed strip is a group of its own
    groups, sizes = exact_quotient(rows, extent), [exact_quotient(link.target.size, rows) for link in chain[:-1]]
    if groups is None or None in sizes:
        return None
    narrow = {
        link.target: Buffer("scratch", link.target.dtype, _row_size(link, rows) * row.extent) for link in chain[:-1]
    }
    empty = Pipeline(new_axis(groups), new_axis(extent), row, ())
    links = [_in_strip(link, narrow, empty) for link in chain]
    if not all(links) or sum(highest(buffer.nbytes) for buffer in narrow.values()) > _STRIP_BYTES:
        return None
    return replace(empty, stages=tuple(filter(None, links)))


def _in_strip(link: ChainLink, narrow: dict[Buffer, Buffer], strip: Pipeline) -> ChainLink | None:
    """The stage for one strip, with narrow buffers in place of those that the chain passes along."""
    # At first, one axis runs over the group's rows, since the index algebra cannot know that `top + row` stays in it.
    ranged = isinstance(strip.row.extent, Size)
    place = new_axis(strip.top.extent) if ranged else strip.row
    shared = [(item.buffer, item.offset) for item in link.loads if item.buffer in narrow]
    buffer, offset = (link.target, link.offset) if link.target in narrow else shared[0]
    rows, first = strip.group.extent * place.extent, strip.group.index * place.extent
    digits = invert(offset // (buffer.size // rows), rows, first + place.index)
    if digits is None:
        return None
    escapes = []

    def local(buffer: Buffer, offset: Index) -> Index:
        size = buffer.size // rows
        within = offset - (first + place.index) * size
        escapes.append(not within.free.isdisjoint({strip.group, place}) or not Within(within, 0, size).always)
        return within + strip.row.index * size

    def localize(term: Term) -> Term:
        if isinstance(term, Load) and term.buffer in narrow:
            return load(narrow[term.buffer], local(term.buffer, term.offset))
        return term

    def substituted(link: ChainLink, replacements: Mapping[Any, Term]) -> ChainLink:
        return link.map_terms(rewriter(lambda term: replacements.get(term, term)))

    link = substituted(link, digits).map_terms(rewriter(localize))
    if link.target in narrow:
        link = replace(link, target=narrow[link.target], offset=local(link.target, link.offset))
    if ranged:
        link = substituted(link, {place: strip.top.index + strip.row.index})
    return None if any(escapes) else link.over_rows(strip.row, digits)
