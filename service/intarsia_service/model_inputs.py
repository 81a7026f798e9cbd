"""Reads a stored model's inputs, without importing its graph. It runs outside the API's process."""

from __future__ import annotations

from intarsia.api.model_inputs import ModelInputs
from intarsia.frontend.files import read_model
from intarsia.graph.protos import type_from_proto
from intarsia_service.site import Site


def read_inputs(site: Site, graph_id: str) -> ModelInputs:
    """Those that have no default. Their dimensions are named as `bind_dims` names them."""
    with site.opened() as (store, folder):
        store.blobs.copy_to(store.graphs.get(graph_id).model, folder / "model")
        graph = read_model(folder / "model").graph
    defaults = {tensor.name for tensor in graph.initializer}
    types = {value.name: type_from_proto(value.type) for value in graph.input if value.name not in defaults}
    dims = (
        f"{name}:{axis}" if size is None else size
        for name, declared in types.items()
        for axis, size in enumerate(declared.shape or ())
        if not isinstance(size, int)
    )
    return ModelInputs(types={name: str(known) for name, known in types.items()}, dims=list(dict.fromkeys(dims)))
