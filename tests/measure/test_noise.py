"""A busy machine is noticed, and what it spoiled is taken again."""

import itertools
import os
import subprocess
import sys
import time

import pytest

from intarsia.devices.cpu import cpu_device
from intarsia.measure.gauges import Reading
from intarsia.measure.noise import NoiseMeter
from intarsia.measure.retakes import undisturbed
from intarsia.measure.timing import Timing
from intarsia.tuning.cost_store import MemoryStore
from tests.support.graphs import model_of, saved
from tests.support.jobs import tune_locally


@pytest.fixture
def retaking(monkeypatch):
    monkeypatch.delenv("INTARSIA_RETAKES")
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def meter_of(chains_us):
    return NoiseMeter(1, (Reading(us, 1) for us in chains_us).__next__)


def test_a_take_during_which_the_chain_slowed_is_taken_again(retaking):
    meter, takes = meter_of([10, 10, 11, 20, 21, 10, 10, 30, 11]), iter([5, 9, 6])
    results = [undisturbed(meter, lambda: [Timing(next(takes), 0, 1)]) for _ in range(2)]
    assert results == [[Timing(5, 0, 1)], [Timing(6, 0, 1)]]


def test_a_machine_that_stays_busy_is_not_waited_for(retaking):
    meter, takes = meter_of(itertools.chain([10], itertools.repeat(20))), itertools.count(1)
    results = [undisturbed(meter, lambda: [Timing(next(takes), 0, 1)])[0] for _ in range(5)]
    assert [timing.median_us for timing in results] == [1, 4, 7, 10, 11]
    assert all(timing.disturbed for timing in results)


def test_a_shared_core_is_noted_and_not_waited_for():
    meter = NoiseMeter(1, (Reading(10, us) for us in (100, 90, 110, 200, 210, 190)).__next__)
    assert [(meter.gauge_us(start := time.time()), meter.disturbed(start)) for _ in range(2)] == [
        (100, False),
        (200, False),
    ]


def test_costs_are_stored_with_the_gauge(tmp_path):
    model, memory = saved(model_of("g (float[64] x) => (float[64] y) { y = Relu(x) }"), tmp_path), MemoryStore()
    tune_locally(model, tmp_path, memory, backends=["c"])
    assert min(row.features["gauge_us"] for rows in memory.rows.values() for row in rows) > 0


def test_the_user_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(NoiseMeter, "disturbed", lambda self, since: True)
    model = saved(model_of("g (float[64] x) => (float[64] y) { y = Relu(x) }"), tmp_path)
    notes = tune_locally(model, tmp_path, backends=["c"]).result.notes
    assert any("disturbed the race and the timing of 1 of the plan's 1 kernels" in note for note in notes)


@pytest.fixture
def busy_neighbour():
    """Another process computes on the one core that this one may use."""
    cpu_device()  # which is remembered, and must not be that of one core
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        yield
        neighbour.kill()
    os.sched_setaffinity(0, cores)


def test_a_race_that_another_process_disturbs_is_noted_and_stores_no_verdict(tmp_path, monkeypatch, busy_neighbour):
    monkeypatch.setenv("INTARSIA_RETAKES", "1")
    model, memory = saved(model_of("g (float[64] x) => (float[64] y) { y = Relu(x) }"), tmp_path), MemoryStore()

    def noted():
        notes = tune_locally(model, tmp_path, memory, backends=["onnxruntime"], threads=1).result.notes
        return any("disturbed the race" in note for note in notes)

    assert noted() and not memory.verdicts
    monkeypatch.setattr(NoiseMeter, "disturbed", lambda self, since: False)
    assert not noted() and memory.verdicts
