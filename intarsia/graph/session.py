"""Runs a graph in unoptimised ONNX Runtime, which is the reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from intarsia.devices.cpu import usable_cores
from intarsia.graph.export import to_model, widen
from intarsia.graph.ir import Graph
from intarsia.graph.ort_session import OrtSession, widen_feeds


def reference_session(graph: Graph) -> OrtSession:
    """Nothing is optimised, and 16-bit floats are widened."""
    graph = widen(graph)
    model, external = to_model(graph)
    weights = {name: graph.constants[name] for name in external}
    return OrtSession(model.SerializeToString(), weights, usable_cores(), optimize=False)


def evaluate(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The reference outputs of a graph or a region."""
    results = reference_session(graph).run(widen_feeds({name: feeds[name] for name in graph.inputs}))
    return dict(zip(graph.outputs, results, strict=True))
