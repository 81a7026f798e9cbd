"""What moved between two plans. Nodes are matched by name, so a fine-tuned copy compares with its original."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from intarsia.api.history import Comparison, Move, MovedPartition, MoveKind, Setup
from intarsia.api.jobs import SucceededJob
from intarsia.jobs import PartitionReport
from intarsia_service.history.changes import beyond_noise, differences, software, task

_Places = tuple[list[int], list[int]]  # of partitions, in the first plan and in the second


def compare(before: SucceededJob, after: SucceededJob) -> Comparison:
    moves = [_move(before.partitions, after.partitions, places) for places in _overlaps(before, after)]
    change, significant = None, False
    if before.latency_us is not None and after.latency_us is not None:
        change = after.latency_us - before.latency_us
        significant = beyond_noise(before.latency_us, after.latency_us, (before.spread_us or 0, after.spread_us or 0))
    return Comparison(
        latency_change_us=change,
        significant=significant,
        conversions_change_us=sum(c.cost_us for c in after.conversions) - sum(c.cost_us for c in before.conversions),
        changes=differences(_facts(before), _facts(after)),
        moves=sorted(filter(None, moves), key=lambda move: -abs(move.change_us)),
        unchanged=moves.count(None),
    )


def _facts(job: SucceededJob) -> dict[str, str]:
    setup = Setup.model_validate(job, from_attributes=True)
    return {"model": f"{job.graph_name} {job.graph_id[:8]}".strip(), **task(setup, job.options), **software(setup)}


def _overlaps(*jobs: SucceededJob) -> Iterator[_Places]:
    """The sets of partitions that are tied together by the nodes that they share."""
    owners = [{node: place for place, each in enumerate(job.partitions) for node in each.nodes} for job in jobs]
    seen: set[tuple[int, int]] = set()
    for first in ((side, place) for side, job in enumerate(jobs) for place in range(len(job.partitions))):
        if first in seen:
            continue
        seen.add(first)
        tied = [first]
        for side, place in tied:
            other = owners[1 - side]
            found = {(1 - side, other[node]) for node in jobs[side].partitions[place].nodes if node in other} - seen
            seen |= found
            tied += found
        yield sorted(place for side, place in tied if not side), sorted(place for side, place in tied if side)


def _move(first: Sequence[PartitionReport], second: Sequence[PartitionReport], places: _Places) -> Move | None:
    before, after = [first[place] for place in places[0]], [second[place] for place in places[1]]
    kind: MoveKind
    if not before or not after:
        kind = "removed" if before else "added"
    elif {each.backend for each in before} != {each.backend for each in after}:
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
        before=[MovedPartition(**dict(first[place]), index=place) for place in places[0]],
        after=[MovedPartition(**dict(second[place]), index=place) for place in places[1]],
        change_us=sum(each.cost_us for each in after) - sum(each.cost_us for each in before),
    )
