"""A compiler with kernels of its own asks for the best partition of a model, over REST alone.

    python examples/compiler_round_trip.py http://127.0.0.1:8000 model.onnx

ONNX's reference evaluator stands in for the compiler. The model must be one file, with fixed shapes.
"""

from __future__ import annotations

import json
import platform
import sys
import timeit
from pathlib import Path

import httpx2
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

SPEC = {
    "name": "evaluator",
    "costs": "reported",
    "rule": {
        "rule": "union",
        "subs": [
            {"rule": "pattern", "pattern": "*(...)"},
            {
                "rule": "only_valid",
                "max_exits": 1,
                "sub": {"rule": "pattern", "pattern": "Relu(Conv(...) | Add(_, _))"},
            },
        ],
    },
}
TARGET = {
    "device": {"kind": "cpu", "model": platform.machine(), "isa": "python"},
    "backend_version": onnx.__version__,
}


def compile_and_time(model: onnx.ModelProto) -> float:
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim]
        feeds[value.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    evaluator = ReferenceEvaluator(model)
    return min(timeit.repeat(lambda: evaluator.run(None, feeds), number=1, repeat=3)) * 1e6


def main(url: str, model: Path) -> None:
    with httpx2.Client(base_url=url, timeout=120) as service:

        def post(path: str, **request: object) -> httpx2.Response:
            response = service.post(path, **request)
            if response.is_error:
                sys.exit(response.json()["detail"])
            return response

        graph = post("/v1/graphs", content=model.read_bytes()).json()["id"]
        candidates = post(f"/v1/graphs/{graph}/candidates", json={"spec": SPEC, **TARGET}).json()["items"]

        # Equal keys share a cost, within this model and with every model before it.
        by_key = {candidate["cost_key"]: candidate for candidate in candidates if not candidate["refused"]}
        known = post("/v1/costs/lookup", json={"keys": list(by_key)}).json()["results"]
        costs = []
        for (key, candidate), row in zip(by_key.items(), known, strict=True):
            if row is None:
                region = post(f"/v1/graphs/{graph}/region", json={"nodes": candidate["nodes"]}).content
                cost = compile_and_time(onnx.load_from_string(region))
                costs.append({"key": key, "ops": candidate["ops"], "shapes": candidate["shapes"], "cost_us": cost})
        post("/v1/costs", json={"backend": SPEC["name"], **TARGET, "costs": costs})

        solution = post("/v1/solve", json={"graph_id": graph, "candidates": candidates, "launch_penalty": 1.0}).json()
        chosen = [candidate["nodes"] for candidate in candidates if candidate["id"] in solution["cover"]]
        print(json.dumps({"timed": len(costs), "total_us": solution["total_cost"], "partitions": chosen}, indent=1))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
