"""Reference values, from ONNX Runtime with nothing optimised and 16-bit floats widened."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.graph.ir import Graph
from intarsia.graph.mapped import release_pages
from intarsia.graph.session import evaluate

_CHUNK_BYTES = 1 << 26


def trace(graph: Graph, feeds: Mapping[str, Any], wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    """The wanted tensors, as they are made. The graph runs a piece at a time, so few tensors are held at once."""
    live = {**graph.constants, **feeds}
    yield from ((name, live[name]) for name in wanted if name in live)
    last = max((graph.producer[name] for name in wanted if name in graph.producer), default=-1)
    start = held = 0
    for index, node in enumerate(graph.nodes[: last + 1]):
        counted = [name for name in node.writes if name in wanted] + list(graph.weights(node))
        held += sum(graph.types[name].nbytes for name in counted if graph.types[name].static)
        if held < _CHUNK_BYTES and index < last:
            continue
        piece = graph.extract(range(start, index + 1))
        outputs = tuple(n for n in piece.producer if n in wanted or (n in piece.outputs and index < last))
        if not all(graph.types[name].exchangeable for name in outputs):
            continue
        live.update(evaluate(replace(piece, outputs=outputs), live) if outputs else {})
        yield from ((name, live[name]) for name in outputs if name in wanted)
        live = {name: value for name, value in live.items() if graph.consumers.get(name, [-1])[-1] > index}
        start, held = index + 1, 0
        release_pages()


class ReferenceValues:
    """Tensors of one run of a graph, kept on disk: a large model's would not fit in a worker's memory."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Any], folder: Path) -> None:
        self._graph, self._feeds, self._folder = graph, feeds, folder
        self._stored: set[str] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def ensure(self, names: Collection[str]) -> None:
        if self._stored.issuperset(names):
            return
        # All are taken again, since a random op would make old and new values disagree.
        for name, value in trace(self._graph, self._feeds, set(names)):
            with self._path(name).open("wb") as file:
                pickle.dump(value, file, protocol=pickle.HIGHEST_PROTOCOL)
        self._stored = set(names)

    def __getitem__(self, name: str) -> Any:
        """The value as the reference holds it: row-major, and widened if it is a 16-bit float."""
        with self._path(name).open("rb") as file:
            return pickle.load(file)

    def operand(self, name: str) -> Any:
        """The value in the tensor's own type."""
        value, dtype = self[name], self._graph.types[name].dtype
        with np.errstate(over="ignore"):
            return value if dtype is None else value.astype(dtype, copy=False)

    def _path(self, name: str) -> Path:
        return self._folder / hashlib.sha256(name.encode()).hexdigest()
