"""What a stored model takes."""

from __future__ import annotations

from intarsia.api.model_inputs import InputTrial, ModelInputs
from intarsia.api.tokens import Role
from intarsia.limits import MAX_JSON_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.model_inputs import read_inputs
from intarsia_service.state import Service

router = Router(prefix="/v1/graphs", tags=["graphs"])


@router.get("/{graph_id}/inputs")
@needs(Role.SUBMIT)
async def get_graph_inputs(graph_id: str, service: Service) -> ModelInputs:
    """The model's inputs, and the symbolic dimensions that they have."""
    return await service.offload.run(read_inputs, service.location, graph_id, InputTrial())


@router.post("/{graph_id}/inputs", max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
async def try_graph_inputs(graph_id: str, trial: InputTrial, service: Service) -> ModelInputs:
    """Refuses sizes that make a tensor too large, and a sample that does not fit the model. Nothing is stored."""
    return await service.offload.run(read_inputs, service.location, graph_id, trial)
