"""Learns how much slower each schedule of a kernel is than its best, from keys that were timed at several."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.backends.protocol import Schedule
from intarsia.measure.features import Features
from intarsia.tuning.records import CostSample
from intarsia.tuning.regression import FeatureColumns, Floats

_TREES = 48
_MOST_ROWS = 6000
_IGNORED = ("version", "gauge_us")


def sort_of(schedule: Schedule) -> Hashable:
    """Schedules of one sort are one algorithm at different sizes. A sum that is cut into parts is another algorithm."""
    return frozenset(schedule), str(schedule.get("parts", 1))


class ScheduleRanker:
    """A forest. Its trees disagree where the costs leave doubt."""

    def __init__(self, compared: Sequence[Sequence[CostSample]]) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        pairs = [(row, min(each.cost_us for each in rows)) for rows in compared for row in rows][:_MOST_ROWS]
        costs = np.maximum([(row.cost_us, best) for row, best in pairs], 0.01)
        rows = [_with_schedule(row.features, json.loads(row.schedule)) for row, _ in pairs]
        self._columns = FeatureColumns(rows)
        self._forest = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=0)
        self._forest.fit(self._matrix(rows), np.minimum(np.log(costs[:, 0] / costs[:, 1]), 1))

    def rank(self, features: Features, schedules: Sequence[Schedule]) -> list[Schedule]:
        """From the likeliest to win."""
        return [schedules[place] for place in np.argsort(self._losses(features, schedules).mean(axis=0), kind="stable")]

    def contenders(self, features: Features, schedules: Sequence[Schedule], regret: float) -> list[Schedule]:
        """A few whose best is expected to be at most this share slower than the best of all. The likeliest is first."""
        losses, chosen = self._losses(features, schedules), list[int]()
        remaining = np.full((len(losses), 1), np.inf)
        while not chosen or remaining.mean() > regret:
            chosen.append(int(np.minimum(losses, remaining).mean(axis=0).argmin()))
            remaining = np.minimum(remaining, losses[:, chosen[-1:]])
        return [schedules[place] for place in chosen]

    def _losses(self, features: Features, schedules: Sequence[Schedule]) -> Floats:
        """A row for each tree, which is 0 at that tree's favourite."""
        rows = self._matrix([_with_schedule({**features, "place": at}, each) for at, each in enumerate(schedules)])
        losses = np.array([tree.predict(rows) for tree in self._forest.estimators_])
        return np.asarray(losses - losses.min(axis=1, keepdims=True))

    def _matrix(self, rows: Sequence[Features]) -> Floats:
        return np.log1p(np.abs(self._columns.matrix(rows)))  # thresholds are drawn evenly, and sizes differ by ratios


def _with_schedule(features: Features, schedule: Schedule) -> Features:
    kept = {name: amount for name, amount in features.items() if name not in _IGNORED}
    return kept | dict(_options(schedule, "option"))


def _options(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _options(item, f"{name}:{key}")
    elif isinstance(value, int | float):
        yield name, 1 + abs(value)  # so that 0 differs from an option that is not set
    else:
        yield f"{name}={value}", 1
