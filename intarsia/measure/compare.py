"""How far results are from the reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from intarsia.graph.ir import Array, DType, is_float

DEFAULT_TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-1, "int8": 1e-4, "int4": 1e-4}
_MASK_MAGNITUDE = 1e30  # exporters write "minus infinity" as the least finite float
_FLOAT16_MASK_MAGNITUDE = 6e4  # under its 65504, since a score added to a mask rounds either way
_CHUNK = 1 << 16

_LEAST_NEIGHBOURS = 8  # nonzero values; fewer might all be small by chance, as sums of large terms
_HEADROOM = 4  # the terms of a sum may be this much larger than any result near it
_FLOAT32_NOISE = 2e-6  # of the largest value; what rounding may leave in a result that cancels
_ABSOLUTE_NOISE = 3e-7  # the reference's Sigmoid, Tanh and Erf are no more accurate than this in their tails
_SIGMOID_STEP = 2**-25  # it adds 0.5 last, so even its smallest results are multiples of this
_SIGMOID_SCALE = 2**-7  # at which that noise is within float32's tolerance
_OUTLIER_EXPONENT = 10  # outliers are at least 512,
_OUTLIER_GAP = 6  # and over this many powers of two above all the rest


@dataclass(frozen=True)
class Difference:
    """The largest error relative to the values near it; infinite where an exact match is needed and missed."""

    error: float
    detail: str = ""
    compared: bool = True  # False if there was no value to compare


NOT_COMPARED = Difference(0, compared=False)


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda found: (found.error, found.compared), default=NOT_COMPARED)


def worst_difference(results: Mapping[str, Any], expected: Mapping[str, Any]) -> Difference:
    found = {name: difference(results[name], value) for name, value in expected.items()}
    return worst(replace(each, detail=f"{name!r} {each.detail}") for name, each in found.items())


def difference(result: Any, expected: Any) -> Difference:
    if isinstance(expected, dict):
        same_keys = isinstance(result, dict) and result.keys() == expected.keys()
        if not same_keys:
            return Difference(math.inf, "has other keys")
        return difference(np.array([result[key] for key in expected]), np.array(list(expected.values())))
    if isinstance(expected, list):
        if not isinstance(result, list) or len(result) != len(expected):
            return Difference(math.inf, "has another length")
        return worst(map(difference, result, expected))
    result, expected = np.asarray(result), np.asarray(expected)
    if result.shape != expected.shape:
        return Difference(math.inf, f"has shape {list(result.shape)}, not {list(expected.shape)}")
    floats = is_float(expected.dtype) and is_float(result.dtype)
    if not floats and result.dtype != expected.dtype:
        return Difference(math.inf, f"is {result.dtype}, not {expected.dtype}")
    if not expected.size:
        return NOT_COMPARED
    if floats:
        return _float_difference(result, expected)
    wrong = np.count_nonzero(result != expected)
    return Difference(math.inf, f"differs in {wrong} of {expected.size} values") if wrong else Difference(0)


def ordinary_values(result: Array, expected: Array) -> tuple[Array, Array] | None:
    """Both as wide floats, with zeros for NaNs and infinities. None if they have those in different places."""
    # A float16 mask is as low as float16 goes, and overflows there while the widened reference does not.
    limit = _FLOAT16_MASK_MAGNITUDE if result.dtype == np.float16 else _MASK_MAGNITUDE
    ours, theirs = (side.astype(_wide(expected), copy=False) for side in (result, expected))
    our_signs, their_signs = (np.where(np.abs(side) < limit, 0, np.sign(side)) for side in (ours, theirs))
    if not np.array_equal(our_signs, their_signs, equal_nan=True):
        return None
    return np.where(their_signs == 0, ours, 0), np.where(their_signs == 0, theirs, 0)


def scales(sizes: Array) -> tuple[Array, Array]:
    """For each magnitude, the largest of its kind, and the scale of its neighbours. Both broadcast to `sizes`.

    Masks and other outliers are one kind, and the rest another. An element's neighbours share one of its indices, as
    a row, a column or a channel does, and the smallest such group counts.
    """
    if (outliers := _outliers(sizes)) is not None:
        high, low = _scales(np.where(outliers, sizes, 0)), scales(np.where(outliers, 0, sizes))
        return np.where(outliers, high[0], low[0]), np.where(outliers, high[1], low[1])
    return _scales(sizes)


def _scales(sizes: Array) -> tuple[Array, Array]:
    largest = near = np.asarray(sizes.max() or 1)
    nonzero = sizes > 0
    for axis, length in enumerate(sizes.shape):
        if length > 1:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            run = math.ceil(_LEAST_NEIGHBOURS * length / sizes.size)  # of indices, where one has too few elements
            starts = np.arange(0, max(length - run, 0) + 1, run)
            peaks = np.maximum.reduceat(sizes.max(others), starts)
            counts = np.add.reduceat(nonzero.sum(others), starts)
            groups = np.where(counts >= _LEAST_NEIGHBOURS, _HEADROOM * peaks, largest)
            near = np.minimum(near, np.expand_dims(np.repeat(groups, np.diff(starts, append=length)), others))
    return largest, near


def _outliers(sizes: Array) -> Array | None:
    if sizes.max() < 2 ** (_OUTLIER_EXPONENT - 1):
        return None
    exponents = np.maximum(np.frexp(sizes)[1], 0)
    used = np.flatnonzero(np.bincount(exponents.reshape(-1)))
    for start in used[1:][(np.diff(used) > _OUTLIER_GAP) & (used[1:] >= _OUTLIER_EXPONENT)]:
        rest = np.where(exponents < start, sizes, 0)
        # Among large values of many sizes, a few small ones are sums that happened to cancel.
        if np.count_nonzero(rest) >= _LEAST_NEIGHBOURS or used[-1] - start < 2:
            return np.asarray(exponents >= start)
    return None


def _wide(values: Array) -> DType:
    return np.promote_types(values.dtype if values.dtype.kind == "f" else np.float32, np.float32)


def _float_difference(result: Array, expected: Array) -> Difference:
    error = _rounding_error(result.reshape(-1), expected.reshape(-1))
    if error is None:
        if (pair := ordinary_values(result, expected)) is None:
            return Difference(math.inf, "has NaNs or infinities in other places")
        errors, (largest, near) = np.abs(pair[0] - pair[1]), scales(np.abs(pair[1]))
        noise = np.maximum(_FLOAT32_NOISE * largest, _ABSOLUTE_NOISE)
        if largest.max() < _SIGMOID_SCALE and not (pair[1] % _SIGMOID_STEP).any():  # as when a detector finds nothing
            largest = np.asarray(_SIGMOID_SCALE)
        with np.errstate(over="ignore"):
            error = float(max((errors / largest).max(), ((errors - noise) / near).max()))
    return Difference(error, f"is off by {error:.1e} of the values near the error")


def _rounding_error(result: Array, expected: Array) -> float | None:
    """The usual case, in one pass: no outliers, and no error beyond float32's noise. Otherwise None."""
    error = largest = 0.0
    for start in range(0, expected.size, _CHUNK):
        ours, theirs = (side[start : start + _CHUNK].astype(_wide(expected), copy=False) for side in (result, expected))
        size = float(np.abs(theirs).max())
        if not size < 2 ** (_OUTLIER_EXPONENT - 1) or math.isnan(off := float(np.abs(ours - theirs).max())):
            return None
        error, largest = max(error, off), max(largest, size)
    return error / (largest or 1) if error <= _FLOAT32_NOISE * largest else None
