"""Stored costs: looking them up, and reporting them."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import Digest
from intarsia.devices.device import Device, Precision
from intarsia.jobs import Measurement

MAX_LOOKUP_KEYS = 10_000
# Near 1e20 the solver takes a cost for infinity, and the database stores nanoseconds in 64 bits.
CostValue = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]


class Cost(Measurement):
    source: str
    graph_id: str | None = Field(description="Set on a wrong result, which binds that graph alone")
    job_id: str | None = Field(description="The job that recorded it")
    created_at: datetime
    expires_at: datetime | None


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


class CostLookupResults(BaseModel):
    results: list[Cost | None] = Field(description="Each key's fastest correct schedule, in the order asked")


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
