"""How far float32's own rounding moves a model's outputs. A deep flow or vocoder can magnify it a thousand times."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from intarsia.graph.ir import Array, Graph
from intarsia.graph.ort_session import widen_feeds
from intarsia.graph.session import reference_session
from intarsia.measure.compare import worst_difference


def rounding_error(graph: Graph, cases: Sequence[tuple[Mapping[str, Array], Mapping[str, Any]]]) -> float:
    """The reference's distance from itself when the last bit of each weight is drawn afresh."""
    random = np.random.default_rng(0)
    weights = {name for node in graph.nodes for name in graph.weights(node)}

    def nudged(value: Array) -> Array:
        bits = value.view(np.uint32)
        inexact = np.isfinite(value) & (bits << 20 != 0)  # zeros, masks and small whole numbers were never rounded
        return np.where(inexact, (bits ^ random.integers(0, 2, bits.shape, np.uint32)).view(np.float32), value)

    constants = {
        name: nudged(value) if name in weights and value.dtype == np.float32 else value
        for name, value in graph.constants.items()
    }
    session, errors = reference_session(replace(graph, constants=constants)), [0.0]
    for sample, expected in cases:
        results = session.run(widen_feeds({name: sample[name] for name in graph.inputs}))
        errors.append(worst_difference(dict(zip(graph.outputs, results, strict=True)), expected).error)
    return max(filter(math.isfinite, errors))
