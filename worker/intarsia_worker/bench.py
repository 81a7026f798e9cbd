"""Finds a worker's device, and sets up the child process and the timing lock that go with it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from intarsia.api.workers import DeviceOffer
from intarsia.devices.cuda import bus_id
from intarsia.devices.device import Device, DeviceKind
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.isolation.child import Child, ChildFailedError
from intarsia.isolation.memory import child_memory_limit
from intarsia_store.queue.routing import choose_offer
from intarsia_worker.timing_lock import TimingLock

_DISCOVERY_SECONDS = 300


@dataclass(frozen=True)
class Bench:
    """Where a worker measures."""

    offer: DeviceOffer
    child: Child
    lock: TimingLock


def find_devices() -> list[DeviceOffer]:
    """This host's CPU, then each of its GPUs."""
    with closing(Child(child_memory_limit())) as child:
        return _discover(child)


@contextmanager
def open_bench(
    device: str | None, backends: Sequence[str], temporary: Path, model: str | None = None
) -> Iterator[Bench]:
    """`device` is `cpu`, `cuda` or `cuda:INDEX`. With None, a GPU is preferred if it runs all of `backends`."""
    kind, index = _parse_device(device)
    with ExitStack() as stack:

        def new_child(**environment: str) -> Child:
            # What a killed child leaves in its temporary folder goes when the worker's does.
            child = Child(child_memory_limit(), {"TMPDIR": str(temporary), **environment})
            return stack.enter_context(closing(child))

        child = new_child(CUDA_VISIBLE_DEVICES="") if kind == "cpu" else new_child()
        offers = _discover(child)
        offer = _choose(offers, kind, index, backends, model)
        card = _card_name(offer.device.index) if offer.device.kind == "cuda" else ""
        lock = TimingLock(f"cuda-{_bus_id(child, offer.device.index)}" if card else "cpu")
        if len(offers) > 1:
            # This child has started CUDA on every card. The next sees only its own, as device 0.
            child.close()
            child = new_child(CUDA_VISIBLE_DEVICES=card, INTARSIA_PEER_GPUS=",".join(_peers(offers, offer.device)))
            offer = offer.model_copy(update={"device": replace(offer.device, index=0)})
        child.preload("intarsia.tasks.steps")  # while the first job is being submitted
        yield Bench(offer, child, lock)


def _parse_device(device: str | None) -> tuple[DeviceKind | None, int | None]:
    if device is None:
        return None, None
    if not (match := re.fullmatch("cpu|cuda(?::([0-9]+))?", device)):
        raise BadInputError(f"--device is {device!r}; give cpu, cuda or cuda:INDEX")
    return "cpu" if device == "cpu" else "cuda", int(match[1]) if match[1] else None


def _choose(
    offers: list[DeviceOffer], kind: DeviceKind | None, index: int | None, backends: Sequence[str], model: str | None
) -> DeviceOffer:
    cards = [offer for offer in offers if offer.device.kind == "cuda"]
    if index is None or not cards:
        return choose_offer(offers, kind, backends, model)
    if index >= len(cards):
        raise BadInputError(f"--device is cuda:{index}, but the last GPU here is cuda:{len(cards) - 1}")
    return choose_offer([cards[index]], kind, backends, model)


def _peers(offers: Sequence[DeviceOffer], own: Device) -> list[str]:
    """The cards over which a sharded plan may run: the worker's own, then those like it."""
    alike = [offer.device.index for offer in offers if offer.device.fingerprint == own.fingerprint]
    return [_card_name(index) for index in sorted(alike, key=lambda index: index != own.index) if own.kind == "cuda"]


def _card_name(index: int) -> str:
    """The host's name for the card that this process sees at the index."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


def _bus_id(child: Child, index: int) -> str:
    """Unlike its name, a card's address is the same in every process and container."""
    return child.call(bus_id, index, timeout=_DISCOVERY_SECONDS)


def _discover(child: Child) -> list[DeviceOffer]:
    try:
        return child.call(_offers, timeout=_DISCOVERY_SECONDS)
    except ChildFailedError as error:
        raise IntarsiaError(f"the search for this machine's devices failed: {error}") from error


def _offers() -> list[DeviceOffer]:
    # Imported here, in the child, so that no backend or driver is loaded into the worker itself.
    from intarsia.backends.discovery import discover

    found = discover().model_dump()
    return [
        DeviceOffer(device=device, backends=backends, cuda_unavailable=found["cuda_unavailable"])
        for device, backends in zip(found["devices"], found["backends"], strict=True)
    ]
