"""The models that the fault run tunes, and the promises that it checks."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

import intarsia
from intarsia_store.costs import CostQuery

BACKENDS = ["c", "onnxruntime"]
_ROWS = 16


class Tally(NamedTuple):
    faults: int
    plans: int
    costs: int


@dataclass(frozen=True)
class Model:
    """Layers of relu(x @ weights). Models of one width need the same cost keys, whatever their weights."""

    file: Path
    weights: list[np.ndarray]

    @classmethod
    def write(cls, folder, seed, width, short):
        sizes = [8, width] if short else [8, width, 64, width]
        chance = np.random.default_rng(seed)
        weights = [
            chance.normal(0, rows**-0.5, (rows, columns)).astype(np.float32) for rows, columns in pairwise(sizes)
        ]
        nodes = []
        for at in range(len(weights)):
            nodes.append(helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"h{at}"]))
            nodes.append(helper.make_node("Relu", [f"h{at}"], [f"x{at + 1}"]))
        first = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [_ROWS, sizes[0]])
        last = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [_ROWS, width])
        constants = [numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(weights)]
        graph = helper.make_graph(nodes, "layers", [first], [last], constants)
        file = folder / f"model-{seed}.onnx"
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), file)
        return cls(file, weights)

    def verify(self, plan):
        x = np.random.default_rng(0).normal(size=(_ROWS, 8)).astype(np.float32)
        (found,) = intarsia.load_plan(plan).run({"x0": x}).values()
        for weights in self.weights:
            x = np.maximum(x @ weights, 0)
        np.testing.assert_allclose(found, x, rtol=1e-4, atol=1e-5)


class Ledger:
    """Remembers every cost that it has seen stored."""

    def __init__(self):
        self.rows = set()

    def audit(self, store):
        """Returns how many costs there are."""
        page = store.costs.find(CostQuery(limit=1000))
        costs = page.items
        while page.next_cursor:
            page = store.costs.find(CostQuery(cursor=page.next_cursor, limit=1000))
            costs += page.items
        rows = {(cost.key, cost.schedule, cost.cost_us, cost.job_id, cost.created_at) for cost in costs}
        assert self.rows <= rows, f"costs were lost or changed: {self.rows - rows}"
        repeated = [row for row, count in Counter((cost.key, cost.schedule) for cost in costs).items() if count > 1]
        assert not repeated, f"costs were stored twice: {repeated}"
        blamed = [cost.detail for cost in costs if cost.outcome not in ("ok", "unsupported")]
        assert not blamed, f"a fault was blamed on a kernel: {blamed}"
        self.rows = rows
        return len(rows)
