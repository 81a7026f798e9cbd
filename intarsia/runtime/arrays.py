"""Checks the arrays that a caller gives for a run's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from intarsia.errors import BadInputError
from intarsia.graph.dims import check_names, conform
from intarsia.graph.types import Array, ValueType
from intarsia.runtime.dlpack import adopted, on_gpu, on_host


def checked_inputs(declared: Mapping[str, ValueType], inputs: Mapping[str, Any], kind: str) -> list[Any]:
    """The inputs in the model's order, as arrays of its element types."""
    check_names(inputs, declared)
    arrays = []
    for name, known in declared.items():
        if name not in inputs:
            raise BadInputError(f"input {name!r} is missing; pass an array of type {known}")
        arrays.append(conform(name, known, adopted(name, inputs[name], kind)))
    return arrays


def check_output_name(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise BadInputError(f"the model has no output {name!r}; its outputs are {', '.join(map(repr, names))}")


def checked_outputs(names: Sequence[str], outputs: Mapping[str, Any]) -> dict[str, Array]:
    """NumPy arrays over the caller's memory."""
    arrays = {}
    for name, given in outputs.items():
        check_output_name(name, names)
        if on_gpu(given):
            raise BadInputError(f"output {name!r} is on a GPU; use plan.bind for device arrays")
        if not hasattr(given, "__dlpack__") or not (array := on_host(f"output {name!r}", given)).flags.writeable:
            raise BadInputError(f"output {name!r} cannot be written; pass a writable array")
        arrays[name] = array
    for first, second in combinations(arrays, 2):
        if np.shares_memory(arrays[first], arrays[second]):
            raise BadInputError(f"outputs {first!r} and {second!r} share memory; give each its own")
    return arrays


def deliver(results: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Copies the results that were not computed in the caller's arrays."""
    for name, array in arrays.items():
        if not isinstance(result := results[name], np.ndarray):
            raise BadInputError(f"output {name!r} is no array on the host, so it cannot be written into one")
        if (result.shape, result.dtype) != (array.shape, array.dtype):
            raise BadInputError(f"output {name!r} is {ValueType.of(result)}, but its array is {ValueType.of(array)}")
    for name, array in arrays.items():
        if not np.may_share_memory(array, results[name]):
            array[...] = results[name]
