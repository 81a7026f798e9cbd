"""A *sweep* is the work of one kernel: a nest that may store several values at each point.

Results of equal size become one sweep, so that a residual sum is written by the kernel that normalises it. Unrolling
gives a thread several points in the same way. Equal terms are one object, so what the stores share is computed once.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from intarsia.graph.sizes import Extent, Size, typical, volume
from intarsia.kernels.expr import Branch, Buffer, Expr, Load, Reduce, apply, branch, identity
from intarsia.kernels.expr import reduce as reduction_of
from intarsia.kernels.index import Axis, Index, constant, flatten, indices_of, new_axis, unflatten
from intarsia.kernels.nest import Nest, Stage
from intarsia.kernels.terms import T, Term, find, rewrite, substitute

_MOST_STORES = 8
MOST_TAPS = 7
_LEAST_TILE_EDGE = 8


def size_of(axes: Iterable[Axis]) -> Extent:
    return volume(axis.extent for axis in axes)


def exposed(kind: type[T], roots: Iterable[Term]) -> list[T]:
    """The terms of one kind that are certain to be computed: those in no branch and in no reduction."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for term in found:
        if not isinstance(term, Branch | Reduce):
            found += [child for child in dict.fromkeys(term.children) if child not in seen]
            seen.update(term.children)
    return [term for term in found if isinstance(term, kind)]


@dataclass(frozen=True)
class PointStore:
    target: Buffer
    offset: Index
    value: Expr

    def substitute(self, replacements: Mapping[Axis, Index]) -> PointStore:
        return PointStore(self.target, substitute(self.offset, replacements), substitute(self.value, replacements))


@dataclass(frozen=True)
class Sweep:
    axes: tuple[Axis, ...]
    stores: tuple[PointStore, ...]
    rows: int | None  # as in a nest
    keeps: Buffer | None = None  # as in a nest

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def targets(self) -> list[Buffer]:
        return list(dict.fromkeys(store.target for store in self.stores))

    @cached_property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([*self.targets, *(item.buffer for item in find(Load, *self.values))]))

    @cached_property
    def reductions(self) -> list[Reduce]:
        return find(Reduce, *self.values)

    @cached_property
    def row_reductions(self) -> list[Reduce]:
        inner = self.axes[self.rows :]
        return [] if self.rows is None else [item for item in self.reductions if item.free.isdisjoint(inner)]

    @cached_property
    def crossing(self) -> tuple[Axis, list[Load]] | None:
        """An axis other than the last along which some operands lie in memory, and their loads."""
        if self.reductions or not self.axes or typical(self.axes[-1].extent) < _LEAST_TILE_EDGE:
            return None
        strided = [item for item in exposed(Load, self.values) if item.offset.stride(self.axes[-1]) not in (0, 1, None)]
        for axis in self.axes[:-1]:
            loads = [item for item in strided if item.offset.stride(axis) == 1]
            if loads and typical(axis.extent) >= _LEAST_TILE_EDGE:
                return axis, loads
        return None

    @property
    def unrolled_axis(self) -> Axis | None:
        """Along the last axis but one, points share weights and overlapping windows."""
        if not self.axes or self.rows not in (None, len(self.axes)):
            return None
        return self.axes[-2:][0]

    def unrolled(self, factor: int) -> Sweep:
        """`factor` divides the unrolled axis. On the last axis its points lie far apart, and threads stay close."""
        axis = self.unrolled_axis
        if axis is None or factor == 1:
            return self
        rest = new_axis(axis.extent // factor)
        points = [
            rest.index + step * rest.extent if axis is self.axes[-1] else rest.index * factor + step
            for step in range(factor)
        ]
        stores = tuple(store.substitute({axis: point}) for point in points for store in self.stores)
        return replace(self, axes=tuple(rest if other is axis else other for other in self.axes), stores=stores)


def sweeps_of(stages: Sequence[Stage]) -> list[Sweep]:
    """The region's results come last and no stage reads one, so they may be stored in any order."""
    nests = [stage for stage in stages if isinstance(stage, Nest)]
    assert len(nests) == len(stages), "a GPU's builder makes only nests"
    early = [_sweep(nest) for nest in nests if nest.target.role != "output"]
    results = [_sweep(nest) for nest in nests if nest.target.role == "output"]
    joined: list[Sweep] = []
    for guest in sorted(results, key=lambda sweep: (not sweep.reductions, -len(sweep.axes))):
        place = next((place for place, host in enumerate(joined) if _can_join(host, guest)), None)
        if place is None:
            joined.append(guest)
        else:
            joined[place] = _join(joined[place], guest)
    return early + joined


def _sweep(nest: Nest) -> Sweep:
    value = rewrite(nest.value, _spell_out_taps) if nest.rows is None else nest.value
    return Sweep(nest.axes, (PointStore(nest.target, nest.offset, value),), nest.rows, nest.keeps)


def _spell_out_taps(term: Term) -> Term:
    """Unroll the innermost loop of a window, so that a thread loads once what its windows have in common."""
    if not isinstance(term, Reduce) or find(Reduce, term.body):
        return term
    *outer, last = term.axes
    if isinstance(last.extent, Size) or last.extent > MOST_TAPS:
        return term
    tap = branch([test for test in term.tests if last in test.free], term.body, identity(term.fold, term.dtype))
    taps = (substitute(tap, {last: constant(step)}) for step in range(last.extent))
    total = reduce(lambda left, right: apply(term.fold, left, right), taps)
    return reduction_of(term.fold, outer, total, [test for test in term.tests if last not in test.free])


def _can_join(host: Sweep, guest: Sweep) -> bool:
    """Each of the guest's axes must be a run of the host's, so that its indices need no division."""

    def edges(sweep: Sweep) -> set[Extent]:
        return set(itertools.accumulate((axis.extent for axis in sweep.axes), operator.mul))

    fits = size_of(host.axes) == size_of(guest.axes) and edges(guest) <= edges(host) and not (host.keeps or guest.keeps)
    return (
        fits and not guest.reductions and len(host.stores) < _MOST_STORES and not (guest.crossing and host.reductions)
    )


def _join(host: Sweep, guest: Sweep) -> Sweep:
    position = flatten(indices_of(host.axes), [axis.extent for axis in host.axes])
    point = dict(zip(guest.axes, unflatten(position, [axis.extent for axis in guest.axes]), strict=True))
    return replace(host, stores=host.stores + tuple(store.substitute(point) for store in guest.stores))
