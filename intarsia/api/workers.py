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
    profile: str = Field(description="Shared by the workers that can share a job: same device, cores and versions")
    job_id: str | None = Field(description="The job that it is working on")
    fault: str | None = Field(description="Why it is out of service")
    started_at: datetime
    seen_at: datetime


class Queue(BaseModel):
    """The unfinished work for one sort of device."""

    device: str = Field(description="A model name; `cpu`, `cuda` or `any` for jobs that have no model yet")
    jobs: int
    queued: int = Field(description="Tasks that wait for a worker")
    running: int = Field(description="Tasks that workers hold")
    oldest_wait_seconds: float | None


class Health(BaseModel):
    status: Literal["ok"] = "ok"
