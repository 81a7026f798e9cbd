"""Takes timing samples of rivals in turns, so that a slow moment of the machine falls on all of them."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_FIRST_ROUNDS = 3
_LEAST_ROUNDS = 7
_MOST_ROUNDS = 31
_SECONDS_EACH = 0.025
_CLEAR_LOSER = 1.3  # times the leader's best sample

_RACE_ROUNDS = 7
_TURN_RUNS = 30
_LEAST_TURN_SECONDS = 0.03  # so that a small model warms up, and other work on the machine shows
_TURN_SECONDS = 0.25  # shorter turns let one runtime's idle threads decide its rival's time
_RACE_SECONDS_EACH = 1.5
_STEADY = 0.05  # the interquartile range, as a share of the median


@dataclass(frozen=True)
class Timing:
    median_us: float
    spread_us: float  # the interquartile range
    samples: int
    disturbed: bool = False  # by other work on the device
    gauge_us: float = 0  # what a fixed number of multiplications took meanwhile; 0 if that is not known

    @staticmethod
    def of(samples: Sequence[float]) -> Timing:
        low, median, high = np.percentile(samples, [25, 50, 75])
        return Timing(float(median), float(high - low), len(samples))


def time_kernels(
    stopwatches: Sequence[Callable[[], float]], after_round: Callable[[], None] | None = None
) -> list[Timing]:
    samples: list[list[float]] = [[] for _ in stopwatches]
    running = list(range(len(stopwatches)))
    start = time.perf_counter()
    for finished in range(1, _MOST_ROUNDS + 1):
        for rival in running:
            samples[rival].append(stopwatches[rival]())
        if after_round:
            after_round()
        if finished == _FIRST_ROUNDS:
            best = min(map(min, samples))
            running = [rival for rival in running if min(samples[rival]) <= best * _CLEAR_LOSER]
        if finished >= _LEAST_ROUNDS and time.perf_counter() - start > _SECONDS_EACH * len(stopwatches):
            break
    return [Timing.of(taken) for taken in samples]


def race(
    runners: Sequence[Callable[[], object]],
    after_turn: Callable[[int], object] | None = None,
    spinning: bool = True,
    most_seconds: float = _RACE_SECONDS_EACH,
) -> list[Timing]:
    """Wall times of whole models, in shuffled turns. The first run of a turn refills the caches, and is not counted.

    Turns can be short unless some runner leaves idle threads `spinning`.
    """
    samples: list[list[float]] = [[] for _ in runners]
    shuffler, start = random.Random(0), time.perf_counter()
    for finished in range(1, _RACE_ROUNDS + 1):
        for number in shuffler.sample(range(len(runners)), len(runners)):
            runners[number]()
            samples[number] += _turn(runners[number], _TURN_SECONDS if spinning else _LEAST_TURN_SECONDS)
            if after_turn:
                after_turn(number)
        if finished >= _FIRST_ROUNDS and time.perf_counter() - start > most_seconds * len(runners):
            break
        if finished > _FIRST_ROUNDS and _settled(list(map(Timing.of, samples))):
            break
    return list(map(Timing.of, samples))


def _settled(timings: Sequence[Timing]) -> bool:
    """Whether every time is steady, and the leader so far ahead that more rounds could not change the winner."""
    first, *others = sorted(timings, key=lambda timing: timing.median_us)
    steady = all(timing.spread_us <= timing.median_us * _STEADY for timing in timings)
    return steady and all(other.median_us > first.median_us * (1 + 2 * _STEADY) for other in others)


def _turn(runner: Callable[[], object], seconds: float) -> list[float]:
    taken: list[float] = []
    began = time.perf_counter()
    while len(taken) < 2 or time.perf_counter() - began < (seconds if len(taken) < _TURN_RUNS else _LEAST_TURN_SECONDS):
        start = time.perf_counter()
        runner()
        taken.append((time.perf_counter() - start) * 1e6)
    return taken
