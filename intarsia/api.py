"""The bodies of the HTTP API, shared by the service and the client. Times are in microseconds."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from intarsia.devices.device import Device, Precision
from intarsia.jobs import JobOptions, JobResult, Measurement, Progress, TensorLayout

DIGEST_PATTERN = "^[0-9a-f]{64}$"
MAX_NAME_LENGTH = 255
MAX_LOOKUP_KEYS = 10_000

Digest = Annotated[str, Field(pattern=DIGEST_PATTERN, description="SHA-256, in lower-case hexadecimal")]
Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(default=None, description="Pass as `cursor` for the next page; null on the last")


class Blob(BaseModel):
    sha256: Digest
    size: int


class GraphManifest(BaseModel):
    """A model whose files were sent to `PUT /v1/blobs/{sha256}`."""

    model_config = ConfigDict(extra="forbid")

    model: Digest
    weights: dict[str, Digest] = Field(
        default={}, description="External weight files, by the location that the model gives"
    )
    name: str = Field(default="", max_length=MAX_NAME_LENGTH)
    weights_omitted: bool = Field(
        default=False, description="Admit the model without its weight files. It can be partitioned, but not tuned."
    )


class Graph(BaseModel):
    id: str
    name: str = Field(description="As given when the graph was first uploaded")
    model: Digest
    weights: dict[str, Digest]
    size: int = Field(description="Bytes, with the weight files")
    created_at: datetime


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
    progress: Progress | None
    latency_us: float | None
    speedup: float | None = Field(description="The best baseline's latency over the plan's")
    error: str | None
    bad_input: bool = Field(description="Whether the error lies in the model, its inputs or the options")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class SucceededJob(Job, JobResult):
    latency_us: float


class StateChange(BaseModel):
    state: JobState


class JobEvent(BaseModel):
    """One server-sent event. `event` and `id` travel as its fields of those names, and `data` as JSON."""

    id: int
    event: Literal["progress", "state"]
    data: Progress | StateChange


class Cost(Measurement):
    source: str
    graph_id: str | None = Field(description="Set on a wrong result, which binds that graph alone")
    job_id: str | None = Field(description="The job that recorded it")
    created_at: datetime
    expires_at: datetime | None


class CostLookup(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[str] = Field(max_length=MAX_LOOKUP_KEYS)


class CostLookupResults(BaseModel):
    results: list[Cost | None] = Field(description="Each key's fastest correct schedule, in the order asked")


class StoredSpec(BaseModel):
    name: str
    version: int
    spec: dict[str, Any]
    created_at: datetime


Dims = Annotated[dict[str, Annotated[int, Field(ge=0, lt=2**31)]], Field(description="Sizes of symbolic dimensions")]
# Near 1e20 the solver takes a cost for infinity, and the database stores nanoseconds in 64 bits.
CostValue = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]


class CompilerTarget(BaseModel):
    """What a compiler declares that its costs hold for."""

    model_config = ConfigDict(extra="forbid")

    device: Device
    backend_version: str
    threads: int = Field(default=1, ge=1, lt=2**31)
    precision: Precision = "fp32"


class CandidateRequest(CompilerTarget):
    spec: str | dict[str, Any] = Field(description="In full, or a stored one as NAME or NAME@VERSION")
    dims: Dims = {}


class ListedCandidate(BaseModel):
    id: str
    spec: str
    rule_name: str
    nodes: list[str]
    ops: str
    cost_key: str
    refused: str | None = Field(description="The reason, if the spec's validation refuses it")


class RegionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: list[str] = Field(min_length=1)
    dims: Dims = {}


class ReportedCost(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: Digest
    cost_us: CostValue
    ops: str = Field(default="", description="For people who browse the costs")


class CostReport(CompilerTarget):
    backend: str
    costs: list[ReportedCost] = Field(max_length=MAX_LOOKUP_KEYS)


class CostReceipt(BaseModel):
    stored: int


class SolveCandidate(BaseModel):
    """A listed candidate can be sent back as it came. One with no cost, given or stored, is left out."""

    id: str
    spec: str
    nodes: list[str] = Field(min_length=1)
    cost: CostValue | None = None
    cost_key: str | None = Field(default=None, description="Used where `cost` is null")
    refused: str | None = None


class SolveRequest(BaseModel):
    graph_id: str
    candidates: list[SolveCandidate]
    launch_penalty: CostValue = 0
    time_limit: float = Field(
        default=60, ge=0, le=600, description="Seconds, after which `gap` says what might be left"
    )


class TunedLayout(TensorLayout):
    job_id: str
    graph_id: str
    device_fingerprint: str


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


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
