"""What the three GPU backends share."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import HALF_TYPES, DType, Graph, Node, is_float
from intarsia.graph.sizes import Extent, lowest
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.operands import Operand


def family_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def sizes_of(region: Graph) -> tuple[Extent, ...]:
    return tuple(symbol.size for symbol in region.symbols)


def accepted(offered: Sequence[Layouts], describe: Callable[[Layouts], object]) -> list[Layouts]:
    """The layouts for which a call can be described. If there is none, the first refusal is raised."""
    taken, refusals = [], []
    for layouts in offered:
        try:
            describe(layouts)
            taken.append(layouts)
        except UnsupportedError as refusal:
            refusals.append(refusal)
    if refusals and not taken:
        raise refusals[0]
    return taken


def pattern_table(patterns: Sequence[str], rules: Sequence[Mapping[str, Any]] = ()) -> Mapping[str, Any]:
    """A rule for the matches that have one result and hide no value that is needed elsewhere."""
    table = {"rule": "union", "subs": [*({"rule": "pattern", "pattern": pattern} for pattern in patterns), *rules]}
    distinct = {"rule": "combine", "sub": table, "combiners": []}  # with no combiner, it only drops repeats
    return {"rule": "only_valid", "sub": distinct, "max_exits": 1}


def library_anchor(region: Graph, kinds: Sequence[str], library: str) -> tuple[Node, DType]:
    """The region's one heavy node and its element type, after the checks that hold for any library call."""
    anchors = [node for node in region.nodes if node.kind in kinds]
    if len(anchors) != 1:
        raise UnsupportedError(f"a {library} call holds one {' or '.join(kinds)}, and the region has {len(anchors)}")
    if len(region.outputs) != 1:
        raise UnsupportedError(f"a {library} call has one result, and the region has {len(region.outputs)}")
    for node in region.nodes:
        if not region.is_static(node):
            raise UnsupportedError(f"the shapes of {node.kind} are known only at run time")
        if "broadcast" in node.attributes and node.kind != "Gemm":
            raise UnsupportedError("broadcasting by attribute predates opset 7")
    if any(region.types[name].ranged and is_float(value.dtype) for name, value in region.constants.items()):
        raise UnsupportedError(f"{library} takes no factor or operand that is worked out from run-time sizes")
    if any(0 in map(lowest, region.types[name].extents) for name in anchors[0].reads + anchors[0].writes):
        raise UnsupportedError(f"{library} takes no empty tensor")
    dtype = region.types[anchors[0].outputs[0]].element
    if dtype != np.float32 and dtype not in HALF_TYPES:
        raise UnsupportedError(f"{library} is used for float32, float16 and bfloat16, not for {dtype}")
    return anchors[0], dtype


def operand_of(region: Graph, name: str, constants: list[str]) -> Operand:
    """A constant is added to `constants` if it is not yet there."""
    if name in region.inputs:
        return "input", region.inputs.index(name)
    if name not in region.constants:
        raise UnsupportedError(f"the call cannot compute an operand with {region.nodes[region.producer[name]].kind}")
    if name not in constants:
        constants.append(name)
    return "constant", constants.index(name)
