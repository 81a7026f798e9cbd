"""What a worker is asked to be. It stands apart so that whoever starts a worker need not import one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia_store.queue.routing import SHARED_POOL


@dataclass(frozen=True)
class WorkerSpec:
    device: str | None = None  # "cpu", "cuda" or "cuda:INDEX"; by default, a GPU if there is one
    backends: Sequence[str] = ()  # which the device must be able to run
    pool: str = SHARED_POOL
    device_model: str | None = None
