"""Ends the work on one combination of sizes: goes on to the next, or saves the plan and sums the job up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from intarsia.jobs import JobResult, Outcome, SizeReport
from intarsia.layout.modes import LayoutMode
from intarsia.tuning import calls
from intarsia.tuning.contract import Advance, Finish, Json
from intarsia.tuning.records import Settled
from intarsia.tuning.stage import Stage, State


def conclude(stage: Stage, settled: Settled, verdict_key: str | None) -> Advance | Finish:
    """The verdict is stored for later jobs under `verdict_key`, if there is one."""
    stored: tuple[str, Json] | None = (verdict_key, settled.verdict.model_dump(mode="json")) if verdict_key else None
    earlier = stage.state.settled
    if stage.job.variant:
        orders = stage.call(calls.boundary_orders, settled.verdict.winner)
        state = State(
            settled=[*earlier, settled],
            layouts=stage.state.layouts or {name: str(LayoutMode.of(order)) for name, order in orders.items()},
            earlier_keys=sorted(stage.context.measured_keys()),
        )
        return Advance(state.model_dump(mode="json"), "prepare", verdict=stored)
    sizes = [settled, *reversed(earlier)]
    saved = stage.call(calls.save, settled.verdict, stage.all_costs()[1], [size.verdict.winner for size in sizes[1:]])
    return Finish(_result(sizes, saved), saved.path, saved.explanation, saved.layouts, stored)


def _size_report(size: Settled) -> SizeReport:
    verdict = size.verdict
    return SizeReport(
        dims=size.survey.dims,
        latency_us=verdict.timing.median_us,
        predicted_us=sum(verdict.in_context_us.get(pick.proposal.key, pick.cost_us) for pick in verdict.winner.picks),
        baselines={name: timing.median_us if timing else None for name, timing in verdict.baselines.items()},
        max_error=size.error,
    )


def _notes(sizes: Sequence[Settled]) -> list[str]:
    each = [size.survey.notes + size.verdict.notes for size in sizes]
    common = [note for note in each[0] if all(note in notes for notes in each)]
    return common + [
        f"With {', '.join(f'{name}={value}' for name, value in size.survey.dims.items())}: {note}"
        for size, notes in zip(sizes, each, strict=True)
        for note in notes
        if note not in common
    ]


def _result(sizes: Sequence[Settled], saved: calls.Saved) -> JobResult:
    reports = list(map(_size_report, sizes))
    verdict, survey = sizes[0].verdict, sizes[0].survey
    outcomes = sum((Counter(size.verdict.outcomes) for size in sizes), Counter[Outcome]())
    candidates, measured = sum(size.verdict.candidates for size in sizes), sum(size.measured for size in sizes)
    return JobResult(
        latency_us=reports[0].latency_us,
        spread_us=verdict.timing.spread_us,
        predicted_us=sum(item.cost_us for item in saved.partitions) + sum(item.cost_us for item in saved.conversions),
        baselines=reports[0].baselines,
        baseline_spreads_us={name: timing.spread_us for name, timing in verdict.baselines.items() if timing},
        max_error=max(size.error for size in sizes),
        tolerance=max(size.survey.tolerance for size in sizes),
        candidates=candidates,
        measured=measured,
        cached=max(outcomes.total() - measured, 0),
        unmeasured=candidates - outcomes.total(),
        outcomes=outcomes,
        partitions=saved.partitions,
        conversions=saved.conversions,
        layouts={name: str(LayoutMode.of(order)) for name, order in saved.orders.items()},
        device=survey.target.device,
        backend_versions=survey.backend_versions,
        threads=survey.target.threads,
        precision=survey.target.precision,
        dims=survey.dims,
        sizes=reports if len(reports) > 1 else [],
        raced=any(size.raced for size in sizes),
        budget_exhausted=any(size.budget_exhausted for size in sizes),
        notes=_notes(sizes),
    )
