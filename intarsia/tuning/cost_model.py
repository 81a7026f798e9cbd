"""Predicts what a kernel costs, and which of its schedules may win, from what others cost on the same device."""

from __future__ import annotations

import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from intarsia.graph.ir import Graph
from intarsia.layout.order import Layouts
from intarsia.measure.features import VERSION, Features, coarse_features, family_of, features_of, variant_of
from intarsia.measure.work import shapes_of
from intarsia.tuning.ranking import ScheduleRanker, sort_of
from intarsia.tuning.records import CostSample
from intarsia.tuning.regression import CostRegressor, Floats, roofline_us

FEWEST_KEYS = 8  # for an error to be judged

_MOST_KEYS = 3000
_FOLDS = 4
_GAUGE_POWER = 0.7  # whole models slow less than the gauge does, since they also wait for memory
_MOST_SLOWDOWN = 4
_FURTHEST = 30  # times the largest cost of its family, beyond which a prediction is only a guess
_STEADY_US = 2000  # from here on, time grows in step with work
_LOOPS = ("rows", "columns", "depth")
_NEAR = math.log(4)  # along each loop
_SATURATED_EXTENT = 512  # a longer loop favours the same schedules


class HeldOut(NamedTuple):
    """A key's cost, and what a model predicted that had not seen the job which measured it."""

    sample: CostSample
    predicted_us: float


class CostModel:
    """Of one backend, with one setting of threads and precision, on one device. `samples` come newest first."""

    def __init__(self, samples: Sequence[CostSample]) -> None:
        kernels = [each for each in samples if not each.features.get("baseline")]
        detailed = [each for each in kernels if each.features.get("version") == VERSION]
        outlined = [each for each in kernels if each.shapes and each.ops and "..." not in each.ops]
        self._coarse = len(outlined) > len(detailed) * (2 if len(detailed) >= FEWEST_KEYS else 1)
        if self._coarse:
            detailed = [each._replace(features=coarse_features(each.ops, each.shapes)) for each in outlined]
        by_key: dict[str, list[CostSample]] = defaultdict(list)
        for each in detailed:
            by_key[each.key].append(each)
        self._schedules = list(by_key.values())[:_MOST_KEYS]
        self.best = [min(rows, key=lambda row: row.cost_us) for rows in self._schedules]
        gauges = [gauge for each in self.best if (gauge := each.features.get("gauge_us", 0)) > 0]
        self._usual_gauge_us = statistics.median(gauges) if gauges else 0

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
        """Each region's cost at its best schedule, with the device at its usual speed."""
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
            predicted = self._fitted(seen).predict([each.features for each in left])
            found += map(HeldOut, left, predicted.tolist())
        return found

    def near_keys(self, features: Features) -> set[str]:
        """Those of its family with similar loops that were timed at several schedules."""
        kind, extents = _kind(features), _extents(features)
        return {
            rows[0].key
            for rows, (other_kind, others) in zip(self._schedules, self._places, strict=True)
            if other_kind == kind and len(rows) > 1 and np.abs(others - extents).max() <= _NEAR
        }

    def kin(self, features: Features) -> set[str]:
        """The keys of its variant, of any size."""
        return self._variant_keys.get(variant_of(features), set())

    def compared_keys(self, features: Features, sort: Hashable) -> set[str]:
        """The keys of its variant for which a schedule of this sort was timed beside another."""
        return self._sort_keys.get((variant_of(features), sort), set())

    @cached_property
    def ranker(self) -> ScheduleRanker:
        """Some key must have been timed at several schedules."""
        return ScheduleRanker([rows for rows in self._schedules if len(rows) > 1])

    @cached_property
    def _regressor(self) -> CostRegressor:
        return self._fitted(self.best)

    def _fitted(self, samples: Sequence[CostSample]) -> CostRegressor:
        costs = np.maximum(list(map(self._at_usual_speed, samples)), 0.01)  # a view may be reported as free
        return CostRegressor([each.features for each in samples], costs)

    def _at_usual_speed(self, sample: CostSample) -> float:
        gauge = sample.features.get("gauge_us", 0)
        slowdown = min(max(gauge / self._usual_gauge_us, 1 / _MOST_SLOWDOWN), _MOST_SLOWDOWN) if gauge > 0 else 1
        return float(sample.cost_us / slowdown**_GAUGE_POWER)

    @cached_property
    def _variant_keys(self) -> Mapping[Hashable, set[str]]:
        keys = defaultdict(set)
        for each in self.best:
            keys[variant_of(each.features)].add(each.key)
        return keys

    @cached_property
    def _sort_keys(self) -> Mapping[tuple[Hashable, Hashable], set[str]]:
        keys = defaultdict(set)
        for row in (row for rows in self._schedules if len(rows) > 1 for row in rows):
            keys[variant_of(row.features), sort_of(json.loads(row.schedule) or {})].add(row.key)
        return keys

    @cached_property
    def _family_sizes(self) -> Mapping[str, list[float]]:
        sizes = defaultdict(list)
        for each in self.best:
            sizes[family_of(each.features)].append(roofline_us(each.features))
        return sizes

    @cached_property
    def _places(self) -> list[tuple[object, Floats]]:
        return [(_kind(each.features), _extents(each.features)) for each in self.best]


def _kind(features: Features) -> object:
    permuted = [bool(features.get(f"permuted_{role}s")) for role in ("input", "output")]
    return family_of(features), features.get("window"), features.get("stride"), permuted


def _extents(features: Features) -> Floats:
    return np.array([math.log(min(max(features.get(name, 1), 1), _SATURATED_EXTENT)) for name in _LOOPS])
