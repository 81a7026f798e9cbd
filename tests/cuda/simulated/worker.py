"""A job's context whose child process has the simulated card. Its clock stands still, so every kernel costs alike."""

from dataclasses import replace
from functools import cache

import pytest

from intarsia.backends.cuda.cublas.backend import CublasStep
from intarsia.backends.cuda.cublas.library import Matmul
from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.isolation.child import Child
from intarsia.tuning import trials
from tests.cuda.simulated import card, cublas, cudnn
from tests.support.jobs import LocalContext, Memory

_ILLEGAL = "bad"


class SimulatedWorker(LocalContext):
    def __init__(self, model, scratch, options):
        super().__init__(model, scratch, options, Memory())
        self.device, self._child = REFERENCE_GPU, Child(memory_limit=4 << 30)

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
    whole_space = trials.schedule_space

    def shortened(subject, proposal):
        space = whole_space(subject, proposal)
        return replace(space, schedules=space.schedules[: 3 if proposal.backend == "cublas" else 1])

    # The emulator is slow to build and to run.
    patch.setattr(trials, "schedule_space", shortened)
    patch.setattr("intarsia.runtime.cuda.engine._SAMPLE_US", 0)
    for name in ("_MOST_ROUNDS", "_RACE_ROUNDS", "_TURN_RUNS"):
        patch.setattr(f"intarsia.measure.timing.{name}", 1)


def _offer_faulty_algorithms(patch):
    """For a product of two computed matrices, one algorithm strays and one needs more memory than the card has."""
    offer, bind = Matmul.algorithms, CublasStep.bind

    def algorithms(matmul, handle, wanted):
        sound = offer(matmul, handle, wanted)[0]
        faults = [{"algorithm": _ILLEGAL}, {"workspace_bytes": 2 * card.MEMORY_BYTES}] * (matmul._product.batch > 1)
        return [*(sound.model_copy(update=fault) for fault in faults), sound]

    def stray(engine):
        engine.stream.enqueue(lambda: setattr(card.state, "spoilt", True))

    patch.setattr(Matmul, "algorithms", algorithms)
    patch.setattr(
        CublasStep, "bind", lambda step, *a: [stray] if step._algorithm.algorithm == _ILLEGAL else bind(step, *a)
    )
