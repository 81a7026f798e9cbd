"""Fits a kernel's time to its features.

A roofline formula follows sizes that were never measured. A kernel regression then corrects it near those that were.
That correction fades with distance, so one odd cost cannot distort a far larger kernel, as it would in a forest.

SciPy is slow to import, so it is imported only where something is fitted.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from intarsia.measure.features import Features, family_of, variant_of

Floats = NDArray[np.float64]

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
_VARIANT_PULL = 0.3
_MOST_SAVING = 4  # times; the relative error of a cost near 0 has no bound, and would outweigh all the others
_LARGEST_MISS = 1  # as a logarithm; a larger one is more likely a spoiled timing than a lesson
_MOST_COLUMNS = 160
_MOST_NEIGHBOURS = 1000  # of a family; fitting takes their number cubed
# A change of 1 in a feature's logarithm moves a kernel this far from its neighbours. Each op counts as `op`.
_DISTANCES = {
    **dict.fromkeys(("rows", "columns", "depth", "batch"), 2 / 3),
    **dict.fromkeys(("window", "stride", "permuted_inputs", "permuted_outputs"), 1.0),
    "op": 0.5,
}


def roofline_us(features: Features) -> float:
    """The prediction before anything is known."""
    return _LAUNCH_US + sum(_US_FOR_EACH.get(name, 0) * amount for name, amount in features.items())


class FeatureColumns:
    """Turns features into rows of a matrix, which has a column for each of the commonest."""

    def __init__(self, rows: Iterable[Features]) -> None:
        counts = Counter(name for row in rows for name in row)
        self._places = {name: place for place, name in enumerate(sorted(dict(counts.most_common(_MOST_COLUMNS))))}

    def matrix(self, rows: Sequence[Features]) -> Floats:
        matrix = np.zeros((len(rows), len(self._places)))
        for values, row in zip(matrix, rows, strict=True):
            for name in row.keys() & self._places.keys():
                values[self._places[name]] = row[name]
        return matrix


class CostRegressor:
    """Each family's formula starts from one for all kernels, and each variant's from its family's."""

    def __init__(self, regions: Sequence[Features], costs: Floats) -> None:
        terms = _terms(regions)
        self._shared = _fit(terms, costs, np.full(terms.shape[1], np.median(costs / terms.sum(axis=1))), _PULL)
        families = _grouped(regions, family_of)
        self._families = {name: _fit(terms[at], costs[at], self._shared, _PULL) for name, at in families.items()}
        self._variants = {}
        for variant, at in _grouped(regions, variant_of).items():
            start = self._families[family_of(regions[at[0]])]
            scale = np.median(costs[at] / (terms[at] @ start)) ** (1 - 1 / len(at))  # another type may be far faster
            self._variants[variant] = _fit(terms[at], costs[at], start * scale, _VARIANT_PULL)
        misses = np.clip(np.log(costs / self._formula(regions)), -_LARGEST_MISS, _LARGEST_MISS)
        self._corrections = {
            name: _Correction([regions[place] for place in at[:_MOST_NEIGHBOURS]], misses[at[:_MOST_NEIGHBOURS]])
            for name, at in families.items()
        }

    def predict(self, regions: Sequence[Features]) -> Floats:
        costs = self._formula(regions)
        for family, at in _grouped(regions, family_of).items():
            if correction := self._corrections.get(family):
                costs[at] *= np.exp(correction.predict([regions[place] for place in at]))
        return costs

    def _formula(self, regions: Sequence[Features]) -> Floats:
        factors = [
            self._variants.get(variant_of(each), self._families.get(family_of(each), self._shared)) for each in regions
        ]
        return np.asarray((_terms(regions) * factors).sum(axis=1))


class _Correction:
    def __init__(self, regions: Sequence[Features], misses: Floats) -> None:
        from scipy.interpolate import RBFInterpolator

        places = list(map(_coordinates, regions))
        self._columns = FeatureColumns(places)
        known = self._columns.matrix(places)
        self._fitted = RBFInterpolator(known, misses, smoothing=0.5, kernel="gaussian", epsilon=0.5**0.5, degree=-1)

    def predict(self, regions: Sequence[Features]) -> Floats:
        return np.asarray(self._fitted(self._columns.matrix(list(map(_coordinates, regions)))))


def _coordinates(features: Features) -> Features:
    """Each term's share of the time says what bounds a kernel, whatever its size."""
    total = roofline_us(features)
    shares = {f"share:{name}": us * features.get(name, 0) / total for name, us in _US_FOR_EACH.items()}
    weighted = ((name, _DISTANCES.get(name.partition(":")[0]), amount) for name, amount in features.items())
    return shares | {name: distance * math.log1p(abs(amount)) for name, distance, amount in weighted if distance}


def _grouped(regions: Sequence[Features], group: Callable[[Features], Hashable]) -> dict[Hashable, list[int]]:
    places = defaultdict(list)
    for place, each in enumerate(regions):
        places[group(each)].append(place)
    return places


def _fit(terms: Floats, costs: Floats, start: Floats, pull: float) -> Floats:
    """A factor for each term, by least relative error. What the costs do not decide stays near `start`."""
    from scipy.optimize import nnls

    weights, factors = np.ones(len(costs)), np.full(len(start), np.median(costs / (terms @ start)))
    for _ in range(3):  # an outlier counts for less each time
        believed = np.maximum(costs, terms @ (start * factors) / _MOST_SAVING)
        rows = np.vstack([terms * start * (weights / believed)[:, None], pull * np.eye(len(start))])
        factors = np.maximum(nnls(rows, np.concatenate([weights, np.full(len(start), pull)]))[0], 0.02)
        weights = 1 / np.sqrt(1 + (np.log(terms @ (start * factors) / costs) / 0.3) ** 2)
    return start * factors


def _terms(regions: Sequence[Features]) -> Floats:
    return np.array([[_LAUNCH_US, *(us * each.get(name, 0) for name, us in _US_FOR_EACH.items())] for each in regions])
