"""How far results are from the reference."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from intarsia.graph.ir import Array, is_float

DEFAULT_TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-1}
_MASK_MAGNITUDE = 1e30  # exporters write "minus infinity" as the least finite float
_FLOAT16_MASK_MAGNITUDE = 6e4  # under its 65504, since a score added to a mask rounds either way
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Difference:
    """The largest absolute error over the largest magnitude; infinite where an exact match is needed and missed."""

    error: float
    detail: str = ""


def worst_difference(results: Mapping[str, Any], expected: Mapping[str, Any]) -> Difference:
    found = [(difference(results[name], value), name) for name, value in expected.items()]
    worst, name = max(found, key=lambda pair: pair[0].error, default=(Difference(0), ""))
    return Difference(worst.error, f"{name!r} {worst.detail}")


def difference(result: Any, expected: Any) -> Difference:
    if isinstance(expected, dict):
        same_keys = isinstance(result, dict) and result.keys() == expected.keys()
        if not same_keys:
            return Difference(math.inf, "has other keys")
        return difference(np.array([result[key] for key in expected]), np.array(list(expected.values())))
    if isinstance(expected, list):
        if not isinstance(result, list) or len(result) != len(expected):
            return Difference(math.inf, "has another length")
        return max(map(difference, result, expected), key=lambda found: found.error, default=Difference(0))
    result, expected = np.asarray(result), np.asarray(expected)
    if result.shape != expected.shape:
        return Difference(math.inf, f"has shape {list(result.shape)}, not {list(expected.shape)}")
    if is_float(expected.dtype) and is_float(result.dtype):
        return _float_difference(result.reshape(-1), expected.reshape(-1))
    if result.dtype != expected.dtype:
        return Difference(math.inf, f"is {result.dtype}, not {expected.dtype}")
    wrong = np.count_nonzero(result != expected)
    return Difference(math.inf, f"differs in {wrong} of {expected.size} values") if wrong else Difference(0)


def _float_difference(result: Array, expected: Array) -> Difference:
    # A float16 mask is as low as float16 goes, and overflows there while the widened reference does not.
    limit = _FLOAT16_MASK_MAGNITUDE if result.dtype == np.float16 else _MASK_MAGNITUDE
    wide = np.promote_types(expected.dtype, np.float32) if expected.dtype.kind == "f" else np.float32
    error = magnitude = 0.0
    for start in range(0, expected.size, _CHUNK):
        ours, theirs = (values[start : start + _CHUNK].astype(wide, copy=False) for values in (result, expected))
        ordinary = np.abs(theirs) < limit
        if not (ordinary.all() and (np.abs(ours) < limit).all()):
            our_signs, their_signs = (np.where(np.abs(side) < limit, 0, np.sign(side)) for side in (ours, theirs))
            if not np.array_equal(our_signs, their_signs, equal_nan=True):
                return Difference(math.inf, "has NaNs or infinities in other places")
            ours, theirs = ours[ordinary], theirs[ordinary]
        error = max(error, float(np.abs(ours - theirs).max(initial=0)))
        magnitude = max(magnitude, float(np.abs(theirs).max(initial=0)))
    relative = error / magnitude if magnitude else error
    return Difference(relative, f"is off by {relative:.1e} of its magnitude")
