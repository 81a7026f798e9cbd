"""Tells a busy machine from a quiet one.

Other processes show in the time that the cores spent on them. Other guests of a shared host show only in the gauges.
One that takes a whole core is worth waiting for. One that shares a core may stay for hours, so timings only note it.
"""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from intarsia.measure.gauges import Reading

_SLOWDOWN = 1.3  # times the fastest that the chain has ever run
_INTERVAL_SECONDS = 0.02
_LEAST_SAMPLES = 3
_MOST_TAKEN_CORES = 0.3  # of those that the timed work needs
_LEAST_ACCOUNTED_SECONDS = 0.2  # the kernel counts in hundredths


def _others_seconds() -> float:
    """The time that this process's cores have given to anything else."""
    cores = psutil.cpu_times(percpu=True)
    usable = [cores[index] for index in os.sched_getaffinity(0) if index < len(cores)]
    return float(sum(c.user + c.nice + c.system + c.irq + c.softirq + c.steal for c in usable)) - time.process_time()


class _Sample(NamedTuple):
    when: float
    others_seconds: float
    reading: Reading


class NoiseMeter:
    def __init__(self, threads: int, read_gauges: Callable[[], Reading] | None) -> None:
        self._read_gauges = read_gauges or (lambda: Reading(0, 0))
        self._spare_cores = max(len(os.sched_getaffinity(0)) - threads, 0)
        self._fastest = math.inf
        self._samples: list[_Sample] = []

    def listen(self) -> None:
        """Call between timings. It takes a sample only now and then."""
        if not self._samples or time.time() - self._samples[-1].when > _INTERVAL_SECONDS:
            self._sample()

    def disturbed(self, since: float) -> bool:
        first, *_, last = samples = self._samples_since(since)
        seconds = last.when - first.when
        crowded = last.others_seconds - first.others_seconds > (self._spare_cores + _MOST_TAKEN_CORES) * seconds
        slowed = statistics.median(each.reading.chain_us for each in samples) > _SLOWDOWN * self._fastest
        return slowed or (crowded and seconds >= _LEAST_ACCOUNTED_SECONDS)

    def gauge_us(self, since: float) -> float:
        """The time of a fixed number of multiplications since that `time.time()`, or 0 without gauges."""
        return statistics.median(each.reading.multiply_us for each in self._samples_since(since))

    def _samples_since(self, since: float) -> list[_Sample]:
        self._samples = [sample for sample in self._samples if sample.when >= since]
        while len(self._samples) < _LEAST_SAMPLES:
            self._sample()
        return self._samples

    def _sample(self) -> None:
        reading = self._read_gauges()
        self._fastest = min(self._fastest, reading.chain_us)
        self._samples.append(_Sample(time.time(), _others_seconds(), reading))
