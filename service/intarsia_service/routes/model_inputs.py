"""What a stored model takes."""

from __future__ import annotations

from intarsia.api.model_inputs import ModelInputs
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.model_inputs import read_inputs
from intarsia_service.state import Service

router = Router(prefix="/v1/graphs", tags=["graphs"])


@router.get("/{graph_id}/inputs")
@needs(Role.SUBMIT)
async def get_graph_inputs(graph_id: str, service: Service) -> ModelInputs:
    """The model's inputs, and the symbolic dimensions that they have."""
    return await service.offload.run(read_inputs, service.site, graph_id)
