"""The shapes of graph that may be one cuBLASLt call. `regions.py` has the last word on each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from intarsia.backends.cuda.convolution import CONVOLUTION_PATTERNS
from intarsia.backends.cuda.support import pattern_table

# A pattern gives only its first match, so each depth of operand has patterns of its own.
_VIEW = "Reshape(Transpose(Reshape(_, _)), _) | Transpose(Reshape(_, _)) | Transpose(_) | Reshape(_, _)"
_OPERANDS = ("_", "Transpose(_) | _", f"Mul({_VIEW} | _, const) | {_VIEW} | _")

_CUBE = "Pow($x, const) | Mul(Mul($x, $x), $x)"
_GATE = f"Add(Erf(Div($x, const) | Mul($x, const)) | Tanh(Mul(Add($x, Mul({_CUBE}, const)), const)), const)"
_LINEAR = "Add?(MatMul(_, const) | Gemm(_, const, ...), const)"


def product_rule() -> Mapping[str, Any]:
    siblings = {"rule": "siblings", "name": "siblings", "sub": pattern_table([_LINEAR])}
    return {"rule": "union", "subs": [pattern_table([*_product_patterns(), *CONVOLUTION_PATTERNS]), siblings]}


def _product_patterns() -> list[str]:
    patterns = ["com.microsoft.MatMulNBits(...)"]
    for operand in _OPERANDS:
        product = f"(MatMul({operand}, {operand}) | Gemm({operand}, {operand}, ...))"
        scaled = f"Div?(Mul?(Reshape?({product}, _), const), const)"
        total = f"Add?(Add?({scaled}, _), _)"
        patterns += [
            product,
            total,
            f"Reshape?(Add?({product}, const), _)",  # which leaves a residual to the kernel that normalises it
            f"Cast({scaled})",
            f"Add(_, Add?({scaled}, _))",  # the second of two products that are added
            f"Reshape(Transpose({product}), _)",
            f"Relu({total})",
            f"Gelu({total})",
            f"Mul(Mul($x:{total}, {_GATE}), const)",
            f"Mul(Mul($x:{total}, const), {_GATE})",
            f"Mul($x:{total}, Mul({_GATE}, const))",
        ]
    return patterns
