"""What a stored model takes."""

from __future__ import annotations

import tempfile
from pathlib import Path

from fastapi.concurrency import run_in_threadpool

from intarsia.api.model_inputs import ModelInputs
from intarsia.api.tokens import Role
from intarsia.graph.inputs import read_inputs
from intarsia_service.access import Router, needs
from intarsia_service.state import Service

router = Router(prefix="/v1/graphs", tags=["graphs"])


@router.get("/{graph_id}/inputs")
@needs(Role.SUBMIT)
async def get_graph_inputs(graph_id: str, service: Service) -> ModelInputs:
    """The model's inputs, and the symbolic dimensions that they have."""
    graph = await run_in_threadpool(service.store.graphs.get, graph_id)
    with tempfile.TemporaryDirectory(dir=service.scratch) as folder:
        file = Path(folder, "model.onnx")
        await run_in_threadpool(service.store.blobs.copy_to, graph.model, file)
        types, dims = await service.offload.run(read_inputs, file)
    return ModelInputs(types=types, dims=dims)
