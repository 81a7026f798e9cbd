"""Accepts a job only if it can start."""

from __future__ import annotations

from typing import Any

from intarsia.api.jobs import Job, JobRequest
from intarsia.devices.device import DeviceKind
from intarsia.errors import BadInputError
from intarsia.jobs import JobOptions
from intarsia.rules import Spec, parse_spec
from intarsia_service.state import ServiceState
from intarsia_service.uploads import blob_size
from intarsia_store.errors import NotFoundError
from intarsia_store.routing import choose_offer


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
    if options.inputs is not None:
        blob_size(service, "inputs", options.inputs)
    return jobs.submit(request.graph_id, options, service.pool, _device_kind(service, options), idempotency_key)


def resolve_spec(service: ServiceState, field: str, given: str | dict[str, Any]) -> Spec:
    try:
        return parse_spec(service.store.specs.get(given).spec if isinstance(given, str) else given)
    except BadInputError as error:
        raise BadInputError(f"{field}: {error}") from None


def _device_kind(service: ServiceState, options: JobOptions) -> DeviceKind | None:
    workers = service.store.workers.live(service.pool)
    if not workers and options.device != "cuda":
        return options.device  # the workers may be restarting, and every machine has a CPU
    return choose_offer(workers, options.device, options.required_backends).device.kind
