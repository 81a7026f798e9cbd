"""What moved between two plans. Nodes are matched by name, so a fine-tuned copy compares with its original."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intarsia.api.history import Comparison, Move, MovedPartition, MoveKind, Setup
from intarsia.api.jobs import SucceededJob
from intarsia.jobs import PartitionReport, SizeReport
from intarsia.jobs.explanation import PlacedPartition
from intarsia_service.history.changes import as_text, beyond_noise, differences, software, task

_Places = tuple[list[int], list[int]]  # of partitions, in the first plan and in the second


@dataclass(frozen=True)
class ComparedPlan:
    """A job at one of its sizes."""

    job: SucceededJob
    size: int
    partitions: Sequence[PlacedPartition]

    @property
    def timed(self) -> SucceededJob | SizeReport:
        return self.job.sizes[self.size] if self.size else self.job

    @property
    def conversion_costs(self) -> list[float]:
        return [conversion.cost_us for each in self.partitions for conversion in each.conversions]


def compare(before: ComparedPlan, after: ComparedPlan) -> Comparison:
    moves = [_move(before.partitions, after.partitions, places) for places in _overlaps(before, after)]
    first, second = before.timed, after.timed
    change, significant = None, False
    if first.latency_us is not None and second.latency_us is not None:
        change = second.latency_us - first.latency_us
        significant = beyond_noise(first.latency_us, second.latency_us, (first.spread_us or 0, second.spread_us or 0))
    return Comparison(
        latency_change_us=change,
        significant=significant,
        conversions_change_us=sum(after.conversion_costs) - sum(before.conversion_costs),
        conversion_counts=(len(before.conversion_costs), len(after.conversion_costs)),
        partition_counts=(len(before.partitions), len(after.partitions)),
        changes=differences(_facts(before.job), _facts(after.job)),
        moves=sorted(filter(None, moves), key=lambda move: -abs(move.change_us)),
        unchanged=moves.count(None),
    )


def _facts(job: SucceededJob) -> dict[str, str]:
    setup = Setup.model_validate(job, from_attributes=True)
    return {
        "model": f"{job.graph_name} {job.graph_id[:8]}".strip(),
        **{f"dim {name}": as_text(sizes) for name, sizes in {**job.dims, **job.options.dims}.items()},
        **task(setup, job.options),
        "instruction set": job.device.isa,
        **software(setup, job.backend_versions),
    }


def _overlaps(*plans: ComparedPlan) -> Iterator[_Places]:
    """The sets of partitions that are tied together by the nodes that they share."""
    owners = [{node: place for place, each in enumerate(plan.partitions) for node in each.nodes} for plan in plans]
    seen: set[tuple[int, int]] = set()
    for first in ((side, place) for side, plan in enumerate(plans) for place in range(len(plan.partitions))):
        if first in seen:
            continue
        seen.add(first)
        tied = [first]
        for side, place in tied:
            other = owners[1 - side]
            found = {(1 - side, other[node]) for node in plans[side].partitions[place].nodes if node in other} - seen
            seen |= found
            tied += found
        yield sorted(place for side, place in tied if not side), sorted(place for side, place in tied if side)


def _move(first: Sequence[PartitionReport], second: Sequence[PartitionReport], places: _Places) -> Move | None:
    before, after = [first[place] for place in places[0]], [second[place] for place in places[1]]
    old, new = ({node: each.backend for each in side for node in each.nodes} for side in (before, after))
    rehomed = [node for node, backend in new.items() if old.get(node, backend) != backend]
    kind: MoveKind
    if not before or not after:
        kind = "removed" if before else "added"
    elif rehomed:
        kind = "backend"
    elif [set(each.nodes) for each in before] != [set(each.nodes) for each in after]:
        kind = "fusion"
    elif (before[0].cost_key, before[0].schedule) != (after[0].cost_key, after[0].schedule):
        kind = "kernel"
    elif (before[0].alone_us or before[0].cost_us) != (after[0].alone_us or after[0].cost_us):
        kind = "cost"
    else:
        return None
    return Move(
        kind=kind,
        nodes=rehomed or list(new or old),
        before=[MovedPartition(**dict(first[place]), index=place) for place in places[0]],
        after=[MovedPartition(**dict(second[place]), index=place) for place in places[1]],
        change_us=sum(each.cost_us for each in after) - sum(each.cost_us for each in before),
    )
