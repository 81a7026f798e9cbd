"""Gives every axis of every input a size."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.errors import BadInputError
from intarsia.graph.types import Array, ValueType

if TYPE_CHECKING:  # a plan checks its inputs without importing ONNX
    from intarsia.graph.ir import Graph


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


def resized(graph: Graph, samples: Mapping[str, Array], sizes: Mapping[str, int]) -> dict[str, Array]:
    """The samples, cut or repeated along the dimensions named in `sizes`, so that one set serves every size."""
    check_names(samples, graph.inputs)
    fitted = dict(samples)
    for name, sample in samples.items():
        for axis, symbol in enumerate((graph.types[name].shape or ())[: sample.ndim]):
            size = sizes.get(f"{name}:{axis}" if symbol is None else symbol) if not isinstance(symbol, int) else None
            if size is not None and sample.shape[axis]:
                fitted[name] = fitted[name].take(range(size), axis, mode="wrap")
    return fitted


def bind_dims(graph: Graph, dims: Mapping[str, int], samples: Mapping[str, Array]) -> tuple[Graph, dict[str, int]]:
    """The graph with static inputs, and the size of each symbol. An axis with no symbol is called `<input>:<axis>`."""
    check_names(samples, graph.inputs)
    sizes: dict[str, int] = dict(dims)
    axes: dict[str, list[int | str]] = {}
    for name in graph.inputs:
        declared, sample = graph.types[name], samples.get(name)
        if declared.dtype is None:
            raise BadInputError(f"input {name!r} is not a tensor; export the model with tensors as its inputs")
        if declared.shape is None and sample is None:
            raise BadInputError(f"input {name!r} has no declared shape; pass a sample with --inputs")
        shape = np.shape(samples[name]) if declared.shape is None else declared.shape
        axes[name] = [f"{name}:{axis}" if size is None else size for axis, size in enumerate(shape)]
        if sample is not None:
            check_input(name, declared, sample)
            for symbol, size in zip(axes[name], sample.shape, strict=True):
                if isinstance(symbol, str) and sizes.setdefault(symbol, size) != size:
                    raise BadInputError(
                        f"the sample of input {name!r} makes {symbol!r} {size}, but it is {sizes[symbol]} "
                        "elsewhere; make --dim and --inputs agree"
                    )
    symbols = {symbol: name for name in reversed(axes) for symbol in axes[name] if isinstance(symbol, str)}
    for symbol in dims:
        if symbol not in symbols:
            known = f"it has {', '.join(map(repr, symbols))}" if symbols else "all its shapes are fixed, so drop --dim"
            raise BadInputError(f"the model has no dimension {symbol!r}; {known}")
    if unbound := [symbol for symbol in symbols if symbol not in sizes]:
        causes = ", ".join(f"{symbol!r} of input {symbols[symbol]!r}" for symbol in unbound)
        flags = " ".join(f"--dim {shlex.quote(f'{symbol}=SIZE')}" for symbol in unbound)
        raise BadInputError(f"no size is given for dimension {causes}; pass {flags}, or samples with --inputs")
    bound = {
        name: ValueType(graph.types[name].dtype, tuple(sizes[n] if isinstance(n, str) else n for n in shape))
        for name, shape in axes.items()
    }
    return replace(graph, types={**graph.types, **bound}), sizes
