"""Accepts a job only if it can start."""

from __future__ import annotations

import logging
from typing import Any, cast

from intarsia.api.jobs import Job, JobRequest
from intarsia.devices.device import DeviceKind
from intarsia.errors import BadInputError
from intarsia.jobs import JobOptions
from intarsia.limits import MAX_QUEUED_JOBS
from intarsia.rules import Spec, parse_spec
from intarsia_service.state import ServiceState
from intarsia_service.uploads import blob_size
from intarsia_store.errors import BusyError, NotFoundError
from intarsia_store.queue.routing import choose_offer

_log = logging.getLogger(__name__)


def submit(service: ServiceState, request: JobRequest, idempotency_key: str | None) -> Job:
    jobs = service.store.jobs
    specs = [resolve_spec(service, f"specs[{place}]", given) for place, given in enumerate(request.specs)]
    for place, spec in enumerate(specs):
        if spec.costs == "reported":
            raise BadInputError(
                f"specs[{place}]: a job cannot run {spec.name!r}, whose costs are reported; use /v1/solve"
            )
    options = JobOptions(**request.model_dump(exclude={"graph_id", "specs"}), specs=[spec.to_data() for spec in specs])
    # First, so that a retry gets its job even if the fleet has changed since.
    if earlier := jobs.submitted_as(idempotency_key, request.graph_id, options):
        return earlier
    try:
        service.store.graphs.get(request.graph_id)
    except NotFoundError as error:
        raise BadInputError(f"graph_id: {error}") from None
    for blob in options.sample_blobs:
        blob_size(service, "inputs", blob)
    if jobs.count_unfinished(service.pool) >= MAX_QUEUED_JOBS:
        raise BusyError(f"{MAX_QUEUED_JOBS} jobs are queued or running, which is the limit; wait, or cancel some")
    kind, model = _placement(service, options)
    if options.precision == "tf32" and kind == "cpu":
        raise BadInputError("precision: only a CUDA device has tf32; drop --precision, or pass --device cuda")
    job = jobs.submit(request.graph_id, options, service.pool, kind, idempotency_key, model)
    _log.info("accepted a job", extra={"job_id": job.id, "graph_id": job.graph_id})
    return job


def resolve_spec(service: ServiceState, field: str, given: str | dict[str, Any]) -> Spec:
    try:
        return parse_spec(service.store.specs.get(given).spec if isinstance(given, str) else given)
    except BadInputError as error:
        raise BadInputError(f"{field}: {error}") from None


def _placement(service: ServiceState, options: JobOptions) -> tuple[DeviceKind | None, str | None]:
    """The kind and the model of the job's device."""
    workers = service.store.workers.live(service.pool)
    if not workers and options.device != "cuda":
        return options.device, None  # the workers may be restarting, and every machine has a CPU
    device = choose_offer(workers, options.device, options.required_backends, options.device_model).device
    return cast(DeviceKind, device.kind), device.model
