"""The partition rule of the built-in backends that take whatever can be fused."""

from __future__ import annotations

from typing import Any

from intarsia.graph.ir import VIEW_OPS
from intarsia.kernels.lowering import LOWERERS, elementwise, movement, normalization, quantisation, reductions, scans

_LIGHT = sorted({*elementwise.LOWERERS, *movement.LOWERERS, *quantisation.POINTWISE, "Resize", "BatchNormalization"})
# Each of these reads a result once.
_EPILOGUE = sorted({*elementwise.LOWERERS, *quantisation.POINTWISE, *VIEW_OPS, "BatchNormalization"})
_PROLOGUE = sorted({*elementwise.LOWERERS, "BatchNormalization"})
_ROW_WISE = sorted(
    {*reductions.LOWERERS, *normalization.LOWERERS, *quantisation.REDUCTIONS, *scans.LOWERERS} - set(_LIGHT)
)
_HEAVY = sorted(set(LOWERERS) - {*_LIGHT, *_ROW_WISE})
_PRODUCTS = ["Gemm", "MatMul", *quantisation.PRODUCTS]

_SCORES = "Add?(Cast?(Div?(Mul?(MatMul(_, _), const), const)), _)"
# PyTorch's exporter zeroes the rows that a mask has hidden whole.
_WEIGHTS = f"Where(IsNaN($s), const, $s:Cast?(Softmax({_SCORES}))) | Cast?(Softmax({_SCORES}))"
_ATTENTION = f"Reshape?(Transpose?(Reshape?(MatMul({_WEIGHTS}, _), const)), const)"
_ATTENTION_RULE = {
    "rule": "only_valid",
    "max_exits": 1,
    "sub": {"rule": "pattern", "name": "attention", "pattern": _ATTENTION},
}


def fusion_rule() -> dict[str, Any]:
    """Any one node, attention, light ops with reductions, and a product or pool with its views and its epilogue.

    Runtimes use it too, to rival these partitions. Their longer spans come from merging those that are chosen.
    """
    return {
        "rule": "union",
        "subs": [
            {"rule": "pattern", "pattern": "*(...)"},
            {
                "rule": "grow",
                "through": _EPILOGUE,
                "anchors": _HEAVY,
                "feeders": [*VIEW_OPS, "Slice", "DequantizeLinear"],
            },
            _ATTENTION_RULE,
            {"rule": "grow", "through": _LIGHT + _ROW_WISE, "anchors": [], "feeders": []},
        ],
    }


def cpu_fusion_rule() -> dict[str, Any]:
    """Adds convolutions with their prologues, products that read one tensor, and attention with its views."""
    products = {"rule": "grow", "through": _EPILOGUE, "anchors": _PRODUCTS, "feeders": ["DequantizeLinear"]}
    prologues = {"rule": "grow", "through": _EPILOGUE, "anchors": ["Conv"], "feeders": _PROLOGUE}
    siblings = {"rule": "siblings", "sub": products}
    attention = {"rule": "widen", "through": [*VIEW_OPS, "Slice", "Expand", "Mul"], "sub": _ATTENTION_RULE}
    return {"rule": "union", "subs": [*fusion_rule()["subs"], prologues, siblings, attention]}
