"""The functions that a sharded job's tasks run in the child process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from intarsia.frontend.annotations import read_constraints
from intarsia.jobs import Measurement
from intarsia.layout.mesh import Mesh
from intarsia.sharding import finishing
from intarsia.sharding.local_model import LocalModel, Placed
from intarsia.sharding.records import Outline, Placing, Probe, Timings
from intarsia.sharding.staging import Staging
from intarsia.sharding.whole import forget, whole_of
from intarsia.tuning.contract import Finish, JobFiles
from intarsia.tuning.records import Costs, Job, Proposal


def find_mesh(job: Job) -> Mesh | None:
    """The job's, or else the one that the model's annotations name."""
    return read_constraints(
        job.files.model, Mesh.parse(job.options.mesh) if job.options.mesh is not None else None
    ).mesh


def outline(job: Job, survey_key: str) -> Outline:
    return whole_of(job).outline(survey_key)


def write_probes(
    job: Job, probes: Sequence[Probe], everything: Sequence[Probe], files: JobFiles
) -> tuple[list[Proposal], list[str]]:
    """A model of the nodes at their shard shapes, side by side. Gives what to measure there, and its tensors."""
    whole = whole_of(job)
    graph, model, proposals = whole.subject.graph, LocalModel(whole.subject.graph, whole.mesh), []

    def operand(suffix: str, placed: Placed) -> str:
        name = f"{placed[0]}{suffix}.{len(model.inputs) + len(model.weights)}"
        return model.weight(placed, name) if placed[0] in graph.constants else model.input(name, placed)

    for position, (index, number) in enumerate(probes):
        node, strategy, suffix = graph.nodes[index], whole.problem.strategies[index][number], f" {position}"
        model.add(node, strategy, partial(operand, suffix), suffix)
        model.outputs += [name + suffix for name in graph.boundary([index])[1]]
        trial, plain = whole.trials[strategy], (None,) * len(strategy.local.inputs + strategy.local.outputs)
        proposals.append(
            Proposal(
                kind="partition",
                backend=trial.backend,
                rule_name=f"{trial.backend}.{node.op}",
                nodes=(position,),
                layouts=plain,
                key=trial.key,
            )
        )
    whole.save(model, files, [name for index, _ in everything for name in graph.nodes[index].reads])
    return proposals, [*model.inputs, *model.outputs]


def measure_collectives(job: Job, keys: Sequence[str]) -> list[Measurement]:
    return whole_of(job).links.measure(keys)


def choose_placements(job: Job, costs: Costs) -> Placing:
    return whole_of(job).place(costs)


def write_rank_model(job: Job, placing: Placing, files: JobFiles) -> dict[str, str]:
    """Gives the layout modes of its inputs and outputs."""
    whole = whole_of(job)
    staging = Staging(whole.problem, whole.choice(placing))
    whole.save(staging.model, files)
    modes = {**{name: str(mode) for name, mode in whole.annotations.modes.items()}, **job.options.layouts}
    # The first stage that reads an input chooses its order for all.
    return {
        local: mode
        for name, mode in modes.items()
        for local in staging.local_names(name)[: 1 if mode == "auto" else None]
    }


def finish_sharded_plan(
    job: Job, placing: Placing, rank: Finish, costs: Costs, timings: Timings | None
) -> tuple[Finish, Timings]:
    try:
        return finishing.finish(whole_of(job), placing, rank, costs, timings)
    finally:
        forget()
