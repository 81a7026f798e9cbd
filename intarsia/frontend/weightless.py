"""Reads a model for its structure alone. Its weights become zeros, which take neither memory nor disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from intarsia.errors import BadInputError
from intarsia.frontend.files import all_tensors, check_inside_folder, external_range, internalize
from intarsia.graph.ir import nested_nodes
from intarsia.limits import MAX_TENSOR_BYTES

ReadRange = Callable[[str, int, int], bytes | None]
"""Given a weight file's location, an offset and a length. None if the file is missing."""

_ZEROS = "omitted-weights"
_SMALL = 64  # elements; shapes, axes and scales are no larger
_LARGEST_INDEX_TABLE = 1 << 16


def files_beside(model: Path) -> ReadRange:
    def read(location: str, offset: int, length: int) -> bytes | None:
        if not (file := model.parent / location).is_file():
            return None
        check_inside_folder(model, location)
        with file.open("rb") as stream:
            stream.seek(min(offset, file.stat().st_size))
            return stream.read(length)

    return read


def write_without_weights(model: onnx.ModelProto, read: ReadRange, folder: Path) -> Path:
    """The model is changed. Constants that shapes may be computed from are kept, and brought inside it."""
    nodes = list(nested_nodes([model.graph]))
    scales = {name for node in nodes if node.op_type in ("Resize", "Upsample") for name in node.input}
    lookups = _lookup_indices(model, nodes)
    largest = 0
    for tensor in (each for each in all_tensors(model) if each.data_type != TensorProto.STRING):
        count, indices = math.prod(tensor.dims), tensor.data_type == TensorProto.INT64
        found, nbytes = external_range(tensor), _nbytes(tensor)
        if count <= (_LARGEST_INDEX_TABLE if indices else _SMALL):
            if found is None:
                continue
            if (content := read(found.location, found.offset, nbytes)) is not None:
                internalize(tensor, content)
                continue
            if not tensor.dims or (
                count <= _SMALL and (indices or tensor.name in scales) and tensor.name not in lookups
            ):
                raise BadInputError(
                    f"the value of {tensor.name!r} is part of a cost key, but lies in the omitted file "
                    f"{found.location!r}; provide that file, or save small tensors inside the model"
                )
        tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
        tensor.data_location, largest = TensorProto.EXTERNAL, max(largest, nbytes)
        tensor.external_data.add(key="location", value=_ZEROS)
        tensor.external_data.add(key="length", value=str(nbytes))
    with (folder / _ZEROS).open("wb") as zeros:
        zeros.truncate(largest)  # a sparse file
    (file := folder / "structure.onnx").write_bytes(model.SerializeToString())
    return file


def _lookup_indices(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Constants such as position ids, which only pick values. Indices into a shape have at most one dimension."""
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    tables = {tensor.name for tensor in model.graph.initializer if tensor.data_type != TensorProto.INT64}
    picking, others = set[str](), set[str]()
    for node in nodes:
        for place, name in enumerate(node.input):
            picks = node.op_type.startswith("Gather") and place == 1
            (picking if picks and (ranks.get(name, 0) > 1 or node.input[0] in tables) else others).add(name)
    return picking - others


def _nbytes(tensor: TensorProto) -> int:
    try:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except KeyError:
        raise BadInputError(f"the constant {tensor.name!r} has no known type; export the model again") from None
    packed = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
    nbytes = -(-math.prod(tensor.dims) * packed.get(dtype.name, 8 * dtype.itemsize) // 8)
    if not 0 <= nbytes <= MAX_TENSOR_BYTES:
        raise BadInputError(f"the constant {tensor.name!r} has an impossible shape, {list(tensor.dims)}")
    return int(nbytes)
