"""The base of index and value expressions. Terms are interned, so equal terms are one object and shared work shows."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T", bound="Term")

_serials = itertools.count()
_table: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()
_lock = threading.Lock()


class _Interning(type):
    def __call__(cls, *fields: Any) -> Any:
        with _lock:
            term = _table.get((cls, *fields))
            if term is None:
                term = _table[(cls, *fields)] = super().__call__(*fields)
                object.__setattr__(term, "serial", next(_serials))
            return term


class Term(metaclass=_Interning):
    """Subclasses are frozen dataclasses that compare by identity. Pass their fields by position."""

    serial: int  # order of creation

    @property
    def children(self) -> tuple[Term, ...]:
        return ()

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        """The same operation on other children, simplified."""
        return self

    @cached_property
    def free(self) -> frozenset[Term]:
        """The axes on which it depends."""
        return frozenset().union(*(child.free for child in self.children))


def walk(*roots: Term) -> list[Term]:
    """Every distinct term, children first."""
    return list(_gather(roots, {}))


def _gather(terms: tuple[Term, ...], seen: dict[Term, None]) -> dict[Term, None]:
    for term in terms:
        if term not in seen:
            _gather(term.children, seen)[term] = None
    return seen


def find(kind: type[T], *roots: Term) -> list[T]:
    return [term for term in walk(*roots) if isinstance(term, kind)]


def rewriter(change: Callable[[Term], Term]) -> Callable[[T], T]:
    """Applies `change` to every term of a root, after its children. Terms that roots share are changed once."""
    return partial(_rewrite, change, {})


def _rewrite(change: Callable[[Term], Term], done: dict[Term, Any], term: Term) -> Any:
    if term not in done:
        before = term.children
        children = tuple(map(partial(_rewrite, change, done), before))
        done[term] = change(term if children == before else term.rebuild(children))
    return done[term]


def rewrite(root: T, change: Callable[[Term], Term]) -> T:
    return rewriter(change)(root)


def substitute(root: T, replacements: Mapping[Any, Term]) -> T:
    """Replace terms wherever they stand. An axis is replaced by an `Index`, and must not be one that `root` binds."""
    return rewrite(root, lambda term: replacements.get(term, term))
