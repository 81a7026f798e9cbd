"""Which workers may take a job.

A pool is a set of workers and the jobs meant for them. Services and lone workers share one. A `tune` command that
starts its own service has a private pool, so it neither does another's work nor loses its own when another stops.

Within a pool, a job waits on the queue of its device kind until a worker starts it, and from then on uses the queue
of that worker's device fingerprint.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from intarsia.api.workers import DeviceOffer
from intarsia.devices.device import Device, DeviceKind
from intarsia.errors import BadInputError

SHARED_POOL = "shared"


def private_pool() -> str:
    return f"private-{uuid.uuid4().hex}"


def queue_name(pool: str, kind: str | None = None, fingerprint: str | None = None) -> str:
    return f"intarsia.{pool}.{fingerprint or kind or 'any'}"


def queues_served(pool: str, device: Device) -> list[str]:
    return [queue_name(pool, fingerprint=device.fingerprint), queue_name(pool, device.kind), queue_name(pool)]


def choose_offer(offers: Sequence[DeviceOffer], kind: DeviceKind | None, backends: Sequence[str]) -> DeviceOffer:
    """A device of the kind asked for that runs all the backends asked for; a GPU, if there is a choice."""
    suitable = [offer for offer in offers if kind in (None, offer.device.kind)]
    if not suitable:
        raise BadInputError(_no_device_message(offers, kind))
    suitable.sort(key=lambda offer: offer.device.kind != "cuda")
    refusals = []
    for offer in suitable:
        if (refusal := _backend_refusal(offer, backends)) is None:
            return offer
        refusals.append(refusal)
    raise BadInputError("; ".join(dict.fromkeys(refusals)))


def _no_device_message(offers: Sequence[DeviceOffer], kind: DeviceKind | None) -> str:
    if kind != "cuda":
        return "device: no worker offers a CPU; start one with `intarsia worker --device cpu`"
    reason = next((f" ({offer.cuda_unavailable})" for offer in offers if offer.cuda_unavailable), "")
    return (
        f"device: no CUDA GPU is available{reason}; pass --device cpu, "
        "or run `intarsia worker --device cuda` on a machine where `intarsia doctor` finds one"
    )


def _backend_refusal(offer: DeviceOffer, names: Sequence[str]) -> str | None:
    installed = {backend.name: backend for backend in offer.backends}
    usable = ", ".join(backend.name for backend in offer.backends if backend.unavailable is None)
    remedy = f"on {offer.device.kind}, choose --backend from: {usable}"
    for name in names:
        if name not in installed:
            return f"backends: there is no backend named {name!r}; {remedy}"
        if reason := installed[name].unavailable:
            return f"backends: {name!r} is unavailable ({reason}); {remedy}"
    return None
