"""Accepts a job only if it can start."""

from __future__ import annotations

from intarsia.api import Job, JobRequest
from intarsia.devices.device import DeviceKind
from intarsia.errors import BadInputError
from intarsia.jobs import JobOptions
from intarsia_service.state import ServiceState
from intarsia_service.uploads import blob_size
from intarsia_store.errors import NotFoundError
from intarsia_store.routing import choose_offer


def submit(service: ServiceState, request: JobRequest, idempotency_key: str | None) -> Job:
    jobs = service.store.jobs
    options = JobOptions(**request.model_dump(exclude={"graph_id"}))
    # First, so that a retry gets its job even if the fleet has changed since.
    if earlier := jobs.submitted_as(idempotency_key, request.graph_id, options):
        return earlier
    try:
        service.store.graphs.get(request.graph_id)
    except NotFoundError as error:
        raise BadInputError(f"graph_id: {error}") from None
    if options.inputs is not None:
        blob_size(service, "inputs", options.inputs)
    return jobs.submit(request.graph_id, options, service.pool, _device_kind(service, options), idempotency_key)


def _device_kind(service: ServiceState, options: JobOptions) -> DeviceKind | None:
    workers = service.store.workers.live(service.pool)
    if not workers and options.device != "cuda":
        return options.device  # the workers may be restarting, and every machine has a CPU
    return choose_offer(workers, options.device, options.backends).device.kind
