"""A compiler with kernels of its own asks for the best partition of a model, over REST alone.

    python examples/compiler_round_trip.py http://127.0.0.1:8000 model.onnx

It has a host, which runs any node, and an accelerator with a memory of its own. ONNX's reference evaluator plays both,
and the accelerator is taken to be ten times as fast. The model must be one file, with fixed shapes.
"""

from __future__ import annotations

import json
import platform
import sys
import timeit
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

ANY_NODE = {"rule": "pattern", "pattern": "*(...)"}
FUSED = {"rule": "only_valid", "max_exits": 1, "sub": {"rule": "pattern", "pattern": "Relu(Conv(...) | Add(_, _))"}}
# A backend's name is also that of its memory space.
BACKENDS = {
    "host": ({"kind": "cpu", "model": platform.machine()}, ANY_NODE),
    "npu": ({"kind": "npu", "model": "Example NPU"}, {"rule": "union", "subs": [ANY_NODE, FUSED]}),
}
NPU_OPS = {"Add", "Conv", "Gemm", "MatMul", "Relu"}
NPU_SPEED_UP = 10
TRANSFERS = [  # in microseconds: 5 to start, and then 10 GB/s
    {"source": "host", "target": "npu", "cost": 5, "cost_per_byte": 1e-4},
    {"source": "npu", "target": "host", "cost": 5, "cost_per_byte": 1e-4},
]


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

        def cost_of(candidate: dict[str, Any]) -> dict[str, Any]:
            on_npu = candidate["spec"] == "npu"
            if on_npu and (lacking := set(candidate["ops"].split("+")) - NPU_OPS):
                return {"unsupported": f"there is no kernel for {min(lacking)}"}
            region = post(f"/v1/graphs/{graph}/region", json={"nodes": candidate["nodes"], "folded": True}).content
            cost = compile_and_time(onnx.load_from_string(region)) / (NPU_SPEED_UP if on_npu else 1)
            return {"cost_us": cost, "ops": candidate["ops"], "features": candidate["features"]}

        graph = post("/v1/graphs", content=model.read_bytes()).json()["id"]
        candidates, reported = [], 0
        for name, (device, rule) in BACKENDS.items():
            target = {"device": device, "backend_version": onnx.__version__}
            asked = {"spec": {"name": name, "costs": "reported", "rule": rule}, "folded": True, **target}
            listed = post(f"/v1/graphs/{graph}/candidates", json=asked).json()["items"]
            candidates += [{**candidate, "layout": name} for candidate in listed]

            # Equal keys share a cost, within this model and with every model before it.
            by_key = {candidate["cost_key"]: candidate for candidate in listed if not candidate["refused"]}
            known = post("/v1/costs/lookup", json={"keys": list(by_key)}).json()["results"]
            costs = [
                {"key": key, **cost_of(by_key[key])} for key, row in zip(by_key, known, strict=True) if row is None
            ]
            reported += post("/v1/costs", json={"backend": name, **target, "costs": costs}).json()["stored"]

        problem = {"candidates": candidates, "conversions": TRANSFERS, "default_layout": "host", "launch_penalty": 1}
        solution = post("/v1/solve", json={"graph_id": graph, "folded": True, **problem}).json()
        answer = {"total_us": solution["total_cost"], "partitions": solution["coalesced"]}
        print(json.dumps({"reported": reported, **answer, "transfers": solution["conversions"]}, indent=1))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
