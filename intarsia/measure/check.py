"""What a model must give, and how closely."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.devices.device import Precision
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.frontend.model import Model
from intarsia.frontend.precision import own_precision
from intarsia.graph.ir import Array, Graph, is_float, nested_nodes
from intarsia.graph.mapped import release_pages
from intarsia.graph.ort_session import RuntimeRefusalError
from intarsia.graph.session import evaluate
from intarsia.measure.compare import DEFAULT_TOLERANCES, Difference, difference, worst_difference
from intarsia.measure.samples import first_sample, second_sample
from intarsia.runtime.kernel import HostStep

Case = tuple[dict[str, Array], dict[str, Any]]  # inputs, and the reference's outputs

_QUANTISED_MARKS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")
_MOST_QUANTISED_ERROR = 0.25  # beyond this the optimised runtime is wrong, and no yardstick
_RANDOM_DRAWS = 4
_FEW_VALUES = 16


def loops_of(graph: Graph) -> list[str]:
    """The nodes that might never end."""
    return [
        node.name
        for node in graph.nodes
        if node.op == "Loop" or any(inner.op_type == "Loop" for inner in nested_nodes(node.bodies))
    ]


class Reference:
    """It runs the model as written, so that a mistake made in import shows too. `graph` is in the job's precision."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        precision: Precision,
        asked_tolerance: float | None,
        open_fallback: Callable[[bool], HostStep],
    ) -> None:
        self._graph, self._open_fallback = graph, open_fallback
        self.sample = first_sample(graph, {**model.defaults, **model.samples})
        # Moving a loop's inputs about might keep it from ending.
        others = [] if loops_of(graph) else [second_sample(graph, self.sample, model.defaults)]
        self.cases = _cases(model.sized, [self.sample, *others], bool(model.samples))
        # A widened model's outputs still have their own narrow type.
        usual = max(DEFAULT_TOLERANCES[precision], DEFAULT_TOLERANCES[own_precision(model.graph)])
        self.tolerance = asked_tolerance or usual
        self.random_outputs = self._random_outputs(self.tolerance / 10)
        if not asked_tolerance and any(mark in node.op for node in graph.nodes for mark in _QUANTISED_MARKS):
            error = self._optimised_error
            self.tolerance = max(usual, 2 * error if error < _MOST_QUANTISED_ERROR else 0)

    def check(self, run: Callable[[Sequence[Any]], Sequence[Any]]) -> Difference:
        """How far a whole model is off. `run` goes by the graph's order, and is given the first sample last."""
        graph = self._graph
        found = [
            self.compare(dict(zip(graph.outputs, run([sample[n] for n in graph.inputs]), strict=True)), expected)
            for sample, expected in reversed(self.cases)
        ]
        return max(found, key=lambda item: item.error)

    @property
    def samples(self) -> list[dict[str, Array]]:
        return [sample for sample, _ in self.cases]

    @property
    def notes(self) -> list[str]:
        random = ", ".join(sorted(self.random_outputs))
        notes = {
            "Optimised ONNX Runtime misses the tolerance, so sizes that were not tuned run unoptimised.": (
                not self.optimised_fallback_is_right
            ),
            "The plan was checked on one input only, since a second could not safely be made from it.": (
                len(self.cases) == 1
            ),
            f"Random outputs were checked for shape and type only: {random}.": bool(random),
        }
        return [note for note, holds in notes.items() if holds]

    @property
    def optimised_fallback_is_right(self) -> bool:
        return self._optimised_error <= self.tolerance

    @cached_property
    def _optimised_error(self) -> float:
        try:
            return self.check(self._open_fallback(True).run).error
        except IntarsiaError:
            return math.inf
        finally:
            release_pages()

    def _run(self, step: HostStep, sample: Mapping[str, Array]) -> dict[str, Any]:
        return dict(zip(self._graph.outputs, step.run([sample[name] for name in self._graph.inputs]), strict=True))

    def _random_outputs(self, noise: float) -> set[str]:
        """An output may pass through random ops and still be fixed. A few draws show that only of many floats."""
        graph, drawn = self._graph, set[str]()
        for node in graph.nodes:
            if node.random or not drawn.isdisjoint(node.reads):
                drawn.update(node.writes)
        sample, expected = self.cases[0]
        suspects = {name: value for name, value in expected.items() if name in drawn}
        if not suspects:
            return set()
        step = self._open_fallback(False)
        draws = [self._run(step, sample) for _ in range(_RANDOM_DRAWS)]
        return {
            name
            for name, value in suspects.items()
            if not (_is_float_tensor(value) and len(np.unique(value)) >= _FEW_VALUES)
            or any(difference(draw[name], value).error > noise for draw in draws)
        }

    def compare(self, results: Mapping[str, Any], expected: Mapping[str, Any]) -> Difference:
        """For the whole model's outputs. A random one is checked only for its type and shape."""
        for name in self.random_outputs:
            known, result = self._graph.types[name], results[name]
            if known.dtype is not None and (
                result.dtype != known.dtype or (known.static and result.shape != known.dims)
            ):
                return Difference(math.inf, f"{name!r} is not {known}")
        return worst_difference(results, {n: value for n, value in expected.items() if n not in self.random_outputs})


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def _cases(source: Graph, samples: list[dict[str, Array]], user_samples: bool) -> list[Case]:
    """The first sample must run. The others were made from it, and are dropped if they do not."""
    remedy = "check the arrays given with --inputs" if user_samples else "pass real ones with --inputs FILE.npz"
    cases: list[Case] = []
    for sample in samples:
        try:
            cases.append((sample, evaluate(source, sample)))
        except RuntimeRefusalError as error:
            if not cases:
                raise BadInputError(f"the model fails on the sample inputs: {error}; {remedy}") from error
        release_pages()
    floats = [value for value in cases[0][1].values() if _is_float_tensor(value)]
    if any(value.size for value in floats) and all(np.isnan(value).all() for value in floats):
        raise BadInputError(f"the model gives only NaN on the sample inputs, so nothing can be checked; {remedy}")
    return cases
