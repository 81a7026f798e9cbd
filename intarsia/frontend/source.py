"""Reads a model as its author wrote it: symbolic dimensions kept, nothing folded."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError
from intarsia.frontend.files import all_tensors, check_range, external_range, internalize, read_model
from intarsia.graph.ir import Array, Graph, ValueType, nested_graphs
from intarsia.graph.mapped import map_file, spill
from intarsia.graph.protos import constant_value, node_from_proto, opsets_of, report_names, type_from_proto
from intarsia.graph.wiring import check_wiring, topological_order

_UNKNOWN = ValueType(None, None)
_CALLER = "intarsia.caller"


@dataclass(frozen=True)
class Source:
    graph: Graph  # only inputs, outputs and constants have known types
    defaults: dict[str, Array]  # of the inputs that may be left out


def read_source(path: Path) -> Source:
    return take_source(read_model(path), path.parent)


def take_source(model: onnx.ModelProto, folder: Path) -> Source:
    """The model is left without its weights. `folder` has its weight files."""
    try:
        initializers = _take_initializers(model, folder)
        for proto, name in zip(model.graph.node, report_names(model.graph.node), strict=True):
            proto.name = name
        if model.functions:
            model = _inline(model)
        return source_of(model, initializers)
    except BadInputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"the model is malformed ({error}); export it again") from error


def _take_initializers(model: onnx.ModelProto, folder: Path) -> dict[str, Array]:
    """Move the main graph's weights out of the model, and bring all other external data into it."""

    @cache
    def content(location: str) -> Array | None:
        if not (folder / location).is_file():
            return None
        with (folder / location).open("rb") as file:
            return map_file(file)

    def external_bytes(tensor: onnx.TensorProto) -> Array | None:
        found = external_range(tensor)
        if found is None:
            return None
        whole = content(found.location)
        check_range(tensor.name, found, None if whole is None else whole.size)
        assert whole is not None
        return whole[found.offset :][: found.length]

    def loaded(tensor: onnx.TensorProto) -> onnx.TensorProto:
        if (raw := external_bytes(tensor)) is not None:
            internalize(tensor, raw.tobytes())
        return tensor

    mapped, inline = {}, {}
    for tensor in model.graph.initializer:
        dtype, raw = helper.tensor_dtype_to_np_dtype(tensor.data_type), external_bytes(tensor)
        if raw is not None and dtype.isbuiltin == 1:
            mapped[tensor.name] = raw[: math.prod(tensor.dims) * dtype.itemsize].view(dtype).reshape(tensor.dims)
        else:
            inline[tensor.name] = numpy_helper.to_array(loaded(tensor))
    for sparse in model.graph.sparse_initializer:
        values, places = (numpy_helper.to_array(loaded(part)) for part in (sparse.values, sparse.indices))
        dense = inline[sparse.values.name] = np.zeros(sparse.dims, values.dtype)
        dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
    del model.graph.initializer[:], model.graph.sparse_initializer[:]
    model.graph.initializer.extend(onnx.TensorProto(name=name, data_type=1, dims=[0]) for name in {**mapped, **inline})
    for tensor in all_tensors(model):
        loaded(tensor)
    return {**mapped, **spill(inline)}


def _inline(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnx_ir  # slow to import, and seldom needed
    from onnx_ir.passes.common import InlinePass

    functions = {(function.domain, function.name) for function in model.functions}
    for proto in model.graph.node:
        if (proto.domain, proto.op_type) in functions:
            proto.metadata_props.add(key=_CALLER, value=proto.name)  # inlined nodes inherit their call's metadata
    try:
        inlined = onnx_ir.to_proto(InlinePass()(onnx_ir.from_proto(model)).model)
    except (onnx_ir.passes.PassError, onnx_ir.passes.InvariantError, onnx_ir.serde.SerdeError) as error:
        raise BadInputError(f"the model's local functions cannot be inlined: {error.__cause__ or error}") from error
    counts: Counter[str] = Counter()
    for proto in inlined.graph.node:
        for caller in (entry.value for entry in proto.metadata_props if entry.key == _CALLER):
            proto.name = f"{caller}/{proto.op_type}#{counts[caller]}"
            counts[caller] += 1
    for proto, name in zip(inlined.graph.node, report_names(inlined.graph.node), strict=True):
        proto.name = name
    return inlined


def source_of(model: onnx.ModelProto, initializers: dict[str, Array]) -> Source:
    opsets = opsets_of(model)
    declared = {value.name: type_from_proto(value.type) for value in model.graph.input}
    overridable = set(declared) if model.ir_version >= 4 else set()
    defaults = {name: value for name, value in initializers.items() if name in overridable}
    constants = {name: value for name, value in initializers.items() if name not in overridable}
    inputs = tuple(name for name in declared if name not in constants)
    for body in nested_graphs([model.graph])[1:]:
        # Declared shapes are often those of the exporter's example.
        del body.value_info[:]
        for output in body.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
    nodes = []
    for proto in model.graph.node:
        # A copy, since any part of the parsed file keeps all of it in memory.
        node = node_from_proto(onnx.NodeProto.FromString(proto.SerializeToString()), proto.name, opsets)
        if (value := constant_value(node)) is None:
            nodes.append(node)
        else:
            constants[node.outputs[0]] = value
    types = {name: _UNKNOWN for node in nodes for name in node.writes}
    outputs = {value.name: type_from_proto(value.type) for value in model.graph.output}
    check_wiring(nodes, {*inputs, *constants}, outputs)
    types |= {name: ValueType(declared.dtype, None, declared.container) for name, declared in outputs.items()}
    types |= {name: declared[name] for name in inputs} | {
        name: ValueType.of(value) for name, value in constants.items()
    }
    graph = Graph(
        tuple(nodes[index] for index in topological_order(nodes)), inputs, tuple(outputs), types, constants, opsets
    )
    return Source(graph.without_dead_nodes(), defaults)
