"""Why each partition of a plan won. A job stores this beside its plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from intarsia.errors import BadInputError
from intarsia.jobs import ConversionReport, Outcome, PartitionReport
from intarsia.rules.names import unknown_name


class Rival(BaseModel):
    """A candidate that shares a node with a chosen partition."""

    backend: str
    rule_name: str
    nodes: list[str] = Field(description="Empty for a baseline, which runs the whole model")
    layouts: dict[str, list[int]] = Field(description="Of the boundary tensors that are not row-major")
    cost_key: str
    outcome: Outcome | Literal["refused", "unmeasured"]
    cost_us: float | None = Field(description="As measured")
    margin_us: float | None = Field(
        description="Its cost less the winner's, if it has the very same nodes; a baseline's less the plan's"
    )
    reason: str = Field(description="Why it failed or was refused")


class PlacedPartition(PartitionReport):
    layouts: dict[str, list[int]]
    conversions: list[ConversionReport] = Field(description="Those that it needs first, or that follow it as outputs")
    generated: bool = Field(default=False, description="Whether its kernel has source to show")


class PartitionExplanation(PlacedPartition):
    rivals: list[Rival] = Field(description="Those with a cost, then failures and refusals, then the unmeasured")


class PlanNode(BaseModel):
    name: str
    op: str
    inputs: list[str] = Field(description="Without its constants")
    outputs: list[str]


class PlanGraph(BaseModel):
    """The graph that was tuned, and how the plan cuts it. Nodes and partitions are in an order that can run."""

    inputs: list[str] = []
    outputs: list[str] = []
    types: dict[str, str] = Field(default={}, description="By tensor, as in `float32[1,3,224,224]`")
    nodes: list[PlanNode] = []
    partitions: Sequence[PlacedPartition]


class Explanation(PlanGraph):
    format: Literal[1] = 1
    partitions: list[PartitionExplanation]
    sources: dict[str, str] = Field(default={}, description="Of the generated kernels, by cost key")
    other_sizes: list[Explanation] = Field(default=[], description="For the job's `sizes` after the first")

    def about(self, node: str | None) -> list[PartitionExplanation]:
        if node is None:
            return self.partitions
        if found := [
            partition
            for partition in self.partitions
            if any(f"{name}/".startswith(f"{node}/") for name in partition.nodes)
        ]:
            return found
        raise BadInputError(unknown_name("node", node, (name for each in self.partitions for name in each.nodes)))
