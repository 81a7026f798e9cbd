"""How long a model would take once tuned. Times are in microseconds."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from intarsia.devices.device import Device, Precision
from intarsia.jobs import JobOptions

FigureSource = Literal["measured", "reported", "modelled"]


class EstimateOptions(JobOptions):
    """A job's options. Those that only steer its measuring change nothing here."""

    device: str | None = Field(  # type: ignore[assignment]
        default=None, description="A kind of device, such as `cpu` or `npu`, or a fingerprint. Default: the latest used"
    )


class EstimateRequest(EstimateOptions):
    graph_id: str


class EstimatedStep(BaseModel):
    backend: str
    nodes: list[str] = Field(description="Empty for a conversion between layouts")
    tensor: str | None = Field(default=None, description="The one that a conversion copies")
    cost_us: float = Field(description="When it runs alone")
    source: FigureSource
    cost_key: str


class EstimatedSharding(BaseModel):
    mesh: str
    placements: dict[str, str]
    communication_us: float = Field(description="Modelled, from each axis's link")
    memory_bytes: int


class SizeEstimate(BaseModel):
    dims: dict[str, int] = {}
    latency_us: float | None = Field(default=None, description="Null if there is too little data")
    low_us: float | None = Field(default=None, description="With `high_us`, meant to hold the truth four times in five")
    high_us: float | None = None
    exact_share: float = Field(default=0, description="The share of the time that rests on measured or reported costs")
    source: FigureSource = Field(default="modelled", description="Measured if a job has raced this very plan")
    reason: str | None = Field(default=None, description="Why there is no latency")
    cover: list[EstimatedStep] = []
    sharding: EstimatedSharding | None = None


class Estimate(SizeEstimate):
    """With several sizes or a range, the figures are those of the first of `sizes`."""

    device: Device | None = None
    threads: int | None = None
    precision: Precision | None = None
    sizes: list[SizeEstimate] = []
