"""What a model must give, and how closely."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import BadInputError, IntarsiaError, UnsuitedLengthError
from intarsia.frontend.model import Model
from intarsia.frontend.precision import own_precision
from intarsia.graph.ir import Array, Graph, is_float, loops_of
from intarsia.graph.mapped import release_pages
from intarsia.graph.ort_session import RuntimeRefusalError, widen_feeds
from intarsia.graph.session import reference_session
from intarsia.graph.types import widen_array
from intarsia.measure.compare import DEFAULT_TOLERANCES, Difference, difference, worst, worst_difference
from intarsia.measure.quantised import QuantisationNoise, noisy_outputs
from intarsia.measure.samples import first_sample, left_padded, other_sizes, second_sample
from intarsia.measure.sensitivity import rounding_error
from intarsia.runtime.kernel import HostStep

Case = tuple[dict[str, Array], dict[str, Any]]  # inputs, and the reference's outputs
Runner = Callable[[Mapping[str, Array]], Sequence[Any]]

_QUANTISED_SAMPLES = range(4, 17)  # the more, the fewer values an output has
_QUANTISED_VALUES = 128
_RANDOM_DRAWS = 4
_ROUNDINGS = 8  # a long sum in another order differs by about this many last bits
_MOST_WIDENING = 50
_FEW_VALUES = 16


class Reference:
    """It runs the model as written, so that a mistake made in import shows too. `graph` is in the job's precision."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        target: Target,
        asked_tolerance: float | None,
        open_fallback: Callable[[bool], HostStep],
    ) -> None:
        self._graph, self._open_fallback = graph, open_fallback
        self.shares_noise = target.device.kind == "cpu"  # a GPU draws other numbers from the same seed
        self.quantised = not asked_tolerance and bool(noisy_outputs(model.graph))
        self.sample = first_sample(graph, {**model.defaults, **model.samples})
        self.cases = _cases(model, [self.sample, *self._other_samples(model), *other_sizes(model, self.sample)])
        # A widened model's outputs still have their own narrow type.
        usual = max(DEFAULT_TOLERANCES[target.precision], DEFAULT_TOLERANCES[own_precision(model.graph)])
        self.float_tolerance = asked_tolerance or usual
        # Folded sizes have only their typical values, so a ranged model runs as it was written.
        judged = (
            replace(model.sized, types={**model.sized.types, **model.graph.types}) if graph.symbols else model.graph
        )
        # The cases are taken in the order in which they ran, so that random ops draw the same noise.
        self._noise = QuantisationNoise(judged, self.cases[::-1], usual) if self.quantised else None
        self._may_widen = not asked_tolerance and usual == DEFAULT_TOLERANCES["fp32"]
        self._as_written = model.for_runtimes

    @cached_property
    def tolerance(self) -> float:
        """For the whole model. A runtime's miss only prompts the question; the model's own sensitivity answers it."""
        usual = self.float_tolerance
        if self._noise or not (self._may_widen and usual < self._optimised_error < _MOST_WIDENING * usual):
            return self._noise.tolerance if self._noise else usual
        natural = _ROUNDINGS * rounding_error(self._as_written, self.cases[::-1])
        return min(max(natural, usual), _MOST_WIDENING * usual)

    def _other_samples(self, model: Model) -> list[dict[str, Array]]:
        graph, fixed, shuffles = self._graph, model.defaults, 1
        if loops_of(graph):  # moving its inputs about might keep it from ending
            return []
        if self.quantised:
            sizes = [math.prod(graph.types[name].dims) for name in graph.outputs if graph.types[name].static]
            wanted = _QUANTISED_VALUES // max(min(sizes, default=_QUANTISED_VALUES), 1)
            shuffles = min(max(wanted, _QUANTISED_SAMPLES[0]), _QUANTISED_SAMPLES[-1]) - 1
        if any(node.op == "GroupQueryAttention" for node in model.source.nodes):
            # It has no notion of padding on the left, and a plan for one sequence leaves any padding to the fallback.
            fixed = {**fixed, **{name: self.sample[name] for name in graph.inputs if "mask" in name.lower()}}
            return [second_sample(graph, self.sample, fixed, seed) for seed in range(1, shuffles + 1)]
        shuffled = [second_sample(graph, self.sample, fixed, seed) for seed in range(1, shuffles + 1)]
        return [*shuffled, *filter(None, [left_padded(graph, self.sample, fixed)])]

    def check(self, run: Callable[[Sequence[Any]], Sequence[Any]], same_noise: bool = False) -> Difference:
        """How far a whole model is off. `run` goes by the graph's order, and is given the first sample last.

        With `same_noise`, it has never run before, and its random ops have the reference's seeds.
        """
        graph, cases = self._graph, self.cases[::-1]
        unknown = set() if same_noise and self.shares_noise else self._random_outputs
        names, found, kept = [name for name in graph.outputs if name not in unknown], [], []
        for sample, expected in cases:
            try:
                results = dict(zip(graph.outputs, run([sample[name] for name in graph.inputs]), strict=True))
            except UnsuitedLengthError:
                if sample is self.sample:
                    raise
                results = expected  # as the fallback will give them
            found += [
                Difference(math.inf, f"{n!r} is not {graph.types[n]}") for n in unknown if not self._fits(n, results[n])
            ]
            if self._noise:
                kept.append(results)
            else:
                found.append(worst_difference(results, {name: expected[name] for name in names}))
        return worst([*found, self._noise.compare(kept, names)] if self._noise else found)

    def _fits(self, name: str, result: Any) -> bool:
        known = self._graph.types[name]
        if known.dtype is None or not known.static or known.ranged:
            return known.dtype is None or result.dtype == known.dtype
        return bool(result.dtype == known.dtype and result.shape == known.dims)

    @property
    def samples(self) -> list[dict[str, Array]]:
        """Those at the typical sizes."""
        return [sample for sample, _ in self.cases if all(sample[n].shape == v.shape for n, v in self.sample.items())]

    @property
    def notes(self) -> list[str]:
        notes = {
            "Optimised ONNX Runtime misses the tolerance, so sizes that were not tuned run unoptimised.": (
                not self.optimised_fallback_is_right
            ),
            "The plan was checked on one input only, since a second could not safely be made from it.": (
                len(self.cases) == 1
            ),
            "The model magnifies float32's rounding, so the tolerance for its outputs is wider than for each kernel.": (
                not self.quantised and self.tolerance > self.float_tolerance
            ),
            "Activations are quantised, so the error is the distance from the model without that rounding.": (
                self.quantised
            ),
        }
        return [note for note, holds in notes.items() if holds] + ([] if self.shares_noise else self.noise_notes)

    @property
    def noise_notes(self) -> list[str]:
        """For a plan that could not be given the reference's noise."""
        random = ", ".join(sorted(self._random_outputs))
        return [f"Random outputs were checked for shape and type only: {random}."] * bool(random)

    @property
    def optimised_fallback_is_right(self) -> bool:
        return self._optimised_error <= self.tolerance

    @cached_property
    def _optimised_error(self) -> float:
        try:
            return self.check(self._open_fallback(True).run, same_noise=True).error
        except IntarsiaError:
            return math.inf
        finally:
            release_pages()

    def _run(self, step: HostStep, sample: Mapping[str, Array]) -> dict[str, Any]:
        return dict(zip(self._graph.outputs, step.run([sample[name] for name in self._graph.inputs]), strict=True))

    @cached_property
    def _random_outputs(self) -> set[str]:
        """An output may pass through random ops and still be fixed. A few draws show that only of many floats."""
        drawn, noise = self._graph.reached_from(lambda node: node.random), self.float_tolerance / 10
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


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def _open_reference(model: Model) -> Runner:
    inputs = model.sized.inputs
    if model.module:
        from intarsia.frontend.stablehlo.xla import XlaExecutable  # needs JAX

        executable = XlaExecutable(model.module)
        return lambda sample: list(map(widen_array, executable.run([sample[name] for name in inputs])))
    session = reference_session(model.for_runtimes)
    return lambda sample: session.run(widen_feeds({name: sample[name] for name in inputs}))


def _cases(model: Model, samples: list[dict[str, Array]]) -> list[Case]:
    """The first sample must run. The others were made from it, and are dropped if they do not."""
    remedy = "check the arrays given with --inputs" if model.samples else "pass real ones with --inputs FILE.npz"
    cases: list[Case] = []
    try:
        run = _open_reference(model)
        for sample in reversed(samples):  # in the order of `check`, since each run draws new noise
            cases.insert(0, (sample, dict(zip(model.sized.outputs, run(sample), strict=True))))
            release_pages()
    except RuntimeRefusalError as error:
        if failed := len(samples) - len(cases) - 1:
            return _cases(model, samples[:failed] + samples[failed + 1 :])
        raise BadInputError(f"the model fails on the sample inputs: {error}; {remedy}") from error
    floats = [value for value in cases[0][1].values() if _is_float_tensor(value)]
    if any(value.size for value in floats) and all(np.isnan(value).all() for value in floats):
        raise BadInputError(f"the model gives only NaN on the sample inputs, so nothing can be checked; {remedy}")
    return cases
