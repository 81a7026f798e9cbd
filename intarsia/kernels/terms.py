"""The base of index and value expressions. Terms are interned, so equal terms are one object and shared work shows."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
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


def walk(*roots: Term) -> Iterator[Term]:
    """Every distinct term, children first."""
    seen: set[Term] = set()

    def visit(term: Term) -> Iterator[Term]:
        if term not in seen:
            seen.add(term)
            for child in term.children:
                yield from visit(child)
            yield term

    for root in roots:
        yield from visit(root)


def find(kind: type[T], *roots: Term) -> list[T]:
    return [term for term in walk(*roots) if isinstance(term, kind)]


def rewrite(root: T, change: Callable[[Term], Term]) -> T:
    """Apply `change` to every term, after its children."""
    done: dict[Term, Any] = {}
    for term in walk(root):
        children = tuple(done[child] for child in term.children)
        done[term] = change(term if children == term.children else term.rebuild(children))
    result: T = done[root]
    return result


def substitute(root: T, replacements: Mapping[Any, Term]) -> T:
    """Replace terms wherever they stand. An axis is replaced by an `Index`, and must not be one that `root` binds."""
    return rewrite(root, lambda term: replacements.get(term, term))
