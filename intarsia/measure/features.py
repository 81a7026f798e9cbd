"""What the cost model is told about a region. Every stored cost keeps these, so no model is needed to read them again.

A feature is a number that is not negative, and one that is left out is 0. Raise `VERSION` when one changes its meaning.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from intarsia.graph.ir import VIEW_OPS, Graph, Node
from intarsia.layout.order import Layouts
from intarsia.measure.work import multiplies_of

VERSION = 1

Features = Mapping[str, float]

_FAMILY = "family:"
_MAIN_TYPE_SHARE = 0.1  # of the bytes; less is a mask, an index or a scale
_POOLS = ("MaxPool", "AveragePool", "LRN")
_ROW_WISE = ("Reduce", "Global", "Arg", "Softmax", "LogSoftmax", "Normalization")  # how their names start or end
_SLOW_FUNCTIONS = ("Erf", "Exp", "Gelu", "Log", "LogSoftmax", "LRN", "Pow", "Sigmoid", "Softmax", "Softplus", "Tanh")
_PICKERS = ("Gather", "GatherND", "Slice")  # they read no more of their operand than they give


def features_of(region: Graph, layouts: Layouts) -> dict[str, float]:
    nodes = [node for node in region.nodes if region.is_static(node)]
    found: Counter[str] = Counter(f"op:{node.op}" for node in region.nodes)
    for node in nodes:
        results = sum(math.prod(region.types[name].dims) for name in node.writes)
        largest = max(math.prod(region.types[name].dims) for name in node.reads + node.writes)
        if multiplies := multiplies_of(region, node):
            found.update(flops=2 * multiplies, product_results=results)
        elif node.kind in _POOLS:
            found["window_reads"] += results * math.prod(node.attr("kernel_shape", [node.attr("size", 1)]))
        elif node.kind not in VIEW_OPS:
            found["elements"] += results if node.kind in _PICKERS else largest
        found["slow_elements"] += results * (node.kind in _SLOW_FUNCTIONS)
    for role, names in (("input", region.inputs), ("weight", region.constants), ("output", region.outputs)):
        for name in (name for name in names if region.types[name].static):
            nbytes = region.types[name].nbytes if role == "output" else _bytes_read(region, name)
            found.update({f"{role}_bytes": nbytes, f"type:{region.types[name].element.name}": nbytes})
            found[f"permuted_{role}s"] += name in layouts
    main = max(nodes, key=lambda node: (multiplies_of(region, node), node.kind in _POOLS), default=None)
    extents = _loop_extents(region, main, layouts) if main else {}
    family = _family([node.op for node in region.nodes], extents)
    return {"version": VERSION, _FAMILY + family: 1, **extents, **+found}


def coarse_features(ops: str, shapes: Sequence[Sequence[int]]) -> dict[str, float]:
    """For a cost that was stored with only its ops, joined by `+`, and the shapes of its operands and results."""
    sizes, names = [float(math.prod(min(n, 2**31) for n in shape[:8])) for shape in shapes] or [0], ops.split("+")
    last = shapes[-1][-1] if shapes and shapes[-1] else 1
    found = {"input_bytes": 4 * sum(sizes[:-1]), "output_bytes": 4 * sizes[-1], "columns": last}
    if len(shapes) > 2 and shapes[0] and {"Conv", "Gemm", "MatMul"} & set(names):
        found["flops"] = 2 * sizes[-1] * (sizes[1] / max([*shapes[1], 1][0], 1) if "Conv" in names else shapes[0][-1])
    return {_FAMILY + _family(names, {}): 1, **found, **Counter(f"op:{name}" for name in names)}


def family_of(features: Features) -> str:
    """The kind of kernel that does such work."""
    return next((name.removeprefix(_FAMILY) for name in features if name.startswith(_FAMILY)), "")


def variant_of(features: Features) -> Hashable:
    """Within a family, other types run on other instructions, and a dense 3x3 convolution has a cheaper algorithm."""
    types = {name: amount for name, amount in features.items() if name.startswith("type:")}
    main_types = frozenset(name for name, amount in types.items() if amount > _MAIN_TYPE_SHARE * sum(types.values()))
    return family_of(features), main_types, (features.get("window"), features.get("stride")) == (9, 1)


def _family(ops: Sequence[str], extents: Features) -> str:
    if "Conv" in ops:
        if extents.get("groups", 1) > 1 and extents["depth"] == extents["window"]:
            return "depthwise convolution"
        return "pointwise convolution" if extents.get("window") == 1 else "convolution"
    if ops.count("MatMul") > 1 and "Softmax" in ops:
        return "attention"
    if any("MatMul" in op or "Conv" in op or op in ("Gemm", "Einsum") for op in ops):
        return "product"
    if any(op in _POOLS for op in ops):
        return "pool"
    row_wise = any(op.startswith(_ROW_WISE) or op.endswith(_ROW_WISE) for op in ops if op != "BatchNormalization")
    return "reduction" if row_wise else "elementwise"


def _bytes_read(region: Graph, name: str) -> int:
    readers, known = [region.nodes[index] for index in region.consumers.get(name, ())], region.types[name]
    if all(node.kind in _PICKERS and node.inputs[0] == name and region.is_static(node) for node in readers):
        return min(known.nbytes, sum(region.types[node.outputs[0]].nbytes for node in readers))
    return known.nbytes


def _loop_extents(region: Graph, node: Node, layouts: Layouts) -> dict[str, float]:
    """Of the region's main node, as a batch of products if it multiplies."""
    result, multiplies = region.types[node.writes[0]].dims, multiplies_of(region, node)
    extents: dict[str, float] = {
        "stride": math.prod(node.attr("strides", [1])) if node.kind in ("Conv", *_POOLS) else 1
    }
    if multiplies and node.kind == "Conv":
        window = math.prod(region.types[node.inputs[1]].dims[2:])
        extents |= {"columns": result[1], "window": window, "groups": node.attr("group", 1), "width": result[-1]}
    elif multiplies:
        extents |= {"columns": (1, *result)[-1], "batch": math.prod(region.types[node.inputs[1]].dims[:-2])}
    else:
        order = layouts.get(region.outputs[0], ()) if region.outputs else ()
        extents["columns"] = result[order[-1]] if order and len(order) == len(result) else (1, *result)[-1]
        extents["window"] = math.prod(node.attr("kernel_shape", [1])) if node.kind in _POOLS else 1
    size = math.prod(result)
    rows = size // max(extents["columns"] * extents.get("batch", 1), 1)
    return {**extents, "rows": rows, "depth": multiplies // max(size, 1)}
