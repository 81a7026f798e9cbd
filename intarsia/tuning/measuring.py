"""Measures implementations in batches. Whatever one does to the child process becomes a stored outcome."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.errors import IntarsiaError
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Measurement, Outcome, StageName
from intarsia.tuning.advice import advisor
from intarsia.tuning.cost_store import CostStore, usable_costs
from intarsia.tuning.kernel_bench import KernelBench, outcome_of
from intarsia.tuning.records import Batch, Implementation, Round
from intarsia.tuning.scheduler import Scheduler
from intarsia.tuning.workload import WorkloadHost

_BATCH_SIZE = 8
_RIVAL_SCHEDULES = 2
_INHERITED_SCHEDULES = 2
_BASELINE_PATIENCE = 5  # times a kernel's time limit


@dataclass(frozen=True)
class Measurer:
    workload: WorkloadHost
    store: CostStore
    scheduler: Scheduler
    tolerance: float
    budget: float | None
    say: Callable[[StageName, str, int, int], None]

    def over_budget(self) -> bool:
        return self.budget is not None and self.scheduler.measuring_seconds >= self.budget

    def batches(self, kind: Round, implementations: Sequence[Implementation]) -> list[Batch]:
        """A family stays in one batch, so that its first member's best schedules serve the rest."""
        bench = self.workload.open(KernelBench)
        families: dict[str, list[Implementation]] = {}
        for item, family in zip(implementations, bench.schedule_families(implementations), strict=True):
            families.setdefault(family or item.key, []).append(item)
        groups: list[list[Implementation]] = [[]]
        for members in families.values():
            if len(groups[-1]) >= _BATCH_SIZE:
                groups.append([])
            groups[-1] += members
        keys, tensors = [item.key for item in implementations], bench.tensors_of(implementations)
        return [Batch(round=kind, implementations=group, round_keys=keys, tensors=tensors) for group in groups]

    def measure(self, batch: Batch) -> None:
        if self.over_budget():
            return
        settled = set(usable_costs(self.store, batch.round_keys, self.tolerance))
        # Without values for its operands a partition stays unmeasured. The end-to-end check still covers it.
        bench = self.workload.open(KernelBench)
        tensors = bench.tensors_of(batch.implementations) if batch.tensors is None else batch.tensors
        has_values = bench.prepare(tensors)
        wanted = [item for item in batch.implementations if has_values or item.kind == "baseline"]
        most = _RIVAL_SCHEDULES if batch.round is Round.RIVALS else None
        spaces = {item: space for item in wanted if item.key not in settled and (space := self._space(item))}
        spaces |= self._shortened(spaces, most)
        if self.budget is None:  # under a budget, this might spend it all before anything is timed
            leaders = {space.family or item.key: item for item, space in reversed(spaces.items())}.values()
            work = [(item, schedule) for item in leaders for schedule in spaces[item].schedules]
            with suppress(ChildFailedError):  # each is compiled again when it is measured, and the culprit found then
                self._bench(max(len(leaders), 1)).compile_ahead(work)
        winners: dict[str, list[Schedule]] = {}
        for item, space in spaces.items():
            if self.over_budget():
                return
            self.store.reserve(item.key)
            if not usable_costs(self.store, [item.key], self.tolerance):  # another job may have measured it meanwhile
                rows = self._measure(item, winners.get(space.family) or space.schedules, tensors)
                self.store.record(rows)
                timed = sorted((row.cost_us, row.schedule) for row in rows if row.cost_us is not None)
                if space.family and space.family not in winners:
                    winners[space.family] = [json.loads(schedule) for _, schedule in timed[:_INHERITED_SCHEDULES]]
            settled.add(item.key)
            self.say("measure", f"measuring {batch.round}", len(settled), len(batch.round_keys))

    def _bench(self, patience: int = 1) -> KernelBench:
        """An implementation that takes longer than the limit to compile, check and time counts as hung."""
        return self.workload.open(KernelBench, patience * float(os.environ.get("INTARSIA_KERNEL_TIMEOUT", 120)))

    def _space(self, item: Implementation) -> ScheduleSpace | None:
        try:
            return self._bench().schedule_space(item)
        except IntarsiaError as error:
            self.store.record([self._failure(item, {}, error)])
            return None

    def _shortened(
        self, spaces: Mapping[Implementation, ScheduleSpace], most: int | None
    ) -> dict[Implementation, ScheduleSpace]:
        long = {item: s for item, s in spaces.items() if not s.opaque and len(s.schedules) > _INHERITED_SCHEDULES}
        shortlist = advisor(self.workload, self.store, (item.backend for item in long)).shortlist
        return {item: replace(s, schedules=tuple(shortlist(item, s.schedules))[:most]) for item, s in long.items()}

    def _measure(self, item: Implementation, schedules: Sequence[Schedule], tensors: list[str]) -> list[Measurement]:
        self.workload.open(KernelBench).prepare(tensors)
        try:
            return self._bench(_BASELINE_PATIENCE if item.kind == "baseline" else 1).measure(item, schedules)
        except IntarsiaError as error:
            if len(schedules) == 1:
                return [self._failure(item, schedules[0], error)]
        rows: list[Measurement] = []
        for schedule in schedules:
            rows += self._measure(item, [schedule], tensors)
            if rows[-1].outcome == Outcome.HUNG:
                break  # waiting out every other schedule would cost more than one of them could save
        return rows

    def _failure(self, item: Implementation, schedule: Schedule, error: IntarsiaError) -> Measurement:
        outcome = error.outcome if isinstance(error, ChildFailedError) else outcome_of(error)
        return self.workload.open(KernelBench).describe(item, schedule, outcome, str(error))
