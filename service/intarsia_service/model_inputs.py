"""Reads a stored model's inputs, without importing its graph. It runs outside the API's process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import onnx

from intarsia.api.model_inputs import InputTrial, ModelInputs
from intarsia.errors import BadInputError
from intarsia.frontend.files import read_arrays, read_model
from intarsia.frontend.importer import check_size
from intarsia.graph.dims import check_names, conform
from intarsia.graph.ir import ValueType
from intarsia.graph.protos import type_from_proto
from intarsia_service.store_location import StoreLocation

_SHAPE_OPERAND_BYTES = 4096


def read_inputs(location: StoreLocation, graph_id: str, trial: InputTrial) -> ModelInputs:
    """Those that have no default. Raises if the model cannot take the trial's sizes or its sample."""
    with location.opened() as (store, folder):
        store.blobs.copy_to(store.graphs.get(graph_id).model, folder / "model")
        model = read_model(folder / "model")
        types = {value.name: type_from_proto(value.type) for value in model.graph.input}
        sample_dims = {}
        if trial.sample is not None:
            store.blobs.copy_to(trial.sample, folder / "sample")
            sample_dims = _sample_dims(folder / "sample", types)
    if trial.dims:
        _check_sizes(model, trial.dims)
    defaults = {tensor.name for tensor in model.graph.initializer}
    needed = {name: known for name, known in types.items() if name not in defaults}
    return ModelInputs(
        types={name: str(known) for name, known in needed.items()},
        dims=list(dict.fromkeys(symbol for name, known in needed.items() for _, symbol in _symbols(name, known))),
        sample_dims=sample_dims,
    )


def _symbols(name: str, declared: ValueType) -> Iterator[tuple[int, str]]:
    """An input's open axes, named as `bind_dims` names them."""
    for axis, size in enumerate(declared.shape or ()):
        if size is None or isinstance(size, str):
            yield axis, f"{name}:{axis}" if size is None else size


def _sample_dims(file: Path, types: Mapping[str, ValueType]) -> dict[str, int]:
    arrays, sizes = read_arrays(file), dict[str, int]()
    check_names(arrays, types)
    for name, array in arrays.items():
        shape = conform(name, types[name], array).shape
        for axis, symbol in _symbols(name, types[name]):
            if sizes.setdefault(symbol, shape[axis]) != shape[axis]:
                raise BadInputError(
                    f"the array {name!r} makes {symbol!r} {shape[axis]}, but it is {sizes[symbol]} elsewhere in the "
                    "sample; make them agree"
                )
    return sizes


def _check_sizes(model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
    """Of the tensors whose shapes ONNX can infer. A job checks the rest."""
    for value in model.graph.input:
        for axis, symbol in _symbols(value.name, type_from_proto(value.type)):
            if symbol in dims:
                value.type.tensor_type.shape.dim[axis].dim_value = dims[symbol]
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > _SHAPE_OPERAND_BYTES:
            tensor.ClearField("raw_data")  # inference copies the model several times
    with suppress(onnx.shape_inference.InferenceError):  # ONNX Runtime decides whether the model is at fault
        model = onnx.shape_inference.infer_shapes(model)
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        check_size(value.name, type_from_proto(value.type))
