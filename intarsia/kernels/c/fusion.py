"""Joins stages, so that what passes between them stays in registers or in one core's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from intarsia.kernels.c.producer import Producer
from intarsia.kernels.c.product import Product
from intarsia.kernels.c.transform import Transform
from intarsia.kernels.expr import Buffer, Load, Reduce, load
from intarsia.kernels.index import Axis, Index, new_axis
from intarsia.kernels.nest import Nest, Stage
from intarsia.kernels.terms import Term, find, rewrite, substitute

Link = Product | Transform | Nest
STRIP_BYTES = 1 << 20  # of a pipeline's own buffers, which live on the stack


def _invert(number: Index, count: int, value: Index) -> dict[Axis, Index] | None:
    """If `number` takes each value in [0, count) once as its axes run, the axes at which it equals `value`."""
    digits: dict[Axis, Index] = {}
    place = 1
    for axis, factor in reversed(number.terms):
        if not isinstance(axis, Axis) or factor != place:
            return None
        digits[axis] = value // place % axis.extent
        place *= axis.extent
    return digits if place == count and not number.offset else None


def _readers(stages: Sequence[Stage], buffer: Buffer) -> list[Stage]:
    return [stage for stage in stages if buffer in stage.buffers[1:]]


def fuse_epilogues(stages: Sequence[Stage]) -> list[Stage]:
    """Where one nest reads a stage's result once a point, let the stage do that nest's work as its results appear."""
    result = list(stages)
    for producer in [stage for stage in stages if isinstance(stage, Producer)]:
        readers = _readers(result, producer.target)
        if len(readers) == 1 and isinstance(nest := readers[0], Nest) and (fused := _with_epilogue(producer, nest)):
            result = [fused if stage is nest else stage for stage in result if stage is not producer]
    return result


def _with_epilogue(producer: Producer, nest: Nest) -> Producer | None:
    reads = [item for item in find(Load, nest.value) if item.buffer is producer.target]
    if len(reads) != 1 or nest.size != producer.target.size or find(Reduce, nest.value):
        return None
    digits = _invert(reads[0].offset, nest.size, producer.offset)
    if digits is None:
        return None
    value = substitute(substitute(nest.value, {reads[0]: producer.total}), digits)
    return replace(producer, target=nest.target, offset=substitute(nest.offset, digits), value=value)


@dataclass(frozen=True)
class Pipeline:
    """One thread takes a strip of rows through all the stages, so that they stay in its cache."""

    strip: Axis
    stages: tuple[Link, ...]

    @property
    def own_buffers(self) -> list[Buffer]:
        return [stage.target for stage in self.stages[:-1]]

    @property
    def buffers(self) -> list[Buffer]:
        used = (buffer for stage in reversed(self.stages) for buffer in stage.buffers)
        return [buffer for buffer in dict.fromkeys(used) if buffer not in self.own_buffers]


def chain_of(stages: Sequence[Stage]) -> list[Link]:
    """The last stages, if they are a product between transforms, row-wise work between two products, or a product
    with a prologue.
    """

    def feeder(stage: Stage) -> Link | None:
        sources = [stage.left.buffer] if isinstance(stage, Product) else stage.buffers[1:]
        writers = [other for other in stages if other.buffers[0] in sources]
        if len(writers) != 1 or _readers(stages, writers[0].buffers[0]) != [stage]:
            return None
        return writers[0] if isinstance(writers[0], Link) else None

    last = stages[-1] if stages else None
    middle = feeder(last) if last else None
    first = feeder(middle) if middle else None
    if isinstance(first, Transform) and isinstance(middle, Product) and isinstance(last, Transform):
        return [first, middle, last]
    if isinstance(first, Product) and isinstance(middle, Nest) and isinstance(last, Product):
        return [first, middle, last]
    return [middle, last] if isinstance(middle, Nest) and isinstance(last, Product) else []


def row_count(chain: Sequence[Link]) -> int:
    """Attention's heads are rows like any other. Winograd's batch is the points of a patch, which stay together."""
    first, middle = chain[:2]
    if isinstance(first, Product):
        return first.sizes[0] * first.sizes[1]
    assert isinstance(middle, Product)
    return middle.sizes[1]


def form_pipeline(stages: Sequence[Stage], height: int) -> list[Stage]:
    """Cut the chain into strips of `height` rows. Where that cannot be done, the stages stay as they are."""
    chain = chain_of(stages)
    rows = row_count(chain) if chain and height > 1 else 0
    if not rows or rows % height:
        return list(stages)
    strip = new_axis(rows // height)
    narrow = {
        link.target: Buffer("scratch", link.target.dtype, link.target.size // strip.extent) for link in chain[:-1]
    }
    links = [_in_strip(link, narrow, strip, height) for link in chain]
    if not all(links) or sum(buffer.nbytes for buffer in narrow.values()) > STRIP_BYTES:
        return list(stages)
    return [*(stage for stage in stages if stage not in chain), Pipeline(strip, tuple(filter(None, links)))]


def _in_strip(link: Link, narrow: dict[Buffer, Buffer], strip: Axis, height: int) -> Link | None:
    """The stage for one strip, with narrow buffers in place of those that the chain passes along."""
    row = new_axis(height)
    shared = [(item.buffer, item.offset) for item in find(Load, *_terms(link)) if item.buffer in narrow]
    buffer, offset = (link.target, link.offset) if link.target in narrow else shared[0]
    rows = strip.extent * height
    digits = _invert(offset // (buffer.size // rows), rows, strip.index * height + row.index)
    if digits is None:
        return None
    escapes = []

    def local(buffer: Buffer, offset: Index) -> Index:
        size = narrow[buffer].size
        offset -= strip.index * size
        escapes.append(strip in offset.free or offset.bounds[0] < 0 or offset.bounds[1] >= size)
        return offset

    def localize(term: Term) -> Term:
        if isinstance(term, Load) and term.buffer in narrow:
            return load(narrow[term.buffer], local(term.buffer, term.offset))
        return term

    link = _map_terms(link, lambda term: rewrite(substitute(term, digits), localize))
    if link.target in narrow:
        link = replace(link, target=narrow[link.target], offset=local(link.target, link.offset))
    return None if any(escapes) else _with_row_axis(link, row, digits)


def _with_row_axis(link: Link, row: Axis, replaced: dict[Axis, Index]) -> Link | None:
    def others(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(axis for axis in axes if axis not in replaced and axis.extent > 1)

    if isinstance(link, Product):
        tileable = link.left.offset.stride(row) is not None and row not in link.right.free
        whole = not others(link.rows) and replaced.keys() <= {*link.batch, *link.rows}
        return replace(link, batch=others(link.batch), rows=(row,)) if tileable and whole else None
    outer = link.axes[: link.rows] if isinstance(link, Nest) and link.rows is not None else link.axes[:-1]
    if not replaced.keys() <= set(outer):
        return None
    link = replace(link, axes=(row, *others(outer), *link.axes[len(outer) :]))
    return replace(link, rows=1 + len(others(outer))) if isinstance(link, Nest) and link.rows is not None else link


def _term_fields(link: Link) -> dict[str, Any]:
    names = ("left", "right", "results", "tests", "offset", "value")
    return {name: getattr(link, name) for name in names if hasattr(link, name)}


def _terms(link: Link) -> list[Term]:
    return [term for field in _term_fields(link).values() for term in (field if isinstance(field, tuple) else [field])]


def _map_terms(link: Link, change: Callable[[Term], Term]) -> Link:
    fields: dict[str, Any] = {
        name: tuple(map(change, field)) if isinstance(field, tuple) else change(field)
        for name, field in _term_fields(link).items()
    }
    return replace(link, **fields)


def strip_heights(chain: Sequence[Link]) -> list[int]:
    """The heights at which the chain's buffers fit in a strip, lowest first."""
    product = next(link for link in chain if isinstance(link, Product))
    extent = product.rows[-1].extent
    row_bytes = math.ceil(sum(link.target.nbytes for link in chain[:-1]) / row_count(chain))
    return [n for n in range(2, min(extent, STRIP_BYTES // row_bytes) + 1) if extent % n == 0]
