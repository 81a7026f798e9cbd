"""Plans on a simulated card, whose graphs run each node as late as they may: lanes, DLPack and retaken timings."""

import itertools
import random
from dataclasses import replace

import cupy
import numpy as np
import pytest

from intarsia.errors import BadInputError
from intarsia.graph.ir import ValueType
from intarsia.measure.retakes import undisturbed
from intarsia.measure.timing import Timing
from intarsia.runtime.dlpack import adopted
from intarsia.runtime.executor import Executor
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.program import DeviceProgram, Step
from intarsia.runtime.streams import assign_streams
from tests.cuda.simulated import card

WORD = ValueType(np.dtype(np.uint64), (1,))


def mixed(number, operands, position):
    return hash((number, position, *operands)) % 2**63


class Mixer:
    """Mixes its operands through its workspace in two launches, between which other lanes may run."""

    def __init__(self, number, adjacent):
        self._number, self._adjacent = number, adjacent

    def bind(self, inputs, outputs, workspace, status):
        assert not self._adjacent or all(b - a == 256 for a, b in itertools.pairwise(outputs))
        scratch = card.strided(workspace, np.uint64, [len(inputs)], [1])

        def gather():
            scratch[:] = [card.strided(pointer, np.uint64, (), ()) for pointer in inputs]

        def mix():
            for position, pointer in enumerate(outputs):
                card.strided(pointer, np.uint64, (), ())[...] = mixed(self._number, scratch.tolist(), position)

        return [lambda engine, work=work: engine.stream.enqueue(work) for work in (gather, mix)]


class HostMixer:
    def __init__(self, number, results):
        self._number, self._results = number, results

    def run(self, inputs):
        operands = [int(value[0]) for value in inputs]
        return [np.array([mixed(self._number, operands, place)], np.uint64) for place in range(self._results)]


def random_route(seed):
    generator, steps, loaded, count = random.Random(seed), [], [], 1
    for number in range(24):
        inputs = tuple(generator.choices(range(max(count - 9, 0), count), k=generator.choice([1, 1, 2, 3])))
        outputs = tuple(range(count, count := count + generator.choice([1, 1, 1, 3])))
        on_host = generator.random() < 0.04
        adjacent = not on_host and generator.random() < 0.5
        steps.append(Step("test", Kernel(workspace_bytes=24, adjacent_outputs=adjacent), inputs, outputs))
        loaded.append(HostMixer(number, len(outputs)) if on_host else Mixer(number, adjacent))
    unread = set(range(count)).difference(*(step.inputs for step in steps))
    return DeviceProgram((WORD,) * count, (0,), tuple(sorted(unread)), tuple(steps), {}), loaded


@pytest.mark.parametrize("side_by_side", [False, True])
def test_no_order_that_a_graph_allows_spoils_the_arena(engine, side_by_side):
    for seed in range(40):
        route, loaded = random_route(seed)
        executor = Executor(replace(route, side_by_side=side_by_side), loaded, {}, engine)
        for start in range(3):
            values = [start]
            for number, step in enumerate(route.steps):
                operands = [values[value] for value in step.inputs]
                values += [mixed(number, operands, position) for position in range(len(step.outputs))]
            given = np.array([start], np.uint64)
            results = executor.run([engine.clone(given, on_device=True) if start == 1 else given])
            results = map(card.fetched, results) if start == 1 else results
            assert [int(result[0]) for result in results] == [values[value] for value in route.outputs], seed


def test_each_branch_gets_a_lane_and_a_chain_gets_one():
    def lanes(*inputs):
        return assign_streams([Step("test", Kernel(), read, (number + 1,)) for number, read in enumerate(inputs)])

    chain = lanes((0,), (1,), (2, 1), (3, 0))
    assert not chain.branched and chain.horizons == [0, 1, 2, 3]
    block = lanes((0,), (1,), (1,), (3,), (1,), (2, 4, 5), (6,))
    assert [slot.lane for slot in block.slots] == [0, 0, 1, 1, 2, 2, 2]
    assert [slot.after for slot in block.slots] == [(), (), (0,), (), (0,), (1, 3), ()]
    assert block.horizons == [0, 4, 4, 4, 4, 5, 6]


class Foreign:
    """Another library's array, which is still being written on that library's stream."""

    def __init__(self, value):
        self._array, self._stream = cupy.empty(WORD.dims, WORD.element), cupy.cuda.Stream()
        self._stream.enqueue(lambda: card.contents(self._array).fill(value))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        card.state.streams[stream].wait_event(self._stream.record())
        return self._array


def test_an_array_of_another_library_is_read_after_its_makers_work(engine):
    route = DeviceProgram((WORD, WORD), (0,), (1,), (Step("test", Kernel(workspace_bytes=8), (0,), (1,)),), {})
    executor = Executor(route, [Mixer(0, adjacent=False)], {}, engine)
    results = [executor.run([adopted("x", Foreign(value), "cuda")])[0] for value in range(3)]
    assert [card.fetched(result)[0] for result in results] == [mixed(0, [value], 0) for value in range(3)]


def test_an_array_that_cannot_be_shared_is_bad_input(simulated):
    class Tracked(Foreign):
        def __dlpack__(self, *, stream):
            raise BufferError("use tensor.detach()")

    with pytest.raises(BadInputError, match=r"input 'x' cannot be shared .*detach"):
        adopted("x", Tracked(0), "cuda")
    with pytest.raises(BadInputError, match="copy it to the host"):
        adopted("x", Foreign(0), "cpu")


@pytest.mark.parametrize(
    ("disturbances", "expected"),
    [
        ([False], [Timing(5, 0, 1), Timing(9, 0, 1)]),
        ([True, False], [Timing(6, 0, 1), Timing(7, 0, 1)]),
        ([True] * 3, [Timing(5, 0, 1, disturbed=True), Timing(7, 0, 1, disturbed=True)]),
    ],
)
def test_disturbed_timings_are_taken_again(engine, monkeypatch, disturbances, expected):
    answers, takes = iter(disturbances), iter([(5, 9), (6, 7), (8, 8)])
    monkeypatch.delenv("INTARSIA_RETAKES")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(engine, "disturbed", lambda since: next(answers))
    assert undisturbed(engine, lambda: [Timing(median, 0, 1) for median in next(takes)]) == expected
