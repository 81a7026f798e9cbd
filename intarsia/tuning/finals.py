"""Builds whole plans, checks them end to end, and finds the partition at fault in one that fails."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.backends.protocol import Kernel, Runtime
from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.devices.cpu_engine import build_team_library
from intarsia.errors import BadInputError, IntarsiaError, UnsupportedError
from intarsia.graph.export import to_model
from intarsia.graph.ir import Graph
from intarsia.graph.mapped import release_pages
from intarsia.jobs import ConversionReport, Measurement, Outcome, PartitionReport, TensorLayout
from intarsia.layout.order import Layouts, Order, order_name, order_of, row_major
from intarsia.plan.assembly import Compiled, assemble, single_step
from intarsia.plan.model import Decision, PlanData
from intarsia.plan.runtime import LoadedRoute
from intarsia.tuning.catalog import is_runtime, spec_refusal
from intarsia.tuning.explaining import named_layouts
from intarsia.tuning.records import Finalist, Pick, Proposal
from intarsia.tuning.subject import Subject
from intarsia.tuning.trials import Trial, compile_all, describe, schedule_space

_PROFILE_RUNS = 5


@dataclass(frozen=True)
class Built:
    data: PlanData
    keys: list[str]  # of each step
    conversions: list[ConversionReport]


@dataclass(frozen=True)
class Check:
    error: float
    passed: bool
    detail: str
    in_context_us: dict[str, float]  # by key


def _kernel_name(pick: Pick) -> tuple[Proposal, str]:
    return pick.proposal, repr(pick.schedule)


def build(subject: Subject, finalist: Finalist) -> Built:
    graph = subject.graph
    conversions: list[ConversionReport] = []
    keys: dict[int, str] = {}
    kernels = subject.plan_kernels
    missing = [pick for pick in finalist.partitions if _kernel_name(pick) not in kernels]
    # One pick for each key goes first, on all cores, so that the rest find their binaries in the compiler's cache.
    compile_all(subject, [(p.proposal, p.schedule) for p in {p.proposal.key: p for p in missing}.values()])

    def compiled(pick: Pick) -> Compiled:
        region, layouts = subject.region(pick.proposal)
        if _kernel_name(pick) not in kernels:
            kernels[_kernel_name(pick)] = subject.compile(pick.proposal, pick.schedule)
        kernel = kernels[_kernel_name(pick)]
        keys[id(kernel)] = pick.proposal.key
        return Compiled(pick.proposal.backend, kernel, region.inputs, region.outputs, layouts)

    def convert(tensor: str, source: Order | None, target: Order | None) -> tuple[str, Kernel]:
        proposal = subject.conversion(tensor, source, target)
        pick = next(pick for pick in finalist.conversions if pick.proposal.key == proposal.key)
        plain = row_major(len(graph.types[tensor].dims))
        conversions.append(
            ConversionReport(
                tensor=tensor, source=list(source or plain), target=list(target or plain), cost_us=pick.cost_us
            )
        )
        return proposal.backend, compiled(pick.model_copy(update={"proposal": proposal})).kernel

    parts = [compiled(pick) for pick in finalist.partitions]
    tuned = (
        single_step(graph, parts[0].backend, parts[0].kernel, {})
        if finalist.baseline
        else assemble(graph, parts, convert)
    )
    source, runtime = subject.source.graph, get_backend(FALLBACK)
    assert isinstance(runtime, Runtime)
    schedule = {"optimize": subject.answers.optimised_fallback_is_right}
    fallback = single_step(source, FALLBACK, runtime.compile_model(source, graph, schedule, subject.target), {})
    model, external = to_model(source)
    needed = [*external, *(name for step in tuned.steps + fallback.steps for name in step.kernel.constants)]
    decisions = [
        Decision(p.backend, p.rule_name, [graph.nodes[index].name for index in p.nodes], named_layouts(graph, p))
        for p in (pick.proposal for pick in finalist.partitions)
        if p.nodes
    ]
    native = subject.target.device.kind == "cpu" and not all(is_runtime(step.backend) for step in tuned.steps)
    data = PlanData(
        target=subject.target,
        inputs={name: source.types[name] for name in source.inputs},
        outputs=graph.outputs,
        optional=list(subject.source.defaults),
        constants={
            name: subject.constants[name] for name in [*needed, *tuned.fixed.values(), *subject.source.defaults]
        },
        tuned=tuned,
        fallback=fallback,
        model=model.SerializeToString(),
        decisions=decisions,
        team_library=build_team_library() if native and "c" in subject.versions else b"",
    )
    return Built(data, [keys[id(step.kernel)] for step in tuned.steps], conversions)


def load(subject: Subject, built: Built) -> LoadedRoute:
    route = LoadedRoute(built.data.tuned, built.data, subject.target)
    release_pages()
    return route


def runner(subject: Subject, route: LoadedRoute) -> Callable[[], object]:
    inputs = [subject.sample[name] for name in subject.graph.inputs]
    return lambda: route.run(inputs)


def check(subject: Subject, finalist: Finalist, profile: bool) -> Check:
    graph = subject.graph
    built = build(subject, finalist)
    route = load(subject, built)
    try:
        found = [
            subject.answers.compare(
                dict(zip(graph.outputs, route.run([sample[n] for n in graph.inputs]), strict=True)), expected
            )
            for sample, expected in subject.answers.cases
        ]
    except BadInputError as error:
        return Check(math.inf, False, str(error), {})
    worst = max(found, key=lambda item: item.error)
    samples: dict[str, list[float]] = defaultdict(list)
    for _ in range(_PROFILE_RUNS * profile):
        times: list[float] = []
        route.run([subject.sample[name] for name in graph.inputs], times)
        for key, taken in zip(built.keys, times, strict=True):
            samples[key].append(taken)
    medians = {key: float(np.median(taken)) for key, taken in samples.items()}
    return Check(worst.error, worst.error <= subject.answers.tolerance, worst.detail, medians)


def unfit_reason(subject: Subject, backend: str) -> str | None:
    """Why a baseline may be timed but must not be the plan."""
    everything = (1 << len(subject.graph.nodes)) - 1
    if objection := subject.constraints.objection(backend, everything) or spec_refusal(
        subject.specs, subject.graph, backend, everything
    ):
        return objection
    try:
        get_backend(backend).layouts(subject.graph, [{}], subject.target)
    except UnsupportedError as error:
        return str(error)
    return None


def blame(subject: Subject, finalist: Finalist) -> list[Measurement]:
    """Run each partition alone on this model's own values. If none is wrong alone, the least accurate is blamed."""
    graph = subject.graph
    worst: list[tuple[float, str, Pick]] = []
    tensors = {name for pick in finalist.partitions for side in graph.boundary(pick.proposal.nodes) for name in side}
    for sample, _ in subject.answers.cases:
        values = subject.values_for(sample, "blame")
        values.ensure(tensors)
        for pick in finalist.partitions:
            try:
                found = Trial.of(subject, pick.proposal, values).load(subject.compile(pick.proposal, pick.schedule))[1]
                worst.append((found.error, found.detail, pick))
            except IntarsiaError as error:
                worst.append((math.inf, str(error), pick))
    guilty = [item for item in worst if item[0] > subject.answers.tolerance] or sorted(
        worst, key=lambda item: -item[0]
    )[:1]
    return [
        describe(subject, pick.proposal, schedule, Outcome.WRONG, f"the plan was wrong, and here {detail}")
        for _, detail, pick in guilty
        for schedule in [pick.schedule or {}, *schedule_space(subject, pick.proposal).schedules]
    ]


def partition_reports(graph: Graph, finalist: Finalist) -> list[PartitionReport]:
    return [
        PartitionReport(
            backend=pick.proposal.backend,
            rule_name=pick.proposal.rule_name,
            nodes=[graph.nodes[index].name for index in pick.proposal.nodes],
            cost_us=pick.cost_us,
            cost_key=pick.proposal.key,
            cost_source="measured" if pick.measured else "modelled",
            schedule=pick.schedule or {},
        )
        for pick in finalist.partitions
    ]


def tensor_layouts(subject: Subject, picks: Sequence[Pick]) -> list[TensorLayout]:
    """The order in which each tensor is made. Those inside a partition may never reach memory, and are left out."""
    graph = subject.graph
    made: dict[str, Layouts] = {name: {} for name in graph.inputs}
    for pick in picks:
        region, layouts = subject.region(pick.proposal)
        made |= dict.fromkeys(region.outputs, layouts)
    shapes = {name: graph.types[name].dims for name in made if graph.types[name].static}
    orders = {name: order_of(made[name], name, len(shape)) for name, shape in shapes.items()}
    return [
        TensorLayout(tensor=name, shape=list(shapes[name]), order=list(order), layout=order_name(order))
        for name, order in orders.items()
    ]
