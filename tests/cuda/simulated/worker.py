"""A job's context whose child process has the simulated card. Its clock stands still, so every kernel costs alike."""

from dataclasses import replace
from functools import cache

import pytest

from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.isolation.child import Child
from intarsia.runtime.cuda.cublas.library import MatmulDescriptors
from intarsia.runtime.cuda.cublas.step import CublasStep
from intarsia.tasks.contract import Finish
from intarsia.tasks.steps import run_task
from intarsia.tuning.cost_store import MemoryStore
from intarsia.tuning.kernel_bench import KernelBench
from tests.cuda.simulated import card, cublas, cudnn
from tests.support.jobs import job_files

_ILLEGAL = "ba" * 64


class SimulatedWorker:
    def __init__(self, model, scratch, options):
        self.files, self.options, self.device = job_files(model, scratch), options, REFERENCE_GPU
        self.memory, self._child = MemoryStore(), Child(memory_limit=4 << 30)
        self.state, self.new_verdict = {}, None
        self.measuring_seconds = self.working_seconds = 0.0

    def __getattr__(self, name):
        return getattr(self.memory, name)

    def report(self, progress):
        pass

    def run_job(self):
        outcome = run_task("prepare", {}, self)
        while not isinstance(outcome, Finish):
            self.state = outcome.state
            for batch in outcome.batches:
                run_task("measure", batch, self)
            outcome = run_task(outcome.then, {}, self)
        return outcome

    def call(self, function, *arguments, timeout):
        return self._child.call(_call_on_the_card, function, *arguments, timeout=timeout)

    def close(self):
        self._child.close()


def _call_on_the_card(function, *arguments):
    _install()
    return function(*arguments)


@cache
def _install():
    patch = pytest.MonkeyPatch()
    for part in (card, cublas, cudnn):
        part.install(patch)
    _offer_faulty_algorithms(patch)
    whole_space = KernelBench.schedule_space

    def shortened(bench, item):
        space = whole_space(bench, item)
        return replace(space, schedules=space.schedules[: 3 if item.backend == "cublas" else 1])

    # The emulator is slow to build and to run.
    patch.setattr(KernelBench, "schedule_space", shortened)
    patch.setattr("intarsia.runtime.cuda.engine._SAMPLE_US", 0)
    patch.setattr("intarsia.measure.timing._LEAST_TURN_SECONDS", 0)
    for name in ("_MOST_ROUNDS", "_RACE_ROUNDS", "_TURN_RUNS"):
        patch.setattr(f"intarsia.measure.timing.{name}", 1)


def _offer_faulty_algorithms(patch):
    """For a product of two computed matrices, one algorithm strays and one needs more memory than the card has."""
    offer, bind = MatmulDescriptors.algorithms, CublasStep.bind

    def algorithms(matmul, *question):
        sound = offer(matmul, *question)[0]
        faults = [{"algorithm": _ILLEGAL}, {"workspace_bytes": 2 * card.MEMORY_BYTES}] * (matmul._product.batch > 1)
        return [*(sound.model_copy(update=fault) for fault in faults), sound]

    def stray(engine):
        engine.stream.enqueue(lambda: setattr(card.state, "spoilt", True))

    patch.setattr(MatmulDescriptors, "algorithms", algorithms)
    patch.setattr(
        CublasStep, "bind", lambda step, *a: [stray] if step._algorithm.algorithm == _ILLEGAL else bind(step, *a)
    )
