"""What a job is asked, what it reports on the way, and what it answers. Times are in microseconds."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from intarsia.devices.device import Device, DeviceKind, Precision

CostSource = Literal["measured", "modelled"]


class JobOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    dims: dict[str, Annotated[int, Field(ge=0, lt=2**31)]] = Field({}, description="Sizes of symbolic dimensions")
    inputs: str | None = Field(None, pattern="^[0-9a-f]{64}$", description="Blob with sample inputs, as .npz")
    device: DeviceKind | None = Field(None, description="Default: CUDA if a worker has it")
    threads: int | None = Field(None, ge=1, le=256, description="Default: the worker's usable cores")
    precision: Precision | None = Field(None, description="Default: the model's own")
    tolerance: float | None = Field(None, gt=0, description="The largest `max_error` allowed")
    budget: float | None = Field(None, ge=0, description="Seconds of measuring; default: no limit")
    backends: list[str] = Field([], description="Only these compete; default: all")
    specs: list[str | dict[str, Any]] = Field(
        [],
        max_length=64,
        description="Each in full, or a stored one as NAME or NAME@VERSION. It replaces its backend's rule.",
    )
    pins: dict[str, str] = Field({}, description="The backend for the nodes that a name, a glob or `op:TYPE` selects")
    excludes: dict[str, list[str]] = Field({}, description="The backends that must not run the selected nodes")

    @property
    def required_backends(self) -> list[str]:
        """Those that must run on the job's device. A spec for one kind of device leaves the choice open."""
        specs = [spec for spec in self.specs if isinstance(spec, dict) and not spec.get("device")]
        return [*self.backends, *self.pins.values(), *(spec.get("backend") or spec["name"] for spec in specs)]


class Outcome(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"  # binds one graph only, since it may depend on the weights
    CRASHED = "crashed"  # expires, since the machine may have been at fault
    HUNG = "hung"  # expires
    OUT_OF_MEMORY = "out_of_memory"  # expires


class Measurement(BaseModel):
    """One schedule of one cost key."""

    key: str
    schedule: str  # canonical JSON
    outcome: Outcome
    cost_us: float | None = None  # the median; set only when the outcome is OK
    spread_us: float | None = None  # the interquartile range
    samples: int = 0
    detail: str = ""  # why it failed
    tolerance: float = 0  # the largest error that was allowed
    backend: str
    backend_version: str
    ops: str  # op types joined by "+"
    signature: str  # the boundary's types and layouts, for people to read
    device_fingerprint: str
    threads: int
    precision: Precision


class Progress(BaseModel):
    stage: Literal["prepare", "measure", "search", "race"]
    message: str
    done: int | None = None  # cost keys settled so far
    total: int | None = None


class PartitionReport(BaseModel):
    backend: str
    rule_name: str
    nodes: list[str]
    cost_us: float
    cost_key: str
    cost_source: CostSource = "measured"
    schedule: dict[str, object] = {}


class ConversionReport(BaseModel):
    tensor: str
    source: list[int]
    target: list[int]
    cost_us: float


class TensorLayout(BaseModel):
    tensor: str
    shape: list[int]
    order: list[int]  # axes from slowest to fastest
    layout: str  # "row_major", "channels_last" or "permuted"


class JobResult(BaseModel):
    latency_us: float
    spread_us: float
    predicted_us: float
    baselines: dict[str, float | None]
    baseline_spreads_us: dict[str, float] = {}
    max_error: float
    tolerance: float
    candidates: int
    measured: int
    cached: int
    unmeasured: int  # candidates = measured + cached + unmeasured, all distinct cost keys
    outcomes: dict[Outcome, int] = {}  # of the measured and cached keys
    partitions: list[PartitionReport]
    conversions: list[ConversionReport] = []
    device: Device
    threads: int
    precision: Precision
    dims: dict[str, int] = {}
    raced: bool  # False when the latencies are those of an earlier job's race
    budget_exhausted: bool = False
    notes: list[str] = []
