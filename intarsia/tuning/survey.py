"""Imports a model and runs its reference, before anything is measured."""

from __future__ import annotations

import os

from intarsia.backends.registry import FALLBACK, backend_statuses, get_backend
from intarsia.errors import BadInputError
from intarsia.graph.ir import loops_of
from intarsia.graph.structure import digest
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Outcome
from intarsia.kernels.version import generator_digest
from intarsia.runtime.cuda.onnxruntime import has_cuda_provider
from intarsia.tuning.planner import PLANNER_VERSION
from intarsia.tuning.records import Summary
from intarsia.tuning.workload import Workload, WorkloadHost


def survey(workload: WorkloadHost) -> Summary:
    loops = workload.open(Surveyor).loops()
    if not loops:
        return workload.open(Surveyor).summarise()
    seconds = float(os.environ.get("INTARSIA_LOOP_TIMEOUT", 20))
    try:
        return workload.open(Surveyor, seconds).summarise()
    except ChildFailedError as error:
        # A loop that collects results runs out of memory first.
        cause = f"did not end within {seconds:g} s" if error.outcome == Outcome.HUNG else f"failed ({error})"
        raise BadInputError(
            f"the model {cause} on the sample inputs; the Loop in node {', '.join(map(repr, loops))} may never "
            "end. Give it a trip count, pass --inputs on which it ends, or raise INTARSIA_LOOP_TIMEOUT"
        ) from error


class Surveyor:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def has_mesh(self) -> bool:
        """The job's, or one that the model's annotations name."""
        return self._workload.model.annotations.mesh is not None

    def loops(self) -> list[str]:
        return loops_of(self._workload.graph)

    def summarise(self) -> Summary:
        work = self._workload
        used = sorted({*work.competitors, FALLBACK, work.generator} & work.versions.keys())
        versions = {name: work.versions[name] for name in used}
        return Summary(
            target=work.target,
            dims=work.model.dims,
            band=work.band,
            nodes=len(work.graph.nodes),
            tolerance=work.reference.tolerance,
            verdict_key=self._verdict_key(versions),
            backend_versions=versions,
            notes=self._notes(),
        )

    def _verdict_key(self, versions: dict[str, str]) -> str:
        """All that decides which plans are raced, and how fast they run."""
        work, target = self._workload, self._workload.target
        rules = {name: get_backend(name).rule() for name in work.competitors}
        choices = [
            rules,
            [spec.to_data() for spec in work.specs],
            work.constraints.describe(),
            work.boundary.describe(),
            generator_digest(),
            *([[work.packings.get(name, "") for name in work.graph.constants]] if work.packings else []),
        ]
        device = [target.device.fingerprint, target.threads, target.precision]
        return digest([PLANNER_VERSION, work.structure, choices, versions, work.options.tolerance, device])

    def _notes(self) -> list[str]:
        work, device = self._workload, self._workload.target.device
        notes = list(work.reference.notes)
        generator = next(status for status in backend_statuses(device) if status.name == work.generator)
        if generator.unavailable:
            notes.append(f"No kernels were generated: {generator.unavailable}.")
        if device.kind == "cuda" and not has_cuda_provider():
            notes.append("No GPU runtime was raced: ONNX Runtime ran on the host's CPU, for want of onnxruntime-gpu.")
        return notes + [
            f"The spec {spec.name!r} is for {spec.device}, and was not used." for spec in work.ignored_specs
        ]
