"""Which workers may take a job.

A pool is a set of workers and the jobs meant for them. Services and lone workers share one. A `tune` command that
starts its own service has a private pool, so it neither does another's work nor loses its own when another stops.

A profile is all of a worker that goes into a cost key: its device, its cores and its backends' versions. Any worker
that suits a job may start it, and from then on only workers of that one's profile take part.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Sequence

from intarsia.api.workers import DeviceOffer
from intarsia.devices.device import DeviceKind
from intarsia.errors import BadInputError

SHARED_POOL = "shared"


def private_pool() -> str:
    return f"private-{uuid.uuid4().hex}"


def profile_of(offer: DeviceOffer) -> str:
    versions = sorted((backend.name, backend.version) for backend in offer.backends if backend.unavailable is None)
    facts = [offer.device.fingerprint, offer.device.cores, versions]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def queue_name(pool: str, profile: str) -> str:
    return f"intarsia.{pool}.{profile}"


def choose_offer(
    offers: Sequence[DeviceOffer], kind: DeviceKind | None, backends: Sequence[str], model: str | None = None
) -> DeviceOffer:
    """A device of the kind and model asked for that runs all the backends; a GPU, if there is a choice."""
    suitable = [offer for offer in offers if kind in (None, offer.device.kind)]
    if not suitable:
        raise BadInputError(_no_device_message(offers, kind))
    if model is not None:
        suitable = _of_model(suitable, model)
    suitable.sort(key=lambda offer: offer.device.kind != "cuda")
    refusals = [_backend_refusal(offer, backends) for offer in suitable]
    able = [offer for offer, refusal in zip(suitable, refusals, strict=True) if refusal is None]
    if not able:
        raise BadInputError("; ".join(dict.fromkeys(filter(None, refusals))))
    rivals = [offer for offer in able if offer.device.kind == able[0].device.kind]
    if len({offer.device.model for offer in rivals}) > 1:
        raise BadInputError(f"device_model: several devices fit; choose --device-model from: {_models(rivals)}")
    return able[0]


def _of_model(offers: Sequence[DeviceOffer], model: str) -> list[DeviceOffer]:
    """A whole name wins, since it may also be part of a longer one."""
    wanted = model.casefold()
    whole = [offer for offer in offers if wanted == offer.device.model.casefold()]
    if found := whole or [offer for offer in offers if wanted in offer.device.model.casefold()]:
        return found
    raise BadInputError(f"device_model: no device's name has {model!r}; choose --device-model from: {_models(offers)}")


def _models(offers: Sequence[DeviceOffer]) -> str:
    return ", ".join(map(repr, sorted({offer.device.model for offer in offers})))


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
