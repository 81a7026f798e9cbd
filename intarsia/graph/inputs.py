"""Reads a model's inputs alone, without importing its graph."""

from __future__ import annotations

from pathlib import Path

from intarsia.graph.files import read_model
from intarsia.graph.protos import type_from_proto


def read_inputs(path: Path) -> tuple[dict[str, str], list[str]]:
    """The type of each input that has no default, and the dimensions to size, named as `bind_dims` names them."""
    graph = read_model(path).graph
    defaults = {tensor.name for tensor in graph.initializer}
    types = {value.name: type_from_proto(value.type) for value in graph.input if value.name not in defaults}
    dims = (
        f"{name}:{axis}" if size is None else size
        for name, declared in types.items()
        for axis, size in enumerate(declared.shape or ())
        if not isinstance(size, int)
    )
    return {name: str(declared) for name, declared in types.items()}, list(dict.fromkeys(dims))
