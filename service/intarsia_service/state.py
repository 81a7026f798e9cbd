"""What the routes of one application share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from intarsia_service.gate import Gate
from intarsia_service.job_watcher import JobWatcher
from intarsia_service.offload import Offload
from intarsia_service.store_location import StoreLocation
from intarsia_store.costs.cache import CostCache
from intarsia_store.store import Store


@dataclass(frozen=True)
class ServiceState:
    store: Store
    pool: str
    scratch: Path
    offload: Offload
    gate: Gate
    cost_cache: CostCache
    out_of_space: threading.Event  # set by a command that must not wait for space, to make every request fail
    stopping: threading.Event = field(default_factory=threading.Event)

    def ends_streams(self) -> bool:
        return self.stopping.is_set() or self.out_of_space.is_set()

    @cached_property
    def job_watcher(self) -> JobWatcher:
        return JobWatcher(self.store.jobs, self.ends_streams)

    @property
    def location(self) -> StoreLocation:
        return StoreLocation(self.store.settings, self.scratch)


def service_of(request: Request) -> ServiceState:
    state: ServiceState = request.app.state.service
    return state


async def _service(request: Request) -> ServiceState:
    return service_of(request)


Service = Annotated[ServiceState, Depends(_service)]
