"""Workers, their devices, and the service's health."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from intarsia.devices.device import Device


class WorkerBackend(BaseModel):
    name: str
    version: str | None = None
    unavailable: str | None = Field(default=None, description="Why it cannot run on this device")


class DeviceOffer(BaseModel):
    """A device, and what can run on it."""

    device: Device
    backends: list[WorkerBackend]
    cuda_unavailable: str | None = Field(default=None, description="Why this device's host has no GPU to offer")


class Worker(DeviceOffer):
    id: str
    host: str
    pid: int
    device_fingerprint: str
    started_at: datetime
    seen_at: datetime


class Health(BaseModel):
    status: Literal["ok"] = "ok"
