"""A compiler pass that decides its fusions from the team's stored costs, and measures nothing itself.

    python examples/fusion_pass.py http://127.0.0.1:8000 model.onnx

For each product that feeds an activation, it asks what the two cost fused and apart, in the `c` backend of the
service's first CPU worker. Where these very shapes were never measured it takes the nearest that were, and says so.
"""

from __future__ import annotations

import json
import sys

import onnx

import intarsia
from intarsia.api.costs import CompilerTarget

BACKEND = "c"
PRODUCTS = {"Conv", "Gemm", "MatMul"}
ACTIVATIONS = {"Relu", "Sigmoid", "Tanh", "Gelu"}


def fusible_pairs(graph: onnx.GraphProto) -> list[list[str]]:
    # Intarsia calls an unnamed node <op>#<its index in the file>.
    names = [node.name or f"{node.op_type}#{index}" for index, node in enumerate(graph.node)]
    products = {node.output[0]: name for node, name in zip(graph.node, names, strict=True) if node.op_type in PRODUCTS}
    return [
        [products[node.input[0]], name]
        for node, name in zip(graph.node, names, strict=True)
        if node.op_type in ACTIVATIONS and node.input[0] in products
    ]


def main(url: str, model: str) -> None:
    pairs = fusible_pairs(onnx.load(model, load_external_data=False).graph)
    with intarsia.Client(url) as client:
        worker = next(worker for worker in client.workers() if worker.device.kind == "cpu")
        version = next(backend.version for backend in worker.backends if backend.name == BACKEND)
        target = CompilerTarget(device=worker.device, backend_version=version, threads=worker.device.cores)
        # One call for the whole model: each pair fused, and then each of its two nodes alone.
        partitions = [partition for pair in pairs for partition in (pair, *pair)]
        found = client.lookup_nodes(client.upload_graph(model).id, partitions, BACKEND, target, nearest=True)

    decisions = []
    for place, pair in enumerate(pairs):
        costs = found.results[3 * place : 3 * place + 3]
        if None in costs:
            reason = found.reasons[3 * place + costs.index(None)]
            decisions.append({"nodes": pair, "fuse": True, "basis": "default", "reason": reason})
            continue
        fused_us, apart_us = costs[0].cost_us, costs[1].cost_us + costs[2].cost_us
        basis = "measured" if all(cost.exact for cost in costs) else "nearest shapes"
        decisions.append(
            {"nodes": pair, "fuse": fused_us <= apart_us, "basis": basis, "fused_us": fused_us, "apart_us": apart_us}
        )
    print(json.dumps(decisions, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
