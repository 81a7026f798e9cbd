"""The names that a spec may use, and the message for one that it may not."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from functools import cache

import numpy as np
import onnx

from intarsia.graph.ir import DType

DTYPE_NAMES = tuple(name.lower() for name, number in onnx.TensorProto.DataType.items() if number)


def unknown_name(what: str, name: object, valid: Iterable[str]) -> str:
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    hint = f"the nearest valid name is {by_lower_case[nearest[0]]!r}" if nearest else "none is defined"
    return f"unknown {what} {name!r}; {hint}"


def check_name(what: str, name: str, valid: Iterable[str]) -> str:
    if name not in valid:
        raise ValueError(unknown_name(what, name, valid))
    return name


def check_op(op: str) -> str:
    """Any op with a domain passes, since a graph may hold custom ops."""
    if "." not in op and op not in onnx_ops():
        raise ValueError(f"{unknown_name('op', op, onnx_ops())} (write a custom op as domain.Op)")
    return op


def check_dtype(name: str) -> str:
    if name in ("float32", "float64"):
        raise ValueError(f"unknown dtype {name!r}; ONNX calls it {dtype_name(np.dtype(name))!r}")
    return check_name("dtype", name, DTYPE_NAMES)


@cache
def onnx_ops() -> dict[str, set[str]]:
    """Each op of ONNX's own domain, with the attributes that it has had in any opset."""
    ops: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            ops.setdefault(schema.name, set()).update(schema.attributes)
    return ops


@cache
def dtype_name(dtype: DType | None) -> str | None:
    """As in ONNX text: `float`, `float16`, `int64`."""
    if dtype is None:
        return None
    return str(onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype))).lower()
