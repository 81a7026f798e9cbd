"""Judges results that depend on quantised activations.

Two right implementations may round one value differently, and from then on differ by the whole quantisation noise. So
a result is not compared with the reference. Both are compared with the model whose activations are left unquantised.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.graph.export import widen
from intarsia.graph.ir import Array, Graph, is_float
from intarsia.graph.ort_session import widen_feeds
from intarsia.graph.quantised import rounds_activations, without_rounding
from intarsia.graph.session import reference_session
from intarsia.measure.compare import Difference, difference, ordinary_values, scales, worst

Tensors = Mapping[str, Any]

_MOST_RATIO = 1.5  # of the reference's own distance
_FINEST_SCALE = 1 / 256  # of the largest value, which is one step of eight bits


def noisy_outputs(graph: Graph) -> set[str]:
    return graph.reached_from(lambda node: rounds_activations(graph, node)).intersection(graph.outputs)


def _squared_distance(result: Array, unquantised: Array) -> float:
    if not is_float(unquantised.dtype):  # labels, which are right or wrong
        return float(np.mean(result != unquantised))
    if (pair := ordinary_values(result, unquantised)) is None:
        return math.inf
    largest, near = scales(np.abs(pair[1]))
    errors = (pair[0] - pair[1]) / np.maximum(near, largest * _FINEST_SCALE)
    return float(np.mean(np.square(errors, dtype=np.float64)))


class QuantisationNoise:
    """How far the reference's outputs are from the unquantised model's, over some inputs."""

    def __init__(self, graph: Graph, cases: Sequence[tuple[Tensors, Tensors]], float_tolerance: float) -> None:
        session = reference_session(without_rounding(widen(graph)))
        runs = [session.run(widen_feeds({name: inputs[name] for name in graph.inputs})) for inputs, _ in cases]
        self._expected, self._float_tolerance = [outputs for _, outputs in cases], float_tolerance
        self._unquantised: dict[str, list[Array]] = {}
        self._limits: dict[str, float] = {}
        for name in noisy_outputs(graph):
            values, expected = [run[graph.outputs.index(name)] for run in runs], [e[name] for e in self._expected]
            pairs = zip(values, expected, strict=True)
            if all(isinstance(ours, np.ndarray) and ours.size and ours.shape == other.shape for ours, other in pairs):
                self._unquantised[name] = values
                # The reference may have kept every label by luck.
                luck = 0 if is_float(values[0].dtype) else 1 / sum(value.size for value in values)
                own = math.sqrt(self._distance(name, expected) ** 2 + luck)
                if math.isfinite(own):
                    self._limits[name] = max(_MOST_RATIO * own, float_tolerance)
        self.tolerance = max(self._limits.values(), default=float_tolerance)

    def compare(self, results: Sequence[Tensors], names: Sequence[str]) -> Difference:
        """Each output has its own limit, and its error is scaled as if that were `tolerance`."""
        return worst(self._compare(name, [each[name] for each in results]) for name in names)

    def _compare(self, name: str, results: Sequence[Any]) -> Difference:
        pairs = [(result, expected[name]) for result, expected in zip(results, self._expected, strict=True)]
        if name in self._limits and all(_alike(*pair) for pair in pairs):
            distance, limit = self._distance(name, results), self._limits[name]
            detail = f"{name!r} is {distance:.1e} from the unquantised model, where the limit is {limit:.1e}"
            return Difference(distance / limit * self.tolerance, detail)
        found = worst(difference(*pair) for pair in pairs)
        error = found.error / self._float_tolerance * self.tolerance
        return Difference(error, f"{name!r} {found.detail}", found.compared)

    def _distance(self, name: str, results: Sequence[Array]) -> float:
        return math.sqrt(np.mean(list(map(_squared_distance, results, self._unquantised[name]))))


def _alike(result: Array, expected: Array) -> bool:
    floats = is_float(result.dtype) and is_float(expected.dtype)
    return result.shape == expected.shape and (floats or result.dtype == expected.dtype)
