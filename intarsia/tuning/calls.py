"""The functions that a job's tasks run in the child process. Each finds the job's model open, or opens it."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from intarsia.backends.cuda.onnxruntime import has_cuda_provider
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_statuses
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.graph.session import RuntimeRefusalError
from intarsia.graph.structure import digest
from intarsia.jobs import ConversionReport, Measurement, Outcome, PartitionReport, TensorLayout
from intarsia.layout.order import Order
from intarsia.measure.work import shapes_of
from intarsia.runtime.file import write_plan
from intarsia.tuning import building, finals, reporting, trials
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.constraints import listed
from intarsia.tuning.explaining import baseline_rival, explain, generated_sources
from intarsia.tuning.planner import Planner, planner_of
from intarsia.tuning.records import Costs, Finalist, Job, Proposal, Survey, Verdict, Wave, schedule_text
from intarsia.tuning.subject import Subject, subject_of

VERDICT_VERSION = 1
_compiled_ahead: dict[tuple[Proposal, str], Kernel | IntarsiaError] = {}


def open_model(job: Job) -> list[str]:
    """Import it, and name its loops."""
    return subject_of(job).loops


def survey(job: Job) -> Survey:
    subject = subject_of(job)
    target, notes = subject.target, []
    if not subject.answers.optimised_fallback_is_right:
        notes.append("Optimised ONNX Runtime misses the tolerance, so sizes that were not tuned run unoptimised.")
    generator = next(item for item in backend_statuses(job.device) if item.name == GENERATORS[job.device.kind])
    if generator.unavailable:
        notes.append(f"No kernels were generated: {generator.unavailable}.")
    if job.device.kind == "cuda" and not has_cuda_provider():
        notes.append("No GPU runtime was raced: ONNX Runtime ran on the host's CPU, for want of onnxruntime-gpu.")
    if len(subject.answers.cases) == 1:
        notes.append("The plan was checked on one input only, since a second could not safely be made from it.")
    if subject.answers.random_outputs:
        notes.append(
            f"Random outputs were checked for shape and type only: {', '.join(sorted(subject.answers.random_outputs))}."
        )
    notes += [f"The spec {spec.name!r} is for {spec.device}, and was not used." for spec in subject.ignored_specs]
    choices = [subject.competitors, [spec.to_data() for spec in subject.specs], subject.constraints.describe()]
    choices.append(subject.boundary.describe())
    versions = {name: subject.versions.get(name) for name in {*subject.competitors, FALLBACK, generator.name}}
    device = [target.device.fingerprint, target.threads, target.precision]
    key = digest([VERDICT_VERSION, subject.structure, choices, versions, job.options.tolerance, device])
    return Survey(
        target=target,
        dims=subject.dims,
        nodes=len(subject.graph.nodes),
        tolerance=subject.answers.tolerance,
        verdict_key=key,
        backend_versions={name: version for name, version in sorted(versions.items()) if version},
        notes=notes,
    )


def _planner(job: Job, merged: Sequence[Proposal]) -> Planner:
    planner = planner_of(subject_of(job))
    planner.restore(merged)
    return planner


def keys(job: Job, merged: Sequence[Proposal]) -> tuple[list[str], list[str]]:
    """The candidates' keys, and the others whose costs a search may use."""
    planner = _planner(job, merged)
    return planner.keys(), planner.related_keys()


def refusals(job: Job, costs: Costs) -> list[Measurement]:
    subject = subject_of(job)
    refused = planner_of(subject).catalog.refusals
    return [
        trials.describe(subject, p, {}, Outcome.UNSUPPORTED, why) for p, why in refused.values() if p.key not in costs
    ]


def next_wave(job: Job, number: int, merged: Sequence[Proposal], costs: Costs) -> tuple[Wave, list[Proposal]]:
    planner = _planner(job, merged)
    if number > 1:
        return planner.closing_wave(costs)
    return (planner.rival_wave if number else planner.first_wave)(costs), []


def families(job: Job, proposals: Sequence[Proposal]) -> list[str]:
    """Only the generator is asked, since a library may crash while it answers."""
    subject = subject_of(job)
    generator = GENERATORS[job.device.kind]
    return [trials.schedule_space(subject, p).family if p.backend == generator else "" for p in proposals]


def ready(job: Job, tensors: Sequence[str]) -> bool:
    """Do whatever slow work a new child needs before it measures. False if the tensors' values cannot be had."""
    subject = subject_of(job)
    assert subject.answers.cases
    try:
        subject.values.ensure(tensors)
    except RuntimeRefusalError:
        return False
    return True


def schedule_space(job: Job, proposal: Proposal) -> ScheduleSpace:
    return trials.schedule_space(subject_of(job), proposal)


def kinship(job: Job, proposal: Proposal) -> tuple[str, list[list[int]]]:
    """The family and the shapes by which similar measurements are found."""
    subject = subject_of(job)
    return trials.family_of(subject, proposal), shapes_of(subject.region(proposal)[0])


def compile_ahead(job: Job, work: Sequence[tuple[Proposal, Schedule]]) -> None:
    """Compile on all cores now, so that no compiler runs while anything is timed."""
    _compiled_ahead.clear()
    kernels = trials.compile_all(subject_of(job), work)
    _compiled_ahead.update({(p, schedule_text(s)): kernel for (p, s), kernel in zip(work, kernels, strict=True)})


def measure(job: Job, proposal: Proposal, schedules: Sequence[Schedule]) -> list[Measurement]:
    subject = subject_of(job)
    missing = [schedule for schedule in schedules if (proposal, schedule_text(schedule)) not in _compiled_ahead]
    fresh = iter(trials.compile_all(subject, [(proposal, schedule) for schedule in missing]))
    kernels = [next(fresh) if s in missing else _compiled_ahead.pop((proposal, schedule_text(s))) for s in schedules]
    return trials.measure(subject, proposal, schedules, kernels)


def failure(job: Job, proposal: Proposal, schedule: Schedule, outcome: Outcome, detail: str) -> Measurement:
    return trials.describe(subject_of(job), proposal, schedule, outcome, detail)


def finalists(job: Job, merged: Sequence[Proposal], costs: Costs, corrections: Mapping[str, float]) -> list[Finalist]:
    return _planner(job, merged).finalists(costs, corrections)


def baselines(job: Job) -> list[tuple[Proposal, str | None]]:
    """Each with the reason why it must not be the plan, if there is one."""
    subject = subject_of(job)
    return [(subject.baseline(n), finals.unfit_reason(subject, n)) for n in subject.competitors if is_runtime(n)]


def last_resort(job: Job) -> Proposal:
    subject = subject_of(job)
    if subject.constraints and finals.unfit_reason(subject, FALLBACK):
        nodes = listed(subject.graph, subject.constraints.nodes)
        raise BadInputError(f"no plan that obeys the pins and exclusions on {nodes} runs and is right; relax them")
    if objection := subject.boundary.objection:
        raise BadInputError(f"no plan runs and is right, given that {objection}; drop --layout, or install a compiler")
    return subject.baseline(FALLBACK)


def _free_memory() -> None:
    """Whole plans are the peak of a job's memory, and glibc would keep what earlier work freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def check(job: Job, finalist: Finalist, profile: bool) -> finals.Check:
    _free_memory()
    return finals.check(subject_of(job), finalist, profile)


def blame(job: Job, finalist: Finalist) -> list[Measurement]:
    return finals.blame(subject_of(job), finalist)


def time_plans(job: Job, plans: Sequence[Finalist]) -> list[finals.Raced]:
    _free_memory()
    return finals.time_plans(subject_of(job), plans)


def in_place(job: Job, finalist: Finalist) -> Finalist | None:
    """The same plan with its Concats written in place, if any can be."""
    changed = finalist.model_copy(update={"in_place": True})
    return changed if any(part.wholes for part in building.parts_of(subject_of(job), changed)) else None


def boundary_orders(job: Job, finalist: Finalist) -> dict[str, Order]:
    return subject_of(job).boundary.resolved(finalist.orders)


@dataclass(frozen=True)
class Saved:
    path: Path
    explanation: Path
    partitions: list[PartitionReport]
    conversions: list[ConversionReport]
    layouts: list[TensorLayout]
    orders: Mapping[str, Order]


def save(job: Job, verdict: Verdict, costs: Costs, other_sizes: Sequence[Finalist]) -> Saved:
    finalist = verdict.winner
    subject = subject_of(job)
    built, path = building.build(subject, finalist), job.files.scratch / "result.plan"
    plan = building.plan_data(subject, finalist, built.route)
    for variant, winner in enumerate(other_sizes, 1):
        other = Subject(replace(job, variant=variant))
        plan = building.with_other_size(plan, other, building.build(other, winner).route)
    write_plan(plan, path)
    partitions = reporting.partition_reports(subject.graph, finalist, verdict.in_context_us)
    conversions = [reporting.conversion_report(subject.graph, p, verdict.in_context_us) for p in built.conversions]
    beaten = [
        baseline_rival(
            item, timing.median_us if timing else None, verdict.timing.median_us, costs.get(item.key), unfit or ""
        )
        for item, unfit in baselines(job)
        for timing in [verdict.baselines.get(item.backend)]
        if item.backend != finalist.baseline
    ]
    catalog = _planner(job, verdict.merged).catalog
    explanation = explain(
        subject.graph, catalog, costs, finalist, partitions, conversions, beaten, generated_sources(subject, finalist)
    )
    explained = path.with_suffix(".json")
    explained.write_text(explanation.model_dump_json(), encoding="utf-8")
    return Saved(path, explained, partitions, conversions, reporting.tensor_layouts(subject, finalist), plan.orders)
