"""What the routes of one application share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from intarsia_service.offload import Offload
from intarsia_store.store import Store


@dataclass(frozen=True)
class ServiceState:
    store: Store
    pool: str
    scratch: Path
    offload: Offload
    stopping: threading.Event = field(default_factory=threading.Event)  # ends event streams, which would hold us up


async def _service(request: Request) -> ServiceState:
    state: ServiceState = request.app.state.service
    return state


Service = Annotated[ServiceState, Depends(_service)]
