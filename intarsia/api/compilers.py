"""Candidates, regions and covers, for a compiler that times its own kernels."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import Dims
from intarsia.api.costs import CompilerTarget, CostValue
from intarsia.limits import MAX_SOLVE_SECONDS


class CandidateRequest(CompilerTarget):
    spec: str | dict[str, Any] = Field(description="In full, or a stored one as NAME or NAME@VERSION")
    dims: Dims = Field(default={})


class ListedCandidate(BaseModel):
    id: str
    spec: str
    rule_name: str
    nodes: list[str]
    ops: str
    shapes: list[list[int]] = Field(description="Of its static inputs, weights and outputs")
    cost_key: str
    refused: str | None = Field(description="The reason, if the spec's validation refuses it")


class RegionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: list[str] = Field(min_length=1)
    dims: Dims = {}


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
        default=60, ge=0, le=MAX_SOLVE_SECONDS, description="Seconds, after which `gap` says what might be left"
    )
