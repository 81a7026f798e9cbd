"""Tells a busy machine from a quiet one, by timing a kernel whose work never changes."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable

_SLOWDOWN = 1.3  # times the fastest that the kernel has ever run
_INTERVAL_SECONDS = 0.02
_LEAST_SAMPLES = 3


class NoiseMeter:
    def __init__(self, reference: Callable[[], float]) -> None:
        self._reference = reference
        self._fastest = math.inf
        self._samples: list[tuple[float, float]] = []  # when, and how long

    def listen(self) -> None:
        """Call between timings. It takes a sample only now and then."""
        if not self._samples or time.time() - self._samples[-1][0] > _INTERVAL_SECONDS:
            self._sample()

    def disturbed(self, since: float) -> bool:
        self._samples = [sample for sample in self._samples if sample[0] >= since]
        while len(self._samples) < _LEAST_SAMPLES:
            self._sample()
        return statistics.median(taken for _, taken in self._samples) > _SLOWDOWN * self._fastest

    def _sample(self) -> None:
        taken = self._reference()
        self._fastest = min(self._fastest, taken)
        self._samples.append((time.time(), taken))
