"""Compiles a finalist into a route, and a route into a plan."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from intarsia.backends.protocol import Kernel, Runtime
from intarsia.backends.registry import FALLBACK, GENERATORS, get_backend
from intarsia.frontend.stablehlo.files import module_of
from intarsia.graph.export import to_model
from intarsia.graph.ir import Array
from intarsia.graph.mapped import as_bytes, release_pages
from intarsia.layout.order import Order
from intarsia.runtime.cpu.engine import build_team_library
from intarsia.runtime.model import Decision, PlanData, Route
from intarsia.tuning.assembly import Compiled, assemble, single_step
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.explaining import named_layouts
from intarsia.tuning.in_place import Part, with_concats_in_place
from intarsia.tuning.records import Finalist, Pick
from intarsia.tuning.subject import Subject


@dataclass(frozen=True)
class Built:
    route: Route
    keys: list[str]  # of each step
    conversions: list[Pick]  # as they occur, each naming its own tensor


def parts_of(subject: Subject, finalist: Finalist) -> list[Part]:
    parts = [Part(pick, *subject.region(pick.proposal), {}) for pick in finalist.partitions]
    generator = GENERATORS[subject.target.device.kind]
    return with_concats_in_place(subject.graph, parts, generator) if finalist.in_place else parts


def _kernel(subject: Subject, part: Part) -> Kernel:
    pick = part.pick
    if part.wholes:
        return subject.compile_region(pick.proposal.backend, part.region, part.layouts, pick.schedule)
    name = (pick.proposal, repr(pick.schedule))
    if name not in subject.plan_kernels:
        subject.plan_kernels[name] = subject.compile(pick.proposal, pick.schedule)
    return subject.plan_kernels[name]


def _kernels(subject: Subject, parts: list[Part]) -> list[Kernel]:
    """One part for each key goes first, on all cores, so that the rest find their binaries in the compiler's cache."""
    leaders = {number if part.wholes else part.pick.proposal.key: number for number, part in enumerate(parts)}.values()
    with ThreadPoolExecutor(subject.job.device.cores) as pool:
        ready = dict(zip(leaders, pool.map(lambda number: _kernel(subject, parts[number]), leaders), strict=True))
    return [ready.get(number) or _kernel(subject, part) for number, part in enumerate(parts)]


def build(subject: Subject, finalist: Finalist) -> Built:
    parts, conversions = parts_of(subject, finalist), []
    kernels = _kernels(subject, parts)
    keys = {id(kernel): part.pick.proposal.key for part, kernel in zip(parts, kernels, strict=True)}

    def compiled(part: Part, kernel: Kernel) -> Compiled:
        region, wholes = part.region, part.wholes
        inputs, outputs = ([wholes.get(name, name) for name in side] for side in (region.inputs, region.outputs))
        layouts = {wholes.get(name, name): order for name, order in part.layouts.items()}
        return Compiled(part.pick.proposal.backend, kernel, inputs, outputs, layouts)

    def convert(tensor: str, source: Order | None, target: Order | None) -> tuple[str, Kernel]:
        proposal = subject.conversion(tensor, source, target)
        pick = next(pick for pick in finalist.conversions if pick.proposal.key == proposal.key)
        conversions.append(pick.model_copy(update={"proposal": proposal}))
        kernel = _kernel(subject, Part(conversions[-1], *subject.region(proposal), {}))
        keys[id(kernel)] = proposal.key
        return proposal.backend, kernel

    if finalist.baseline:
        route = single_step(subject.graph, finalist.baseline, kernels[0], {})
    else:
        orders = subject.boundary.by_name(finalist.orders)
        route = assemble(subject.graph, map(compiled, parts, kernels), convert, orders)
        route = replace(route, side_by_side=finalist.side_by_side)
    return Built(route, [keys[id(step.kernel)] for step in route.steps], conversions)


def _constants(subject: Subject, route: Route) -> dict[str, Array]:
    names = [*(name for step in route.steps for name in step.kernel.constants), *route.fixed.values()]
    return {name: subject.constants[name] for name in names}


def _team_library(subject: Subject, route: Route) -> bytes:
    native = subject.target.device.kind == "cpu" and not all(is_runtime(step.backend) for step in route.steps)
    return build_team_library() if native and "c" in subject.versions else b""


def plan_data(subject: Subject, finalist: Finalist, route: Route) -> PlanData:
    graph, source, runtime = subject.graph, subject.source.graph, get_backend(FALLBACK)
    assert isinstance(runtime, Runtime)
    schedule = {"optimize": subject.answers.optimised_fallback_is_right}
    fallback = single_step(source, FALLBACK, runtime.compile_model(source, graph, schedule, subject.target), {})
    model, external = to_model(source)
    decisions = [
        Decision(p.backend, p.rule_name, [graph.nodes[index].name for index in p.nodes], named_layouts(graph, p))
        for p in (pick.proposal for pick in finalist.partitions)
        if p.nodes
    ]
    stored = {name: subject.constants[name] for name in [*external, *subject.source.defaults]}
    return PlanData(
        target=subject.target,
        inputs={name: source.types[name] for name in source.inputs},
        outputs=graph.outputs,
        optional=list(subject.source.defaults),
        constants=stored | _constants(subject, route) | _constants(subject, fallback),
        tuned=route,
        fallback=fallback,
        model=model.SerializeToString(),
        module=module_of(subject.job.files.model),
        decisions=decisions,
        team_library=_team_library(subject, route),
        orders=subject.boundary.resolved(finalist.orders),
    )


def with_other_size(plan: PlanData, subject: Subject, route: Route) -> PlanData:
    """Weights are shared. A constant that import folded from this size's shapes is kept under a name of its own."""
    constants, aliases = dict(plan.constants), {}
    for name, value in _constants(subject, route).items():
        if name in constants and not _equal(constants[name], value):
            aliases[name] = f"{name}\0{len(plan.other_sizes)}"
        constants.setdefault(aliases.get(name, name), value)
    return replace(
        plan,
        constants=constants,
        other_sizes=[*plan.other_sizes, replace(route, aliases=aliases)],
        team_library=plan.team_library or _team_library(subject, route),
    )


def _equal(first: Array, second: Array) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    same = np.array_equal(*((first, second) if first.dtype == object else (as_bytes(first), as_bytes(second))))
    release_pages()
    return same
