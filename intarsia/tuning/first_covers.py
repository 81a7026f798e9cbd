"""What a job's first covers add up to. An estimate scales that by how earlier jobs' races compared with theirs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from intarsia.graph.structure import digest
from intarsia.jobs import Outcome
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Costs, FirstCoverCost, Implementation, Partition, Partitioning
from intarsia.tuning.workload import Workload


class FirstCovers:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.covers = workload.open(Planner).first_covers

    @property
    def identity(self) -> str:
        """Equal for two jobs that would race the same plans."""
        work, keys = self._workload, [[step.key for step in cover.steps] for cover in self.covers]
        specs = [spec.to_data() for spec in work.specs]
        return digest([work.structure, keys, sorted(work.options.backends), specs, work.constraints.describe()])

    def shares(self, cover: Partitioning) -> list[tuple[Partition, float]]:
        """Each step, with the share of its cost that a plan pays. Of a Concat, that is what is not written in place."""
        shares: dict[Implementation, float] = defaultdict(float)
        for placed in self._workload.open(PlanBuilder).regions(replace(cover, in_place=True)):
            item, graph = placed.partition.implementation, self._workload.graph
            node, copies = graph.nodes[item.nodes[0]], [n for n in placed.region.nodes if n.kind == "Identity"]
            if node.kind == "Concat" and len(item.nodes) == 1 and copies:
                shares[item] += placed.region.types[copies[0].inputs[0]].nbytes / graph.types[node.writes[0]].nbytes
            else:
                shares[item] = 1
        return [
            *((part, shares[part.implementation]) for part in cover.partitions),
            *((c, 1) for c in cover.conversions),
        ]

    def cost(self, costs: Costs) -> FirstCoverCost | None:
        """Of the cheapest. None unless one was measured whole."""
        timed = {key: cost.cost_us for key, cost in costs.items() if cost.outcome == Outcome.OK}
        complete = (cover for cover in self.covers if all(step.key in timed for step in cover.steps))
        total = min(
            (sum(timed[step.key] * share for step, share in self.shares(cover)) for cover in complete), default=0
        )
        target = self._workload.target
        if not total:
            return None
        return FirstCoverCost(
            identity=self.identity, threads=target.threads, precision=target.precision, total_us=total
        )
