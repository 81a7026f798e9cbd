"""What a model must satisfy to be stored. It is checked by its outline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from intarsia.errors import BadInputError
from intarsia.frontend.files import all_tensors, check_range, external_range, read_model
from intarsia.frontend.outline import TOO_DEEP, TOO_MANY_NODES
from intarsia.limits import MAX_GRAPH_DEPTH, MAX_NODES, MAX_TENSOR_BYTES

_ITEM_BYTES = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code).itemsize for code in onnx.helper.get_all_tensor_dtypes()
}


def check_outline(outline: Path, sizes: Mapping[str, int] | None) -> None:
    """`sizes` are those of the weight files, by location, or None if they were omitted."""
    model = read_model(outline)
    graphs = _graphs(model)
    if sum(len(graph.node) for graph in graphs) + sum(len(function.node) for function in model.functions) > MAX_NODES:
        raise BadInputError(TOO_MANY_NODES)
    for name, code, dims in _declared_tensors(model, graphs):
        if (
            math.prod(max(size, 1) for size in dims[:64]) * _ITEM_BYTES.get(code, 1) > MAX_TENSOR_BYTES
            and 0 not in dims
        ):
            raise BadInputError(
                f"tensor {name!r} is declared with shape {list(dims[:64])}, over the limit of "
                f"{MAX_TENSOR_BYTES >> 30} GiB; use smaller sizes"
            )
    ranges = [(tensor.name, found) for tensor in all_tensors(model) if (found := external_range(tensor))]
    if sizes is None:
        return
    locations = {found.location for _, found in ranges}
    if missing := locations - sizes.keys():
        raise BadInputError(
            f"weights: the weight file {min(missing)!r} is missing; send each file to PUT /v1/blobs/{{sha256}}, "
            "then post a JSON manifest that lists it under `weights`"
        )
    # Workers write each entry to disk, and only the model's own locations are known to stay inside its folder.
    if unused := sizes.keys() - locations:
        raise BadInputError(f"weights: the model has no weight file {min(unused)!r}; remove it from the manifest")
    for name, found in ranges:
        check_range(name, found, sizes[found.location])


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    graphs, nodes = (
        [model.graph],
        [*model.graph.node, *(node for function in model.functions for node in function.node)],
    )
    for _ in range(MAX_GRAPH_DEPTH + 1):
        bodies = [attribute.g for node in nodes for attribute in node.attribute if attribute.HasField("g")]
        if not bodies:
            return graphs
        graphs += bodies
        nodes = [node for body in bodies for node in body.node]
    raise BadInputError(TOO_DEEP)


def _declared_tensors(
    model: onnx.ModelProto, graphs: Sequence[onnx.GraphProto]
) -> Iterator[tuple[str, int, Sequence[int]]]:
    """A size that is not fixed stands as 1."""
    for value in (*model.graph.input, *model.graph.output):
        tensor_type = value.type.tensor_type
        dims = [axis.dim_value if axis.HasField("dim_value") else 1 for axis in tensor_type.shape.dim]
        yield value.name, tensor_type.elem_type, dims
    for tensor in all_tensors(model):
        yield tensor.name, tensor.data_type, tensor.dims
    for sparse in (sparse for graph in graphs for sparse in graph.sparse_initializer):
        yield sparse.values.name, sparse.values.data_type, sparse.dims
