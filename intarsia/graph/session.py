"""Runs a graph in unoptimised ONNX Runtime, which is the reference."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from intarsia.devices.cpu import usable_cores
from intarsia.graph.export import to_model, widen
from intarsia.graph.ir import Graph
from intarsia.graph.ort_faults import avoid_faults
from intarsia.graph.ort_session import OrtSession, widen_feeds, with_seeds
from intarsia.graph.quantised import rounds_activations


def reference_session(graph: Graph) -> OrtSession:
    """Nothing is optimised, 16-bit floats are widened, and random ops draw the same noise in every session."""
    graph = widen(graph)
    model, external = to_model(graph)
    avoid_faults(model, graph, optimize=False)
    binary, weights = model.SerializeToString(), {name: graph.constants[name] for name in external}
    if any(node.random for node in graph.nodes):
        binary = with_seeds(binary, repeatable=True)
    # MatMulNBits follows its accuracy level only with packed weights.
    packs = any(node.op == "MatMulNBits" and rounds_activations(graph, node) for node in graph.nodes)
    return OrtSession(binary, weights, usable_cores(), optimize=False, packs_weights=packs)


def evaluate(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The reference outputs of a graph or a region."""
    results = reference_session(graph).run(widen_feeds({name: feeds[name] for name in graph.inputs}))
    return dict(zip(graph.outputs, results, strict=True))
