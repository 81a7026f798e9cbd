"""Predicts what a kernel costs, from what others cost on the same device.

A roofline formula is fitted for each kernel family, and follows sizes that were never measured. A forest then learns
what the formula misses. With no costs at all, what is left is the formula for a rough machine.

scikit-learn and SciPy take a second to import, so they are imported only where something is fitted.
"""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intarsia.backends.protocol import Schedule
from intarsia.graph.ir import Graph
from intarsia.layout.order import Layouts
from intarsia.measure.features import VERSION, Features, coarse_features, family_of, features_of
from intarsia.measure.work import shapes_of
from intarsia.tuning.records import CostSample

Floats = NDArray[np.float64]

FEWEST_KEYS = 8  # for an error to be judged

_LAUNCH_US = 2.0
_US_FOR_EACH = {  # on a rough machine
    "flops": 1e-5,
    "input_bytes": 1e-4,
    "output_bytes": 1e-4,
    "weight_bytes": 1e-4,
    "elements": 2e-5,
    "slow_elements": 3e-4,
    "window_reads": 1e-4,
}
_PULL = 0.1  # of a formula towards the one that it starts from, beside a pull of 1 from each cost
_MOST_KEYS = 3000
_MOST_FEATURES = 160
_TREES = 48
_FOLDS = 4
_FURTHEST = 30  # times the largest cost of its family, beyond which a prediction is only a guess
_STEADY_US = 2000  # from here on, time grows in step with work
_LOOPS = ("rows", "columns", "depth")
_NEAR = math.log(4)  # along each loop
_SATURATED_EXTENT = 512  # a longer loop favours the same schedules


def roofline_us(features: Features) -> float:
    """The prediction before anything is known."""
    return _LAUNCH_US + sum(_US_FOR_EACH.get(name, 0) * amount for name, amount in features.items())


def sort_of(schedule: Schedule) -> Hashable:
    """Schedules of one sort are one algorithm at different sizes. A sum that is cut into parts is another algorithm."""
    return frozenset(schedule), str(schedule.get("parts", 1))


class HeldOut(NamedTuple):
    """A key's cost, and what a model predicted that had not seen the job which measured it."""

    sample: CostSample
    predicted_us: float


class CostModel:
    """Of one backend, with one setting of threads and precision, on one device. `samples` come newest first."""

    def __init__(self, samples: Sequence[CostSample]) -> None:
        detailed = [each for each in samples if each.features.get("version") == VERSION]
        coarse = [each for each in samples if not each.features and each.shapes and each.ops and "..." not in each.ops]
        self._coarse = len(coarse) > 2 * len(detailed)
        if self._coarse:
            detailed = [each._replace(features=coarse_features(each.ops, each.shapes)) for each in coarse + detailed]
        by_key: dict[str, list[CostSample]] = defaultdict(list)
        for each in (each for each in detailed if not each.features.get("baseline")):
            by_key[each.key].append(each)
        self._schedules = list(by_key.values())[:_MOST_KEYS]
        self.best = [min(rows, key=lambda row: row.cost_us) for rows in self._schedules]

    def describe(self, region: Graph, layouts: Layouts) -> Features:
        """In no more detail than its own costs have."""
        if self._coarse:
            return coarse_features("+".join(node.op for node in region.nodes), shapes_of(region))
        return features_of(region, layouts)

    def support(self, features: Features) -> int:
        """How many keys a prediction would rest on: those of its family, unless it is far larger than them all."""
        sizes = self._family_sizes.get(family_of(features), [])
        return len(sizes) if sizes and min(roofline_us(features), _STEADY_US) <= _FURTHEST * max(sizes) else 0

    def predict(self, regions: Sequence[Features]) -> list[float]:
        """Each region's cost at its best schedule."""
        return list(self._regressor.predict(regions).tolist() if self.best and regions else map(roofline_us, regions))

    @cached_property
    def held_out(self) -> list[HeldOut]:
        """Keys of one job are alike, so whole jobs are left out if there are several."""
        several = len({each.job_id for each in self.best}) > 1
        groups = [each.job_id if several else each.key for each in self.best]
        fold_of = {group: place % _FOLDS for place, (group, _) in enumerate(Counter(groups).most_common())}
        found: list[HeldOut] = []
        for fold in sorted(set(fold_of.values())) if len(fold_of) > 1 else ():
            left = [each for each, group in zip(self.best, groups, strict=True) if fold_of[group] == fold]
            seen = [each for each, group in zip(self.best, groups, strict=True) if fold_of[group] != fold]
            predicted = _CostRegressor(seen, _TREES // _FOLDS).predict([each.features for each in left])
            found += map(HeldOut, left, predicted.tolist())
        return found

    def near_keys(self, features: Features, compared: bool = False) -> set[str]:
        """Those of its family with similar loops. With `compared`, only those that were timed at several schedules."""
        kind, extents = _kind(features), _extents(features)
        return {
            rows[0].key
            for rows, (other_kind, others) in zip(self._schedules, self._places, strict=True)
            if other_kind == kind and len(rows) > compared and np.abs(others - extents).max() <= _NEAR
        }

    def rank(self, features: Features, schedules: Sequence[Schedule]) -> list[Schedule]:
        """From the likeliest to win. Some key must have been timed at several."""
        rows = [_with_schedule({**features, "place": place}, each) for place, each in enumerate(schedules)]
        return [schedules[place] for place in np.argsort(self._ranker.predict(rows), kind="stable")]

    @cached_property
    def sorts(self) -> set[Hashable]:
        """Those that it has seen timed."""
        return {sort_of(json.loads(text) or {}) for text in {row.schedule for rows in self._schedules for row in rows}}

    @cached_property
    def _regressor(self) -> _CostRegressor:
        return _CostRegressor(self.best, _TREES)

    @cached_property
    def _ranker(self) -> _Forest:
        """Learns how much slower each schedule was than the best of its key."""
        compared = (pair for pair in zip(self._schedules, self.best, strict=True) if len(pair[0]) > 1)
        pairs = [(row, best) for rows, best in compared for row in rows][: 2 * _MOST_KEYS]
        losses = np.log(_costs([row for row, _ in pairs]) / _costs([best for _, best in pairs]))
        rows = [_with_schedule(row.features, json.loads(row.schedule)) for row, _ in pairs]
        return _Forest(rows, np.minimum(losses, 1), _TREES)

    @cached_property
    def _family_sizes(self) -> Mapping[str, list[float]]:
        sizes = defaultdict(list)
        for each in self.best:
            sizes[family_of(each.features)].append(roofline_us(each.features))
        return sizes

    @cached_property
    def _places(self) -> list[tuple[object, Floats]]:
        return [(_kind(each.features), _extents(each.features)) for each in self.best]


class _CostRegressor:
    def __init__(self, samples: Sequence[CostSample], trees: int) -> None:
        regions, costs = [each.features for each in samples], _costs(samples)
        terms, families = _terms(regions), np.array(list(map(family_of, regions)))
        self._shared = _fit_formula(terms, costs, np.full(terms.shape[1], np.median(costs / terms.sum(axis=1))))
        self._formulas = {
            name: _fit_formula(terms[families == name], costs[families == name], self._shared) for name in set(families)
        }
        formula = self._formula(regions)
        self._forest = _Forest(self._with_shares(regions, formula), np.log(costs / formula), trees)

    def predict(self, regions: Sequence[Features]) -> Floats:
        formula = self._formula(regions)
        return formula * np.exp(self._forest.predict(self._with_shares(regions, formula)))

    def _formula(self, regions: Sequence[Features]) -> Floats:
        factors = np.array([self._formulas.get(family_of(each), self._shared) for each in regions])
        return np.asarray((_terms(regions) * factors).sum(axis=1))

    @staticmethod
    def _with_shares(regions: Sequence[Features], formula: Floats) -> list[Features]:
        """Each term's share of the time says what bounds a kernel, whatever its size."""
        terms = _terms(regions)
        shares = terms / terms.sum(axis=1, keepdims=True)
        return [
            {**features, "formula": total, **{f"share:{term}": share for term, share in enumerate(row)}}
            for features, total, row in zip(regions, formula.tolist(), shares.tolist(), strict=True)
        ]


class _Forest:
    def __init__(self, rows: Sequence[Features], targets: Floats, trees: int) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        counts = Counter(name for row in rows for name in row if name != "version")
        self._columns = {name: place for place, name in enumerate(sorted(dict(counts.most_common(_MOST_FEATURES))))}
        forest = ExtraTreesRegressor(trees, max_features=0.5, random_state=0)
        self._forest = forest.fit(self._matrix(rows), targets)

    def predict(self, rows: Sequence[Features]) -> Floats:
        return np.asarray(self._forest.predict(self._matrix(rows)))

    def _matrix(self, rows: Sequence[Features]) -> Floats:
        matrix = np.zeros((len(rows), len(self._columns)))
        for values, row in zip(matrix, rows, strict=True):
            for name in row.keys() & self._columns.keys():
                values[self._columns[name]] = row[name]
        return np.log1p(np.abs(matrix))  # thresholds are drawn evenly, and sizes differ by ratios


def _fit_formula(terms: Floats, costs: Floats, start: Floats) -> Floats:
    """A factor for each term, by least relative error. What the costs do not decide stays near `start`."""
    from scipy.optimize import nnls

    weights, factors = np.ones(len(costs)), np.ones(len(start))
    for _ in range(3):  # an outlier counts for less each time
        rows = np.vstack([terms * start * (weights / costs)[:, None], _PULL * np.eye(len(start))])
        factors = np.maximum(nnls(rows, np.concatenate([weights, np.full(len(start), _PULL)]))[0], 0.02)
        weights = 1 / np.sqrt(1 + (np.log(terms @ (start * factors) / costs) / 0.3) ** 2)
    return start * factors


def _terms(regions: Sequence[Features]) -> Floats:
    return np.array([[_LAUNCH_US, *(us * each.get(name, 0) for name, us in _US_FOR_EACH.items())] for each in regions])


def _costs(samples: Sequence[CostSample]) -> Floats:
    return np.maximum([each.cost_us for each in samples], 0.01)  # a view may be reported as free


def _kind(features: Features) -> object:
    permuted = [bool(features.get(f"permuted_{role}s")) for role in ("input", "output")]
    return family_of(features), features.get("window"), features.get("stride"), permuted


def _extents(features: Features) -> Floats:
    return np.array([math.log(min(max(features.get(name, 1), 1), _SATURATED_EXTENT)) for name in _LOOPS])


def _with_schedule(features: Features, schedule: Schedule) -> Features:
    return {**features, **dict(_options(schedule, "option"))}


def _options(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _options(item, f"{name}:{key}")
    elif isinstance(value, int | float):
        yield name, 1 + abs(value)  # so that 0 differs from an option that is not set
    else:
        yield f"{name}={value}", 1
