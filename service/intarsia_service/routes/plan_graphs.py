"""A plan's graph: its wiring, its drawing, and each partition's story."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeVar

from fastapi import Path, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from intarsia.api.drawings import Drawing
from intarsia.api.jobs import SucceededJob
from intarsia.api.tokens import Role
from intarsia.jobs.explanation import PartitionExplanation, PlacedPartition, PlanGraph
from intarsia_service.access import Router, needs
from intarsia_service.drawing.dot import lay_out
from intarsia_service.drawing.levels import sketch_level
from intarsia_service.plan_graphs import SizePlace, plan_graph
from intarsia_service.state import Service
from intarsia_store.errors import NotFoundError

router = Router(prefix="/v1/jobs/{job_id}", tags=["jobs"])

Partition = TypeVar("Partition", bound=PlacedPartition)
Place = Annotated[int, Path(ge=0, description="Its place among the job's partitions, from 0")]


@router.get("/graph")
@needs(Role.READ)
def get_plan_graph(job_id: str, service: Service, size: SizePlace = 0) -> PlanGraph:
    """The nodes that were tuned, with their tensors' types, and the partitions that hold them."""
    return plan_graph(service.store, job_id, size)


@router.get("/drawing")
@needs(Role.READ)
async def draw_plan(
    job_id: str,
    service: Service,
    partition: Annotated[int | None, Query(ge=0, description="Draw this partition's nodes instead")] = None,
    start: Annotated[int, Query(ge=0, description="The first partition, or node, to draw")] = 0,
    stop: Annotated[int | None, Query(ge=1, description="One past the last")] = None,
    size: SizePlace = 0,
) -> Drawing:
    """The partitions as boxes and arrows. More than 300 are drawn as groups, whose `start` and `stop` open them."""

    def sketch() -> Drawing:
        plan, job = plan_graph(service.store, job_id, size), service.store.jobs.get(job_id)
        if partition is not None:
            _at(plan.partitions, partition)
        collectives = job.sharding.collectives if isinstance(job, SucceededJob) and job.sharding else []
        return sketch_level(plan, collectives, partition, start, stop)

    return await service.offload.run(lay_out, await run_in_threadpool(sketch))


@router.get("/partitions/{place}")
@needs(Role.READ)
def explain_partition(job_id: str, place: Place, service: Service, size: SizePlace = 0) -> PartitionExplanation:
    """One partition, with its rivals."""
    return _at(service.store.explanation(job_id, size).partitions, place)


@router.get("/partitions/{place}/source", response_class=PlainTextResponse)
@needs(Role.SUBMIT)  # a kernel's source spells out the model's scalars
def get_kernel_source(job_id: str, place: Place, service: Service, size: SizePlace = 0) -> str:
    """The C or CUDA that was generated for a partition."""
    explanation = service.store.explanation(job_id, size)
    partition = _at(explanation.partitions, place)
    if not partition.generated:
        raise NotFoundError(f"partition {place} runs in {partition.backend}, which generates no source")
    return explanation.sources[partition.cost_key]


def _at(partitions: Sequence[Partition], place: int) -> Partition:
    if place >= len(partitions):
        raise NotFoundError(f"there is no partition {place}; the plan has {len(partitions)}, numbered from 0")
    return partitions[place]
