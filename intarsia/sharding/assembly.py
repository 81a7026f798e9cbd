"""Makes a sharded plan from the plan of one rank's model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from intarsia.backends.protocol import Runtime
from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.program import DeviceProgram, Step
from intarsia.sharding.staging import StagedModel
from intarsia.tuning.assembly import single_step
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.records import Partition, Partitioning
from intarsia.tuning.workload import Workload


def whole_in(workload: Workload, runtime: str, schedule: dict[str, Any] | None = None) -> Partitioning:
    return Partitioning((Partition(workload.baseline(runtime), schedule),))


def cut_into_stages(staging: StagedModel, rank: Manifest) -> list[DeviceProgram] | None:
    """None if a step spans stages, as one that runs the whole model in a runtime does."""
    program = rank.variants[0].program
    assert isinstance(program, DeviceProgram)
    values = dict(zip([*rank.inputs, *rank.outputs], program.inputs + program.outputs, strict=True))
    stage_of = {values[name]: number for number, names in enumerate(staging.stage_outputs) for name in names}
    steps: list[list[Step]] = [[] for _ in staging.stage_outputs]
    for step in reversed(program.steps):
        number, *others = {stage_of[value] for value in step.outputs if value in stage_of}
        if others:
            return None
        stage_of |= dict.fromkeys(step.inputs, number)
        steps[number].insert(0, step)
    return [
        _renumbered(program, [values[name] for name in inputs], [values[name] for name in outputs], own)
        for inputs, outputs, own in zip(staging.stage_inputs, staging.stage_outputs, steps, strict=True)
    ]


def _renumbered(
    program: DeviceProgram, inputs: Sequence[int], outputs: Sequence[int], steps: Sequence[Step]
) -> DeviceProgram:
    used = dict.fromkeys([*inputs, *(value for step in steps for value in step.inputs + step.outputs)])
    numbers = {value: number for number, value in enumerate(used)}

    def new(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(numbers[value] for value in values)

    return replace(
        program,
        values=tuple(program.values[value] for value in used),
        inputs=new(inputs),
        outputs=new(outputs),
        steps=tuple(replace(step, inputs=new(step.inputs), outputs=new(step.outputs)) for step in steps),
        orders={numbers[value]: order for value, order in program.orders.items() if value in numbers},
    )


def stages_in(workload: Workload, staging: StagedModel, name: str, schedule: Mapping[str, Any]) -> list[DeviceProgram]:
    """Each stage as one step of a runtime."""
    graph, runtime, stages = staging.model.graph(), get_backend(name), []
    assert isinstance(runtime, Runtime)
    for nodes, inputs, outputs in zip(staging.stage_nodes, staging.stage_inputs, staging.stage_outputs, strict=True):
        region = replace(graph.extract(nodes), inputs=tuple(inputs), outputs=tuple(outputs))
        stages.append(single_step(region, name, runtime.compile_model(region, region, schedule, workload.target), {}))
    return stages


def sharded_plan(workload: Workload, staging: StagedModel, rank: Manifest, stages: Sequence[DeviceProgram]) -> Manifest:
    """Each weight is stored once, whole."""
    unsharded = whole_in(workload, FALLBACK, {"optimize": workload.reference.optimised_fallback_is_right})
    builder = workload.open(PlanBuilder)
    plan = builder.manifest(unsharded, builder.build(unsharded).program)
    program, constants = staging.program, workload.graph.constants
    read = (name for stage in stages for step in stage.steps for name in step.kernel.constants)
    local = {**staging.model.parameters, **rank.constants, **constants}
    wholes = [
        *(value.tensor for value in program.weights.values()),
        *(program.values[n].tensor for n in program.stored),
    ]
    # Stages are unconnected in the rank's model, so its own order need not be one in which the whole can run.
    nodes = staging.model.nodes
    stage_of = {nodes[index].name: number for number, members in enumerate(staging.stage_nodes) for index in members}
    ordered = sorted(rank.variants[0].partitions, key=lambda part: max(stage_of.get(name, 0) for name in part.nodes))
    partitions = tuple(replace(part, layouts=staging.renamed(part.layouts)) for part in ordered)
    return replace(
        plan,
        constants={
            **plan.constants,
            **{name: local[name] for name in read if name not in program.weights},
            **{name: constants[name] for name in wholes},
        },
        variants=(replace(plan.variants[0], program=replace(program, stages=tuple(stages)), partitions=partitions),),
        team_library=rank.team_library,
        orders={**plan.orders, **{staging.origin(name): order for name, order in rank.orders.items()}},
    )
