"""A sharded job's tasks: measure ops at their shard shapes and the collectives, choose the placements, run an ordinary
job on one rank's model, and make a plan for all ranks from its result.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from intarsia.errors import BadInputError
from intarsia.graph.structure import digest
from intarsia.jobs import JobOptions
from intarsia.layout.mesh import Mesh
from intarsia.sharding import calls
from intarsia.sharding.records import Outline, Placing, ShardedVerdict
from intarsia.sharding.view import View, local_files
from intarsia.tuning.contract import Advance, Finish, JobContext, Json, TaskKind
from intarsia.tuning.measuring import Batch, measure_batch
from intarsia.tuning.records import Survey
from intarsia.tuning.stage import Stage

RunTask = Callable[[TaskKind, Json, JobContext], Advance | Finish | None]
_KEY = "sharding"  # of the job's state
_BATCH_SIZE = 16
_SHARDING_OPTIONS: dict[str, Any] = {"mesh": None, "placements": {}, "memory_limit": None, "links": {}}


class _State(BaseModel):
    mesh: str
    survey: Survey
    outline: Outline
    missing: list[str] = []  # the keys that were to be measured
    placing: Placing | None = None
    layouts: dict[str, str] = {}  # of the rank's model
    rank: dict[str, Any] = {}  # the state of the job on that model


def run_task(kind: TaskKind, payload: Json, context: JobContext, unsharded: RunTask) -> Advance | Finish | None:
    """A job with no mesh is left to `unsharded`."""
    if _KEY in context.state:
        return _ShardedJob(context, _State.model_validate(context.state[_KEY]), unsharded).run(kind, payload)
    options = context.options
    mesh = None if context.state else Stage(context).call(calls.find_mesh)
    if mesh is None:
        if options.placements or options.links or options.memory_limit:
            raise BadInputError("--place, --link and --memory-limit describe a mesh; add one, as in --mesh x=2")
        return unsharded(kind, payload, context)
    if len(options.variants) > 1:
        raise BadInputError("a sharded plan is tuned for one size; give each --dim one, and tune a plan for each")
    whole = _whole_stage(context, mesh)
    whole.say("prepare", f"importing the model, and finding its strategies on the mesh {mesh}")
    survey = whole.survey()
    state = _State(mesh=str(mesh), survey=survey, outline=whole.call(calls.outline, survey.verdict_key))
    return _ShardedJob(context, state, unsharded).begin()


def _whole_stage(context: JobContext, mesh: Mesh) -> Stage:
    """On a CPU the ranks share out the cores."""
    device = context.device
    threads = context.options.threads or (max(device.cores // mesh.size, 1) if device.kind == "cpu" else None)
    options = context.options.model_copy(update={"mesh": str(mesh), "threads": threads})
    return Stage(View(context, "whole", options, context.files).context)


class _ShardedJob:
    def __init__(self, context: JobContext, state: _State, unsharded: RunTask) -> None:
        self._context, self._state, self._unsharded = context, state, unsharded
        self._whole = _whole_stage(context, Mesh.parse(state.mesh))
        self._whole.state.survey = state.survey
        self._keys = [*state.outline.probes, *state.outline.collective_keys]
        stored = context.verdict(state.outline.verdict_key)
        self._earlier = ShardedVerdict.model_validate(stored) if stored else None

    def begin(self) -> Advance | Finish | None:
        state, known = self._state, self._whole.known(self._keys)
        state.missing = [key for key in self._keys if key not in known]
        if self._earlier or not state.missing:
            return self._place()
        ops = [key for key in state.outline.probes if key not in known]
        batches: list[Json] = [{"collectives": True}] * (len(ops) < len(state.missing))
        batches += [{"ops": ops[start : start + _BATCH_SIZE]} for start in range(0, len(ops), _BATCH_SIZE)]
        return Advance({_KEY: state.model_dump(mode="json")}, "search", batches)

    def run(self, kind: TaskKind, payload: Json) -> Advance | Finish | None:
        if self._state.placing:
            return self._run_rank(kind, payload)
        if kind != "measure":
            return self._place()
        if self._whole.over_budget():
            return None
        if "ops" in payload:
            self._measure_ops(payload["ops"])
        else:
            self._measure_collectives()
        return None

    def _local_options(self, **changes: object) -> JobOptions:
        """The local models have fixed shapes, and are in the job's precision already."""
        return self._whole.job.options.model_copy(update={**_SHARDING_OPTIONS, "dims": {}, **changes})

    def _measure_ops(self, keys: list[str]) -> None:
        state, name = self._state, f"ops-{digest(keys)[:16]}"
        files, probes = local_files(self._context, name), state.outline.probes
        everything = [probes[key] for key in state.missing if key in probes]
        proposals, tensors = self._whole.call(calls.write_probes, [probes[key] for key in keys], everything, files)
        options = self._local_options(layouts={}, pins={}, excludes={}, specs=[], tolerance=state.survey.tolerance)
        stage = Stage(View(self._context, name, options, files).context)
        stage.state.survey, stage.state.wave_keys, stage.state.tensors = state.survey, state.missing, tensors
        measure_batch(stage, Batch(proposals=proposals))
        shutil.rmtree(files.scratch)

    def _measure_collectives(self) -> None:
        self._whole.say("measure", "measuring collectives")
        keys = self._state.outline.collective_keys
        known = self._whole.known(keys)
        self._context.record(self._whole.call(calls.measure_collectives, [key for key in keys if key not in known]))

    def _place(self) -> Advance | Finish | None:
        self._whole.say("search", "searching for the cheapest placements")
        earlier, costs = self._earlier, self._whole.known(self._keys)
        self._state.placing = earlier.placing if earlier else self._whole.call(calls.choose_placements, costs)
        return self._run_rank("prepare", {})

    def _run_rank(self, kind: TaskKind, payload: Json) -> Advance | Finish | None:
        state, earlier = self._state, self._earlier
        files = local_files(self._context, f"rank-{digest(state.placing and state.placing.model_dump())[:16]}")
        if kind == "prepare" or not files.model.exists():
            state.layouts = self._whole.call(calls.write_rank_model, state.placing, files)
        options = self._local_options(layouts=state.layouts, tolerance=state.survey.tolerance)
        verdicts = earlier.verdicts if earlier else {}
        view = View(self._context, files.scratch.name, options, files, state.rank, verdicts, self._keys)
        outcome = self._unsharded(kind, payload, view.context)
        if isinstance(outcome, Advance):
            state.rank = dict(outcome.state)
            return replace(outcome, state={_KEY: state.model_dump(mode="json")})
        return self._finish(outcome, dict(verdicts)) if outcome else None

    def _finish(self, rank: Finish, verdicts: dict[str, Any]) -> Finish:
        state, survey, costs = self._state, self._state.survey, self._whole.known(self._keys)
        assert state.placing is not None
        self._whole.say("race", "checking the plan on all its ranks")
        known_timings = self._earlier.timings if self._earlier and not rank.result.raced else None
        finish, timings = self._whole.call(calls.finish_sharded_plan, state.placing, rank, costs, known_timings)
        result, measured = finish.result, len(self._context.measured_keys())
        cut_short = result.budget_exhausted or any(key not in costs for key in self._keys)
        changes = {
            "measured": measured,
            "cached": max(result.candidates - result.unmeasured - measured, 0),
            "dims": survey.dims,
            "budget_exhausted": cut_short,
            "notes": survey.notes + [note for note in result.notes if not note.endswith(tuple(survey.notes))],
        }
        stored = None
        if rank.verdict and not cut_short:
            verdict = ShardedVerdict(
                placing=state.placing, verdicts={**verdicts, rank.verdict[0]: dict(rank.verdict[1])}, timings=timings
            )
            stored = state.outline.verdict_key, verdict.model_dump(mode="json")
        return replace(finish, result=result.model_copy(update=changes), verdict=stored)
