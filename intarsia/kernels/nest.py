"""The loop description that both emitters read: a program is a list of nests, and a nest stores one value a point.

A reduction in a nest is of one of two sorts. A *row* reduction depends only on the nest's first `rows` axes. It
is computed once a row, with the work spread along its own axes: a softmax's maximum, a mean over the last axis.
Any other is an *element* reduction, a private loop for each point: a pooling window, a mean over the first axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from intarsia.graph.sizes import Extent, at_most, exact_quotient, greater, highest, lesser, typical, volume
from intarsia.kernels.expr import Branch, Buffer, Expr, Load, Reduce, Role, Within, reduce
from intarsia.kernels.index import Axis, Index, Quotient, Remainder, new_axes, new_axis
from intarsia.kernels.terms import Term, find, rewrite, substitute, walk

_MAX_PIECES = 8
_FEW_LANES = 4
_MIN_ROW = 8  # a shorter contiguous reduction is better left to a private loop


class TangledError(Exception):
    """One nest would repeat a reduction many times over. The region must store its reductions as it goes."""


class Stage(Protocol):
    """Work whose points may run in any order. A stage starts when the one before it has finished."""

    @property
    def buffers(self) -> Sequence[Buffer]:
        """The distinct buffers that it uses, the one it writes first."""


@dataclass(frozen=True)
class Nest:
    axes: tuple[Axis, ...]  # in the target's memory order, outermost first; none has extent 1
    target: Buffer
    offset: Index
    value: Expr
    rows: int | None = None
    keeps: Buffer | None = None  # an input that the nest only copies, and which the target may therefore overlie

    @property
    def size(self) -> Extent:
        return volume(axis.extent for axis in self.axes)

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([self.target, *(item.buffer for item in find(Load, self.value))]))

    @property
    def row_reductions(self) -> list[Reduce]:
        """Each after those that it uses. One that spans the rest of the nest's axes binds those very axes."""
        if self.rows is None:
            return []
        return [item for item in find(Reduce, self.value) if item.free.isdisjoint(self.axes[self.rows :])]

    @property
    def element_reductions(self) -> list[Reduce]:
        rows = self.row_reductions
        return [item for item in find(Reduce, self.value) if item not in rows]

    def substitute(self, axes: Sequence[Axis], replacements: dict[Axis, Index]) -> Nest:
        offset, value = substitute(self.offset, replacements), substitute(self.value, replacements)
        return Nest(tuple(axis for axis in axes if axis.extent != 1), self.target, offset, value)


@dataclass(frozen=True)
class LoopProgram:
    inputs: tuple[Buffer, ...]  # in the region's order, used or not
    outputs: tuple[Buffer, ...]
    setup: tuple[Stage, ...]  # run once at load time, from constants into prepared buffers
    stages: tuple[Stage, ...]
    faults: tuple[str, ...]  # the message for each `Checked.fault`, from 1

    def buffers(self, role: Role) -> list[Buffer]:
        """Those of one role that are used, in order of first use."""
        stages: tuple[Stage, ...] = self.setup + self.stages
        return list(dict.fromkeys(item for stage in stages for item in stage.buffers if item.role == role))


def arrange(nest: Nest, *, strict: bool, cut_lanes: bool) -> list[Nest]:
    """Choose the loops of a nest that has one axis for each axis of its tensor.

    With `cut_lanes`, branches on the innermost axis become separate nests, which vectorise.
    """
    nest = _tidy_nest(nest)
    if cut_lanes and _has_few_lanes(nest):
        nest = replace(nest, axes=(*nest.axes[:-2], nest.axes[-1], nest.axes[-2]))
    pieces = [_tidy_nest(piece) for piece in _cut(nest)] if cut_lanes else [nest]
    return [_classify(piece, strict) for piece in pieces]


def _has_few_lanes(nest: Nest) -> bool:
    """Such as an image's three colours. Vectors along its width then win, although their stores are scattered."""
    extents = [axis.extent for axis in nest.axes[-2:]]
    few = len(extents) == 2 and highest(extents[1]) <= _FEW_LANES and typical(extents[0]) >= 4 * _FEW_LANES
    return few and nest.target.role != "prepared" and not find(Reduce, nest.value)


def _tidy_nest(nest: Nest) -> Nest:
    while step := next_reshaping(nest.axes, (nest.offset, nest.value)):
        nest = nest.substitute(*step)
    return replace(nest, value=rewrite(nest.value, _tidy_reduction))


def _tidy_reduction(term: Term) -> Term:
    while isinstance(term, Reduce) and (step := next_reshaping(term.axes, term.children)):
        axes, replacements = step
        tests = [substitute(test, replacements) for test in term.tests]
        term = reduce(term.fold, axes, substitute(term.body, replacements), tests)
    return term


def next_reshaping(axes: tuple[Axis, ...], roots: Sequence[Term]) -> tuple[list[Axis], dict[Axis, Index]] | None:
    """Split an axis where that removes a division, or else merge two that always move together."""
    terms = list(walk(*roots))
    for division in (term for term in terms if isinstance(term, Quotient | Remainder)):
        for position, axis in enumerate(axes):
            factor = division.operand.factor(axis)
            part = (exact_quotient(division.divisor, factor) if factor and at_most(0, factor) else None) or 1
            if part not in (1, axis.extent) and (count := exact_quotient(axis.extent, part)):
                outer, inner = new_axes((count, part))
                split = [*axes[:position], outer, inner, *axes[position + 1 :]]
                return split, {axis: outer.index * part + inner.index}
    indices = [term for term in terms if isinstance(term, Index)]
    for position, (outer, inner) in enumerate(itertools.pairwise(axes)):
        if all(index.factor(outer) == index.factor(inner) * inner.extent for index in indices):
            merged = new_axis(outer.extent * inner.extent)
            digits = {outer: merged.index // inner.extent, inner: merged.index % inner.extent}
            return [*axes[:position], merged, *axes[position + 2 :]], digits
    return None


def _cut(nest: Nest) -> Iterator[Nest]:
    if not nest.axes or find(Reduce, nest.value):
        yield nest
        return
    lane = nest.axes[-1]
    edges = {0, lane.extent}
    for test in find(Within, nest.value):
        if test.index.terms == ((lane, 1),):
            edges |= {lesser(greater(edge - test.index.offset, 0), lane.extent) for edge in (test.low, test.high)}
    ordered = sorted(edges, key=lambda edge: (highest(edge), str(edge)))
    if len(edges) > _MAX_PIECES + 1 or not all(itertools.starmap(at_most, itertools.pairwise(ordered))):
        ordered = [0, lane.extent]
    for start, stop in itertools.pairwise(ordered):
        piece = new_axis(stop - start)
        yield nest.substitute((*nest.axes[:-1], piece), {lane: piece.index + start})


def _classify(nest: Nest, strict: bool) -> Nest:
    reductions = find(Reduce, nest.value)
    everything = frozenset(nest.axes)
    partial = {item.free for item in reductions} - {everything}
    rows = len(next(iter(partial))) if partial else len(nest.axes)
    if partial - {frozenset(nest.axes[:rows])} or _has_guarded_reduction(nest.value):
        if strict:
            raise TangledError
        return nest
    if not reductions or not (partial or all(_reads_along_itself(item, nest.axes) for item in reductions)):
        return nest
    if any(item.tests for item in reductions if len(item.free) == rows):
        return nest
    return replace(nest, rows=rows, value=_share_axes(nest.value, nest.axes, rows))


def _has_guarded_reduction(value: Expr) -> bool:
    guarded = [term for term in walk(value) if isinstance(term, Branch | Reduce) and term.tests]
    return any(find(Reduce, *term.children) for term in guarded)


def _reads_along_itself(reduction: Reduce, axes: tuple[Axis, ...]) -> bool:
    if not axes:
        return True
    offsets = [item.offset for item in find(Load, reduction.body)]
    contiguous = any(offset.stride(reduction.axes[-1]) == 1 for offset in offsets)
    across = any(offset.stride(axes[-1]) == 1 and offset.free & set(reduction.axes) for offset in offsets)
    return contiguous and not across and highest(reduction.axes[-1].extent) >= _MIN_ROW


def _share_axes(value: Expr, axes: tuple[Axis, ...], rows: int) -> Expr:
    """Give row reductions the nest's own inner axes, so that work repeated from pass to pass is one term."""
    inner = axes[rows:]

    def rebind(term: Term) -> Term:
        if not isinstance(term, Reduce) or len(term.free) != rows:
            return term
        if [axis.extent for axis in term.axes] != [axis.extent for axis in inner]:
            return term
        return reduce(term.fold, inner, substitute(term.body, dict(zip(term.axes, inner, strict=True))))

    return rewrite(value, rebind)
