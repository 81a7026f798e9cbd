"""What lasts as long as a worker does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from intarsia_store.queue.reservations import Reservations
from intarsia_store.store import Store
from intarsia_worker.bench import Bench
from intarsia_worker.health import find_fault
from intarsia_worker.interruptions import OutageRetrier


@dataclass(frozen=True)
class WorkerResources:
    worker_id: str
    pool: str
    store: Store
    bench: Bench
    reservations: Reservations
    stopping: Callable[[], bool]

    @property
    def retrying(self) -> OutageRetrier:
        return OutageRetrier(self.stopping)

    def find_fault(self) -> str | None:
        return find_fault(self.bench, self.store.settings.home, self.retrying.check)
