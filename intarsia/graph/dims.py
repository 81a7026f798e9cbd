"""Checks the arrays that a caller gives against the types of a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from intarsia.errors import BadInputError
from intarsia.graph.types import ValueType


def check_input(name: str, declared: ValueType, array: Any) -> None:
    """Raise unless the array has the declared rank and fixed sizes."""
    shape = declared.shape
    if shape is not None and (
        len(shape) != array.ndim or any(isinstance(n, int) and n != m for n, m in zip(shape, array.shape, strict=True))
    ):
        raise BadInputError(
            f"input {name!r} has shape {list(array.shape)}, but the model takes {declared}; reshape the array"
        )


def conform(name: str, declared: ValueType, array: Any) -> Any:
    """The array in the input's dtype. NumPy's default widths are converted; a change of value or kind is refused."""
    check_input(name, declared, array)
    dtype = declared.element
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "V" and array.dtype.isbuiltin != 2 and array.dtype.itemsize == dtype.itemsize:
        return array.view(dtype)  # an .npz stores bfloat16 as raw bytes
    if dtype.kind == "O" and array.dtype.kind == "U":
        return array.astype(object)
    if array.dtype.kind in "iub" and dtype.kind in "iub":
        converted = array.astype(dtype)
        if (converted == array).all():
            return converted
    elif array.dtype.kind == "f" and dtype.kind in "fV":
        return array.astype(dtype)
    raise BadInputError(f"input {name!r} is {array.dtype}, but the model takes {declared}; convert the array")


def check_names(given: Mapping[str, Any], inputs: Mapping[str, ValueType] | tuple[str, ...]) -> None:
    for name in given:
        if name not in inputs:
            raise BadInputError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, inputs))}")
