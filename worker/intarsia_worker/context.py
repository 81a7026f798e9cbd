"""The worker's side of `intarsia.tuning.contract.JobContext`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from intarsia.jobs import Measurement, Progress
from intarsia.tuning.contract import JobFiles, Json
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.store import Store
from intarsia_store.tasks import Claim, LeaseLost
from intarsia_worker.bench import Bench

T = TypeVar("T")

_LEASE_CHECK_SECONDS = 0.5


class WorkerStopping(BaseException):
    """Like KeyboardInterrupt, this must pass through whatever a task catches."""


class TaskContext:
    def __init__(self, store: Store, bench: Bench, claim: Claim, files: JobFiles, stopping: Callable[[], bool]) -> None:
        self.job_id = claim.job_id
        self.graph_id = claim.graph_id
        self.options = claim.options
        self.device = bench.offer.device
        self.files = files
        self.state = claim.checkpoint
        self.measuring_seconds = claim.measuring_seconds
        self._store = store
        self._bench = bench
        self._claim = claim
        self._stopping = stopping
        self._started = self._lease_checked = time.monotonic()
        self._waited = 0.0

    @property
    def working_seconds(self) -> float:
        """The task's duration so far, less its waits for the timing lock: another job must not spend its budget."""
        return time.monotonic() - self._started - self._waited

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        asked = time.monotonic()
        with self._bench.lock.held(self._check_still_wanted):
            self._waited += time.monotonic() - asked
            return self._bench.child.call(function, *arguments, timeout=timeout, check=self._check_still_wanted)

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        return self._store.costs.for_graph(keys, self._claim.graph_id)

    def record(self, measurements: Sequence[Measurement]) -> None:
        # No lease is needed: a measurement is true even if its job has just been cancelled.
        self._store.costs.record(measurements, self.job_id, self._claim.graph_id)

    def measured_keys(self) -> set[str]:
        return self._store.costs.keys_recorded_by(self.job_id)

    def verdict(self, key: str) -> Json | None:
        return self._store.verdicts.get(key)

    def report(self, progress: Progress) -> None:
        # Raising here could lose a measurement that the task is about to record. Its next call will stop it.
        with suppress(LeaseLost):
            self._store.tasks.report(self._claim, progress)

    def _check_still_wanted(self) -> None:
        if self._stopping():
            raise WorkerStopping
        if time.monotonic() - self._lease_checked >= _LEASE_CHECK_SECONDS:
            with suppress(StoreUnavailableError):  # it may be back by the time there is something to store
                if not self._store.tasks.holds(self._claim):
                    raise LeaseLost
            self._lease_checked = time.monotonic()
