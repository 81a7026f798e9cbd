"""The worker's side of `intarsia.tasks.contract.JobContext`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from intarsia.api.costs import CostTarget
from intarsia.devices.device import Target
from intarsia.jobs import Measurement, Outcome, Progress
from intarsia.tasks.contract import KeyedVerdict
from intarsia.tuning.records import CostSample, JobFiles, Json
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.queue.tasks import Claim, LeaseLost
from intarsia_worker.interruptions import HandBack, WorkerFault
from intarsia_worker.resources import WorkerResources

T = TypeVar("T")

_LEASE_CHECK_SECONDS = 0.5
_DRAIN_SECONDS = 10


class TaskContext:
    def __init__(self, resources: WorkerResources, claim: Claim, files: JobFiles) -> None:
        self.job_id = claim.job_id
        self.graph_id = claim.graph_id
        self.options = claim.options
        self.device = resources.bench.offer.device
        self.files = files
        self.state = claim.checkpoint
        self.measuring_seconds = claim.measuring_seconds
        self.new_verdict: KeyedVerdict | None = None
        self._resources = resources
        self._store = resources.store
        self._retrying = resources.retrying
        self._claim = claim
        self._since_ms = claim.job_started_ms if claim.options.fresh else 0
        self._started = self._lease_checked = self._last_at_work = time.monotonic()
        self._waited = 0.0
        self._key_in_hand: str | None = None  # reserved, and not yet recorded
        self._has_measured = False
        self._lease_lost = False

    @property
    def working_seconds(self) -> float:
        """The task's duration so far, less its waits for the timing lock: another job must not spend its budget."""
        return time.monotonic() - self._started - self._waited

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        bench, asked = self._resources.bench, time.monotonic()
        with bench.lock.held(self._check_still_wanted):
            self._waited += time.monotonic() - asked
            return bench.child.call(function, *arguments, timeout=timeout, check=self._check_still_wanted)

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        return self._retrying(self._store.costs.for_graph, keys, self.graph_id, since_ms=self._since_ms)

    def samples(self, backend: str, version: str, target: Target) -> Sequence[CostSample]:
        if self.options.fresh:
            return []
        return self._retrying(self._store.costs.samples, CostTarget.of(backend, version, target))

    def reserve(self, key: str) -> None:
        resources = self._resources
        self._key_in_hand = None
        self._check_still_wanted()
        if self._has_measured and self._retrying(
            self._store.tasks.outranked, self._claim, resources.pool, resources.bench.offer
        ):
            raise HandBack("a shorter job goes first")
        if not self._retrying(resources.reservations.reserve, key):
            raise HandBack("another worker is measuring one of its keys", awaited_key=key)
        self._key_in_hand = key

    def record(self, measurements: Sequence[Measurement]) -> None:
        failed = any(each.outcome not in (Outcome.OK, Outcome.UNSUPPORTED) for each in measurements)
        if failed and (fault := self._resources.find_fault()):
            raise WorkerFault(fault)
        # No lease is needed: a measurement is true even if its job has just been cancelled.
        self._retrying(self._store.costs.record, measurements, self.job_id, self.graph_id, since_ms=self._since_ms)
        if self._key_in_hand is not None and not self._has_measured:
            self._has_measured = True
            self._retrying(self._store.tasks.forgive_losses, self._claim)
        self._key_in_hand = None

    def revalidate(self, kept: Sequence[Measurement], dropped: Sequence[Measurement], generator_digest: str) -> None:
        self._retrying(self._store.costs.revalidate, kept, dropped, generator_digest)

    def measured_keys(self) -> set[str]:
        return self._retrying(self._store.costs.keys_recorded_by, self.job_id)

    def verdict(self, key: str) -> Json | None:
        if self.options.fresh:
            # It rests on the costs that this job replaces, so it must go even if the job stores no other.
            self._retrying(self._store.verdicts.forget, key)
            return None
        return self._retrying(self._store.verdicts.get, key)

    def keep_verdict(self, key: str, verdict: Json) -> None:
        self.new_verdict = key, verdict

    def report(self, progress: Progress) -> None:
        # Raising here could lose a measurement that the task is about to record. Its next call will stop it.
        with suppress(LeaseLost, StoreUnavailableError):
            self._store.tasks.report(self._claim, progress)

    def _check_still_wanted(self) -> None:
        now, key = time.monotonic(), self._key_in_hand
        if not self._resources.stopping():
            self._last_at_work = now
        elif key is None or now - self._last_at_work > _DRAIN_SECONDS:
            self._retrying.check()
        if self._lease_lost and key is None:
            raise LeaseLost
        if now - self._lease_checked >= _LEASE_CHECK_SECONDS:
            with suppress(StoreUnavailableError):  # it may be back by the time there is something to store
                self._lease_lost = not self._store.tasks.holds(self._claim)
                if self._lease_lost and not (key and self._resources.reservations.awaited(key)):
                    raise LeaseLost
            self._lease_checked = time.monotonic()
