"""Which backends may run which nodes, by a job's pins and exclusions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.rules import bits_of, members, node_names
from intarsia.rules.names import unknown_name

_BY_OP = "op:"
_NAMES_SHOWN = 8


def select(graph: Graph, selector: str) -> int:
    """The node of that very name; or those of an op type, given as `op:Conv`; or those under it or in its glob."""
    names = [node.name for node in graph.nodes]
    if selector in names:
        return 1 << names.index(selector)
    by_op = selector.startswith(_BY_OP)
    subjects = [_BY_OP + node.kind for node in graph.nodes] if by_op else names
    chosen = bits_of(
        index
        for index, subject in enumerate(subjects)
        if fnmatchcase(subject, selector) or subject.startswith(f"{selector}/")
    )
    if not chosen and any(node.kind == selector for node in graph.nodes):
        raise BadInputError(f"no node is named {selector!r}; for all nodes of that type, write {_BY_OP}{selector}")
    if not chosen:
        raise BadInputError(f"{unknown_name('node', selector, subjects)} (nodes that import folds away do not count)")
    return chosen


def listed(graph: Graph, nodes: int) -> str:
    names = node_names(graph, nodes)
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {rest} more" if rest > 0 else "")


class BackendConstraints:
    def __init__(
        self, graph: Graph, pins: Mapping[str, str], excludes: Mapping[str, Sequence[str]], usable: Collection[str]
    ) -> None:
        self._graph = graph
        self._pinned: dict[str, int] = defaultdict(int)
        self._excluded: dict[str, int] = defaultdict(int)
        for selector, backend in pins.items():
            nodes = select(graph, selector)
            if backend not in usable:
                raise BadInputError(
                    f"{listed(graph, nodes)} cannot be pinned to {backend!r}, which is not in this job; "
                    f"choose from {', '.join(sorted(usable))}"
                )
            for other, taken in self._pinned.items():
                if other != backend and nodes & taken:
                    both = listed(graph, nodes & taken)
                    raise BadInputError(f"{both} cannot be pinned to both {other} and {backend}; drop one pin")
            self._pinned[backend] |= nodes
        for selector, backends in excludes.items():
            for backend in backends:
                self._excluded[backend] |= select(graph, selector)
                if clash := self._excluded[backend] & self._pinned.get(backend, 0):
                    both = listed(graph, clash)
                    raise BadInputError(f"{both} cannot be both pinned to {backend} and excluded from it; drop one")

    def __bool__(self) -> bool:
        return bool(self._pinned or self._excluded)

    @property
    def nodes(self) -> int:
        return bits_of(
            index for nodes in (*self._pinned.values(), *self._excluded.values()) for index in members(nodes)
        )

    def describe(self) -> list[dict[str, list[int]]]:
        """Free of names, so that it holds for a copy of the model."""
        return [{backend: members(nodes) for backend, nodes in side.items()} for side in (self._pinned, self._excluded)]

    def objection(self, backend: str, nodes: int) -> str | None:
        for other, pinned in self._pinned.items():
            if other != backend and nodes & pinned:
                return f"a pin gives {listed(self._graph, nodes & pinned)} to {other}"
        barred = nodes & self._excluded.get(backend, 0)
        return f"an exclusion keeps {listed(self._graph, barred)} from {backend}" if barred else None
