"""Tells a busy machine from a quiet one.

Other processes show in the time that the cores spent on them. Other guests of a shared host show only in the time of a
kernel whose work never changes.
"""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable

import psutil

_SLOWDOWN = 1.3  # times the fastest that the kernel has ever run
_INTERVAL_SECONDS = 0.02
_LEAST_SAMPLES = 3
_MOST_TAKEN_CORES = 0.3  # of those that the timed work needs
_LEAST_ACCOUNTED_SECONDS = 0.2  # the kernel counts in hundredths


def _others_seconds() -> float:
    """The time that this process's cores have given to anything else."""
    cores = psutil.cpu_times(percpu=True)
    usable = [cores[index] for index in os.sched_getaffinity(0) if index < len(cores)]
    return float(sum(c.user + c.nice + c.system + c.irq + c.softirq + c.steal for c in usable)) - time.process_time()


class NoiseMeter:
    def __init__(self, threads: int, reference: Callable[[], float] | None) -> None:
        self._reference = reference
        self._spare_cores = max(len(os.sched_getaffinity(0)) - threads, 0)
        self._fastest = math.inf
        self._samples: list[tuple[float, float, float]] = []  # when, the others' time so far, and the kernel's

    def listen(self) -> None:
        """Call between timings. It takes a sample only now and then."""
        if not self._samples or time.time() - self._samples[-1][0] > _INTERVAL_SECONDS:
            self._sample()

    def disturbed(self, since: float) -> bool:
        self._samples = [sample for sample in self._samples if sample[0] >= since]
        while len(self._samples) < _LEAST_SAMPLES:
            self._sample()
        (began, before, _), (ended, after, _) = self._samples[0], self._samples[-1]
        crowded = (after - before) > (self._spare_cores + _MOST_TAKEN_CORES) * (ended - began)
        slowed = statistics.median(taken for *_, taken in self._samples) > _SLOWDOWN * self._fastest
        return slowed or (crowded and ended - began >= _LEAST_ACCOUNTED_SECONDS)

    def _sample(self) -> None:
        taken = self._reference() if self._reference else 0
        self._fastest = min(self._fastest, taken)
        self._samples.append((time.time(), _others_seconds(), taken))
