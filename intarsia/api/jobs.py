"""Tuning jobs and their events."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from intarsia.devices.device import DeviceKind
from intarsia.jobs import JobOptions, JobResult, Progress


class JobRequest(JobOptions):
    graph_id: str


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING)


class Job(BaseModel):
    id: str
    state: JobState
    graph_id: str
    graph_name: str
    options: JobOptions
    device_fingerprint: str | None = Field(description="Fixed when a worker starts the job")
    device_kind: DeviceKind | None = None
    device_name: str | None = Field(default=None, description="The device's model")
    progress: Progress | None = Field(description="Its stage is `waiting` while no live worker can serve the job")
    measured: int | None = None
    cached: int | None = None
    latency_us: float | None
    speedup: float | None = Field(description="The best baseline's latency over the plan's")
    error: str | None
    bad_input: bool = Field(description="Whether the error lies in the model, its inputs or the options")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class SucceededJob(Job, JobResult):
    latency_us: float | None
    measured: int
    cached: int


class StateChange(BaseModel):
    state: JobState


class JobEvent(BaseModel):
    """One server-sent event. `event` and `id` travel as its fields of those names, and `data` as JSON."""

    id: int
    event: Literal["progress", "state"]
    data: Progress | StateChange
