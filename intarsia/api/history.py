"""Jobs set beside each other: a model's latency over time, and two plans compared."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from intarsia.devices.device import Device, Precision
from intarsia.jobs import SizeReport

JobSort = Literal["created", "model", "latency", "speedup"]
MoveKind = Literal["backend", "fusion", "kernel", "cost", "added", "removed"]


class Setup(BaseModel):
    """What a plan was tuned for, and with."""

    device: Device
    threads: int
    precision: Precision
    dims: dict[str, int] = {}
    sizes: list[SizeReport] = []
    backend_versions: dict[str, str] = {}


class Change(BaseModel):
    what: str
    before: str | None
    after: str | None


class LatencyPoint(BaseModel):
    """One job at one of its sizes."""

    job_id: str
    size: int = Field(description="Its place among the job's `sizes`")
    dims: dict[str, int]
    band: dict[str, tuple[int, int]]
    finished_at: datetime
    latency_us: float
    spread_us: float
    series: str = Field(description="Shared by jobs that asked for the same on the same model of device")
    changes: list[Change] = Field(description="Of drivers and of the backends in use, since the series' previous point")
    regression: bool = Field(description="Whether it is slower than that point, beyond noise, after such a change")


class MovedPartition(BaseModel):
    backend: str
    rule_name: str
    nodes: list[str]
    cost_us: float
    index: int = Field(description="Its place among its job's partitions")


class Move(BaseModel):
    """The least set of nodes that both plans cover with whole partitions, where the two differ."""

    kind: MoveKind = Field(
        description="`kernel` is another schedule, layout, size or version; `cost` is the same kernel, timed again"
    )
    nodes: list[str] = Field(description="With the kind `backend`, only those whose backend changed")
    before: list[MovedPartition]
    after: list[MovedPartition]
    change_us: float


class Comparison(BaseModel):
    latency_change_us: float | None = Field(description="Null if either plan could not be timed")
    significant: bool = Field(description="Whether the latencies differ by more than noise")
    conversions_change_us: float
    conversion_counts: tuple[int, int] = Field(description="Before and after")
    partition_counts: tuple[int, int]
    changes: list[Change] = Field(description="Of the model, the options, the device and the backends")
    moves: list[Move] = Field(description="The largest change in cost first")
    unchanged: int = Field(description="Partitions that are the same in both")
