"""Stored costs: looking them up, and reporting them."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import Digest, Dims
from intarsia.devices.device import Device, Precision
from intarsia.jobs import Measurement, Size
from intarsia.limits import MAX_LOOKUP_KEYS, MAX_LOOKUP_REGIONS

CostSource = Literal["measured", "reported"]
# Near 1e20 the solver takes a cost for infinity, and the database stores nanoseconds in 64 bits.
CostValue = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]


class Cost(Measurement):
    source: CostSource
    graph_id: str | None = Field(description="Set on a wrong result, which binds that graph alone")
    job_id: str | None = Field(description="The job that recorded it")
    created_at: datetime
    expires_at: datetime | None


class CostTarget(BaseModel):
    """A device and a backend that some costs hold for."""

    device_fingerprint: str
    device_model: str | None
    backend: str
    backend_version: str
    threads: int
    precision: Precision
    source: CostSource


class CompilerTarget(BaseModel):
    """What a compiler declares that its costs hold for."""

    model_config = ConfigDict(extra="forbid")

    device: Device
    backend_version: str
    threads: int = Field(default=1, ge=1, lt=2**31)
    precision: Precision = "fp32"


class CostLookup(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[str] = Field(max_length=MAX_LOOKUP_KEYS)


class FoundCost(BaseModel):
    cost_us: float
    source: CostSource


class CostLookupResults(BaseModel):
    results: list[FoundCost | None] = Field(description="Each key's fastest correct schedule, in the order asked")


class NodeLookup(CompilerTarget):
    graph_id: str
    nodes: list[str | Annotated[list[str], Field(min_length=1)]] = Field(
        max_length=MAX_LOOKUP_REGIONS, description="Each item is a partition: a node's name, or a list of them"
    )
    backend: str
    dims: Dims = Field(default={})
    nearest: bool = Field(default=False, description="On a miss, answer with the same ops at the nearest shapes")


class NodeCost(Cost):
    exact: bool = Field(description="False if it was measured at other shapes, which `shapes` gives")


class NodeLookupResults(BaseModel):
    results: list[NodeCost | None] = Field(description="In the order asked")
    reasons: list[str | None] = Field(description="For each partition with no exact cost, why")


class ReportedCost(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: Digest
    cost_us: CostValue
    ops: str = Field(default="", description="As the candidate was listed")
    shapes: list[Annotated[list[Size], Field(max_length=64)]] = Field(
        default=[], max_length=64, description="As listed. With `ops`, they let it serve as a nearest cost."
    )


class CostReport(CompilerTarget):
    backend: str
    costs: list[ReportedCost] = Field(max_length=MAX_LOOKUP_KEYS)


class CostReceipt(BaseModel):
    stored: int


class Withdrawal(BaseModel):
    """How many were deleted."""

    costs: int
    verdicts: int
