"""Candidates, regions and covers, for a compiler that times its own kernels."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import Dims
from intarsia.api.costs import CompilerTarget, CostValue
from intarsia.limits import MAX_SOLVE_SECONDS

Folded = Annotated[
    bool, Field(description="Use the graph as a job sees it, with constants and shape arithmetic folded")
]


class CandidateRequest(CompilerTarget):
    spec: str | dict[str, Any] = Field(description="In full, or a stored one as NAME or NAME@VERSION")
    dims: Dims = Field(default={})
    folded: Folded = False


class ListedCandidate(BaseModel):
    id: str
    spec: str
    rule_name: str
    nodes: list[str]
    ops: str
    shapes: list[list[int]] = Field(description="Of its static inputs, weights and outputs")
    inputs: list[str] = Field(description="The tensors that enter it, other than constants")
    outputs: list[str]
    features: dict[str, float] = Field(description="Report them with its cost, for the cost model to learn from")
    cost_key: str
    refused: str | None = Field(description="The reason, if the spec's validation refuses it")


class RegionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: list[str] = Field(min_length=1)
    dims: Dims = {}
    folded: Folded = False


class SolveCandidate(BaseModel):
    """A listed candidate can be sent back as it came. One with no cost, given or stored, is left out."""

    model_config = ConfigDict(extra="forbid")

    id: str
    spec: str
    nodes: list[str] = Field(min_length=1)
    cost: CostValue | None = None
    cost_key: str | None = Field(default=None, description="Used where `cost` is null")
    refused: str | None = None
    layout: str | None = Field(default=None, description="The layout or memory space of its inputs and outputs")
    layouts: dict[str, str] = Field(default={}, description="By tensor, where it differs from `layout`")
    # As listed, and not used.
    rule_name: str = ""
    ops: str = ""
    shapes: list[list[int]] = []
    inputs: list[str] = []
    outputs: list[str] = []
    features: dict[str, float] = {}


class SolveConversion(BaseModel):
    """A conversion that is not listed is impossible."""

    model_config = ConfigDict(extra="forbid")

    source: str
    target: str
    tensor: str | None = Field(default=None, description="Null for every tensor that has no entry of its own")
    cost: CostValue | None = Field(default=0, description="Null if it is impossible")
    cost_per_byte: CostValue = 0


class SolveRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    graph_id: str
    candidates: list[SolveCandidate]
    conversions: list[SolveConversion] = []
    default_layout: str = Field(
        default="default", description="Of the graph's inputs and outputs, and of whatever is given no other"
    )
    dims: Dims = Field(default={})
    folded: Folded = False
    launch_penalty: CostValue = 0
    time_limit: float = Field(
        default=60, ge=0, le=MAX_SOLVE_SECONDS, description="Seconds, after which `gap` says what might be left"
    )
