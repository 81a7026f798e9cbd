"""Stored costs: looking them up, and reporting them."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from intarsia.api.common import Digest, Dims
from intarsia.devices.device import Device, Precision, Target
from intarsia.jobs import Measurement, Size
from intarsia.limits import MAX_LOOKUP_KEYS, MAX_LOOKUP_REGIONS

CostSource = Literal["measured", "reported"]
# Near 1e20 the solver takes a cost for infinity, and the database stores nanoseconds in 64 bits.
CostValue = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
Features = Annotated[
    dict[Annotated[str, Field(max_length=100)], Annotated[float, Field(ge=0, le=1e30)]], Field(max_length=500)
]


class StoredCost(Measurement):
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

    @staticmethod
    def of(backend: str, version: str, target: Target) -> CostTarget:
        """For what a worker measures."""
        return CostTarget(
            device_fingerprint=target.device.fingerprint,
            device_model=target.device.model,
            backend=backend,
            backend_version=version,
            threads=target.threads,
            precision=target.precision,
            source="measured",
        )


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
    cost_us: float | None = Field(description="Null if a compiler reported the candidate as unsupported")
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
    folded: bool = Field(default=False, description="Whether reported costs are for candidates on the folded graph")
    predict: bool = Field(default=False, description="On a miss, answer with the cost model's prediction")
    nearest: bool = Field(default=False, description="Another name for `predict`")


class NodeCost(StoredCost):
    source: CostSource | Literal["modelled"]  # type: ignore[assignment]
    exact: bool = Field(description="False if it is modelled")


class NodeLookupResults(BaseModel):
    results: list[NodeCost | None] = Field(description="In the order asked")
    reasons: list[str | None] = Field(description="For each partition with no exact cost, why")


class ReportedCost(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: Digest
    cost_us: CostValue | None = None
    unsupported: str | None = Field(default=None, min_length=1, max_length=2000, description="Why it has no cost")
    ops: str = Field(default="", description="As the candidate was listed")
    shapes: list[Annotated[list[Size], Field(max_length=64)]] = Field(
        default=[], max_length=64, description="As listed. With `ops`, they stand in for `features`."
    )
    features: Features = Field(default={}, description="As listed. The cost model learns from them.")

    @model_validator(mode="after")
    def _cost_or_reason(self) -> ReportedCost:
        if (self.cost_us is None) == (self.unsupported is None):
            raise ValueError("give either `cost_us`, or the reason in `unsupported`")
        return self


class CostReport(CompilerTarget):
    backend: str
    costs: list[ReportedCost] = Field(max_length=MAX_LOOKUP_KEYS)


class CostReceipt(BaseModel):
    stored: int


class PredictedCost(BaseModel):
    key: str
    ops: str
    family: str
    cost_us: float
    predicted_us: float = Field(description="By a model that had not seen this cost, nor its job's if there are others")


class CostPredictions(CostTarget):
    median_error: float = Field(description="As a share of the cost")
    points: list[PredictedCost]


class Withdrawal(BaseModel):
    """How many were deleted."""

    costs: int
    verdicts: int
