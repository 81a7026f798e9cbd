"""Asks the cost model what is worth measuring. No prediction is ever stored, or used in place of a measurement."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

from intarsia.backends.protocol import Schedule
from intarsia.devices.device import Target
from intarsia.jobs import Outcome
from intarsia.measure.features import Features
from intarsia.tuning.cost_model import CostModel
from intarsia.tuning.cost_store import CostStore
from intarsia.tuning.planner import Planner
from intarsia.tuning.ranking import sort_of
from intarsia.tuning.records import Cost, Costs, CostSample, Implementation
from intarsia.tuning.regression import roofline_us
from intarsia.tuning.workload import Workload, WorkloadHost

_LIKELIEST = 2
_FAVOURITES = 2  # of each sort
_TRUSTED_KEYS = 3
_REGRET = 0.004  # that a kernel may risk if it is the whole plan; a smaller one may risk more
_REFIT_GROWTH = 1.2
_OPTIMISM = 0.85  # a rival is measured if it would be chosen at this share of its predicted cost


def advisor(workload: WorkloadHost, store: CostStore, backends: Iterable[str]) -> Advisor:
    """The workload's advisor, once it has been shown these backends' costs."""
    found = workload.open(Advisor)
    for backend in set(backends):
        found.learn(backend, store.samples(backend, *found.setting(backend)), store.measured_keys())
    return found


class Advisor:
    """A prediction is trusted only where other jobs have measured several keys of the same variant."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._models: dict[str, CostModel] = defaultdict(lambda: CostModel([]))
        self._sample_counts = Counter[str]()
        self._own_keys: Collection[str] = ()

    def setting(self, backend: str) -> tuple[str, Target]:
        return self._workload.versions[backend], self._workload.target

    def learn(self, backend: str, samples: Sequence[CostSample], own_keys: Collection[str]) -> None:
        known, self._own_keys = self._sample_counts[backend], own_keys
        if not known <= len(samples) <= known * _REFIT_GROWTH:
            self._models[backend], self._sample_counts[backend] = CostModel(samples), len(samples)

    def shortlist(self, item: Implementation, schedules: Sequence[Schedule]) -> list[Schedule]:
        """The likeliest first. With nothing similar to go by, all stay. Until the model is trusted, so do the backend's
        own favourites of each sort. After that, only a sort that the model hardly knows keeps one.
        """
        model, features = self._models[item.backend], self._features(item)
        compared = {sort: model.compared_keys(features, sort) for sort in map(sort_of, schedules)}
        if self._trusts(set().union(*compared.values())):
            kept = model.ranker.contenders(features, schedules, _REGRET / self._share(item, features) ** 0.5)
            for schedule in schedules:
                if len(compared[sort := sort_of(schedule)]) < _TRUSTED_KEYS and sort not in map(sort_of, kept):
                    kept.append(schedule)
            return kept
        if not model.near_keys(features):
            return list(schedules)
        kept, seen = model.ranker.rank(features, schedules)[:_LIKELIEST], Counter[Hashable]()
        for schedule in schedules:
            seen[sort := sort_of(schedule)] += 1
            if schedule not in kept and seen[sort] <= _FAVOURITES:
                kept.append(schedule)
        return kept

    def promising(self, rivals: Sequence[Implementation], costs: Costs, repeated: bool) -> list[Implementation]:
        """The rivals that might join the cheapest cover, and those that the model cannot judge.

        If the job is `repeated`, its rivals were judged before. A model that has since changed must not reopen that.
        """
        features = {item: self._features(item) for item in rivals}
        judged = {item for item, each in features.items() if self._trusts(self._models[item.backend].kin(each))}
        chosen: set[str] = set()
        if judged and not repeated:
            hoped = dict(costs)
            for backend in {item.backend for item in rivals}:
                items = [item for item in rivals if item.backend == backend]
                predicted = self._models[backend].predict([features[item] for item in items])
                hoped |= {item.key: Cost(Outcome.OK, us * _OPTIMISM) for item, us in zip(items, predicted, strict=True)}
            covers = self._workload.open(Planner).cheapest_covers([], hoped, {})
            chosen = {step.key for cover in covers for step in cover.steps} if covers else set(hoped)
        return [item for item in rivals if item not in judged or item.key in chosen]

    def _features(self, item: Implementation) -> Features:
        return self._models[item.backend].describe(*self._workload.region(item))

    def _trusts(self, keys: set[str]) -> bool:
        return len(keys.difference(self._own_keys)) >= _TRUSTED_KEYS

    def _share(self, item: Implementation, features: Features) -> float:
        """Of the plan's time, roughly."""
        times = self._first_cover_us
        own = times.get(item.key) or roofline_us(features)
        return own / max(sum(times.values()), own)

    @cached_property
    def _first_cover_us(self) -> dict[str, float]:
        """By key, before any measuring."""
        times: dict[str, float] = defaultdict(float)
        for step in (step for cover in self._workload.open(Planner).first_covers[:1] for step in cover.steps):
            times[step.key] += max(step.cost_us, 0)
        return times
