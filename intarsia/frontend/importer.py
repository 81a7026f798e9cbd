"""Specialises a model to its input shapes: infers every type, and folds constants and shape arithmetic."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.bodies import BODIES, body_source, keeps_types, result_types
from intarsia.frontend.dimensions import Dimension
from intarsia.frontend.expansion import EXPANSIONS
from intarsia.frontend.expansion.control_flow import only_branch
from intarsia.frontend.expansion.writer import Expansion, NodeWriter
from intarsia.frontend.shape_arithmetic import folded_sizes
from intarsia.frontend.sizing import bind_dims, sizes_at
from intarsia.frontend.source import read_source
from intarsia.graph.export import wide_type, with_sizes_as_inputs
from intarsia.graph.ir import HALF_TYPES, RESHAPE_OPS, Array, Graph, Node, ValueType
from intarsia.graph.mapped import spill
from intarsia.graph.ort_session import RuntimeRefusalError
from intarsia.graph.protos import node_to_proto, schema_of, type_from_proto, type_to_proto
from intarsia.graph.session import evaluate, reference_session
from intarsia.graph.shapes import RULES, SizeConflictError, ranged_shapes
from intarsia.graph.sizes import Assignment, Extent, Extents, Size, magnitude, symbols_of, typical, value_at
from intarsia.limits import MAX_TENSOR_BYTES

_MAX_FOLDED_BYTES = 1 << 26  # unless the operands are as large
_MAX_SHAPE_OPERAND = 1024
_EXACT_IN_FLOAT32 = 1 << 24


class _MisfitError(BadInputError):
    """A node cannot run, perhaps because of the sizes at `point`."""

    def __init__(self, message: str, point: Assignment) -> None:
        super().__init__(message)
        self.point = point


def import_model(path: Path, dims: Mapping[str, Dimension]) -> Graph:
    source = read_source(path)
    return specialize_at(*bind_dims(source.graph, dims, [source.defaults]))


def specialize_at(sized: Graph, extents: Mapping[str, Extent]) -> Graph:
    """As `specialize`, for the results of `bind_dims`. A refusal names the dimensions that may be its cause."""

    def listed(point: Assignment) -> str:
        return ", ".join(f"{name}={size}" for name, size in sizes_at(extents, point).items())

    try:
        graph = specialize(sized)
    except _MisfitError as error:
        if not extents:
            raise BadInputError(f"{error}; export the model again, with standard ops") from error
        raise BadInputError(
            f"with {listed(error.point)}, {error}. If the model cannot take these sizes together, narrow them, link "
            "one to the others, as in --dim total=past+seq, or give a range a step, as in --dim height=64..960/32"
        ) from error
    least = {symbol: symbol.low for symbol in graph.symbols}
    shapes = [graph.types[name].shape or () for name in graph.outputs]
    empty = (any(isinstance(n, int | Size) and not value_at(n, least) for n in shape) for shape in shapes)
    if 0 in sizes_at(extents, least).values() and all(empty):
        raise BadInputError(
            f"with {listed(least)}, every output is empty, so there is nothing to tune; use sizes from 1"
        )
    return graph


def specialize(graph: Graph, whole: Collection[str] = (), typed: Collection[Node] = ()) -> Graph:
    """The shapes of the graph's inputs must be numbers or run-time sizes.

    The nodes in `whole` are not expanded, and those in `typed` are left as they are.
    """
    types, constants = dict(graph.types), dict(graph.constants)
    nodes = []
    for name in graph.inputs:
        check_size(name, types[name])
    pending, needed = list(reversed(graph.nodes)), {*graph.consumers, *graph.outputs}
    shared: dict[object, str] = {}
    counts: dict[str, str] = {}  # the size that each of these floats was cast from
    while pending:
        node = pending.pop()
        if node in typed:
            nodes.append(node)
            continue
        if node.kind == "Cast" and types[node.inputs[0]].contents:
            counts[node.outputs[0]] = node.inputs[0]
        single, writer = _alone(node, types, constants, graph), None
        if node.kind == "Range" and (counted := _counting(node, counts, types, constants)):
            writer = _expanded(single, counted, shared, needed)
        elif node.name not in whole and node.kind in EXPANSIONS:
            writer = _expanded(single, EXPANSIONS[node.kind], shared, needed)
        bodies = specialized_bodies(single) if node.kind in BODIES and not writer else {}
        usable = {attribute: body for attribute, body in bodies.items() if body}
        if len(bodies) == 2 and len(usable) == 1 and not single.symbols and node.name not in whole:
            writer = _expanded(single, partial(only_branch, attribute=next(iter(usable))), shared, needed)
        if writer:
            pending += reversed(writer.nodes)
            needed.update(name for new in writer.nodes for name in new.reads)
            types.update(writer.types)
            constants.update(writer.constants)
            shared = writer.shared
            continue
        if node.kind == "Dropout" and needed.isdisjoint(node.outputs[1:]):
            node = replace(node, outputs=node.outputs[:1])  # old opsets give its unused mask no shape
        try:
            types.update(_result_types(_alone(node, types, constants, graph)))
            types.update(result_types(single, usable) if usable else {})
            single = _alone(node, types, constants, graph)
            if single.symbols and (sizes := folded_sizes(single)) is not None:
                constants[node.writes[0]], types[node.writes[0]] = size_constant(sizes, types[node.writes[0]])
                continue
            folded = None if single.symbols else _fold(single)
        except SizeConflictError as error:
            raise _MisfitError(f"node {node.name!r} ({node.kind}) cannot run: {error}", error.point) from error
        except RuntimeRefusalError as error:
            operands = ", ".join(str(_at_typical_sizes(types[name])) for name in node.reads)
            message = f"node {node.name!r} ({node.kind} of {operands}) cannot run in ONNX Runtime: {error}"
            raise _MisfitError(message, {}) from error
        if folded is None:
            nodes.append(node)
            for name in node.writes:
                check_size(name, types[name])
        else:
            constants.update(folded)
            types.update({name: ValueType.of(value) for name, value in folded.items()})
    live = replace(graph, nodes=tuple(nodes), types=types, constants=constants).without_dead_nodes()
    made = {
        name: value for name, value in live.constants.items() if name not in graph.constants and value.flags.owndata
    }
    return replace(live, constants={**live.constants, **spill(made)})


def specialized_bodies(single: Graph) -> dict[str, Graph | None]:
    """For a graph of one node. A body that cannot run at these sizes is None, and one that is not understood absent."""
    (node,) = single.nodes
    found: dict[str, Graph | None] = {}
    for attribute in BODIES[node.kind]:
        try:
            body = specialize(body_source(single, attribute))
        except _MisfitError:
            found[attribute] = None
        except (BadInputError, UnsupportedError):
            continue
        else:
            found |= {attribute: body} if keeps_types(node, body) else {}
    return found


def _counting(
    node: Node, counts: Mapping[str, str], types: Mapping[str, ValueType], constants: Mapping[str, Array]
) -> Expansion | None:
    """A Range of floats up to a run-time size is a Range of whole numbers, whose length a formula gives."""
    sizes = [types[counts[name]].contents[0] if name in counts else None for name in node.inputs]
    dtype = types[node.inputs[0]].dtype
    if dtype not in (np.float32, np.float64) or not any(sizes):
        return None
    for position, name in enumerate(node.inputs):
        if name in constants and float(constants[name].item()).is_integer():
            sizes[position] = int(constants[name].item())
    if any(size is None or magnitude(size) > _EXACT_IN_FLOAT32 for size in sizes):
        return None
    return lambda w: [w.cast(w.op("Range", *map(w.constant, sizes)), w.dtype())]


def _expanded(
    single: Graph, expansion: Expansion, shared: Mapping[object, str], needed: Collection[str]
) -> NodeWriter | None:
    writer = NodeWriter(single, shared)
    try:
        writer.finish(expansion(writer), needed)
    except UnsupportedError:
        return None
    return writer


def size_constant(sizes: Array, known: ValueType) -> tuple[Array, ValueType]:
    value = np.array(list(map(typical, sizes.flat)), known.element).reshape(sizes.shape)
    return value, replace(known, contents=tuple(sizes.flat) if symbols_of(sizes.flat) else ())


def _at_typical_sizes(known: ValueType) -> ValueType:
    return replace(known, shape=known.dims) if known.static else known


def check_size(name: str, value_type: ValueType) -> None:
    if value_type.static and value_type.nbytes > MAX_TENSOR_BYTES:
        raise BadInputError(
            f"tensor {name!r} would be {_at_typical_sizes(value_type)}, over the limit of "
            f"{MAX_TENSOR_BYTES >> 30} GiB; use smaller sizes"
        )


def _alone(node: Node, types: Mapping[str, ValueType], constants: Mapping[str, Array], graph: Graph) -> Graph:
    own = {name: constants[name] for name in node.reads if name in constants}
    inputs = tuple(dict.fromkeys(name for name in node.reads if name not in own))
    return Graph((node,), inputs, node.writes, {n: types[n] for n in node.reads + node.writes}, own, graph.opsets)


def _result_types(single: Graph) -> dict[str, ValueType]:
    (node,) = single.nodes
    untyped = replace(single, types={**single.types, **dict.fromkeys(node.writes, ValueType(None, None))})
    # A runtime would take a constant's value at the typical sizes for its only one.
    untyped = with_sizes_as_inputs(untyped)
    shapes = ranged_shapes(single) if single.symbols and node.kind in RULES else None
    found = _infer_by_schema(single)
    if any(name not in found or found[name] == ValueType(None, None) for name in node.writes):
        found = _infer_by_runtime(untyped)
    if single.symbols:
        return _ranged_types(single, found, shapes)
    # ONNX's inference does not count Reshape's elements, and gives no shape for some comparisons.
    if node.kind in RULES and (node.kind == "Reshape" or any(known.shape is None for known in found.values())):
        pairs = zip(node.writes, ranged_shapes(single) or (), strict=False)
        found |= {name: replace(found[name], shape=shape) for name, shape in pairs if found[name].shape is None}
    if node.attr("ceil_mode", 0) and all(single.types[name].static for name in node.reads):
        # Before opset 22, ONNX's inference counts a last window that runtimes drop.
        zeros = {name: np.zeros(single.types[name].dims, single.types[name].dtype) for name in single.inputs}
        found = {name: ValueType(found[name].dtype, value.shape) for name, value in evaluate(untyped, zeros).items()}
    # Inference invents symbols, and equal ones from different nodes would tell a runtime that sizes are equal.
    return {
        name: replace(known, shape=tuple(n if isinstance(n, int) else None for n in known.shape))
        if known.shape
        else known
        for name, known in found.items()
    }


def _ranged_types(
    single: Graph, inferred: Mapping[str, ValueType], shapes: Sequence[Extents] | None
) -> dict[str, ValueType]:
    """Inference passes a size along by its name. Where it would have to compute one, a rule of our own does."""
    (node,) = single.nodes
    if node.kind in RULES:
        unknown = [inferred[name].shape and (None,) * len(inferred[name].shape or ()) for name in node.writes]
        pairs = zip(node.writes, shapes or unknown, strict=False)
        return {name: replace(inferred[name], shape=shape) for name, shape in pairs}
    sizes = {str(n): n for known in single.types.values() for n in known.shape or () if isinstance(n, Size)}
    return {
        name: replace(known, shape=tuple(n if isinstance(n, int) else sizes.get(str(n)) for n in known.shape))
        if known.shape
        else known
        for name, known in inferred.items()
    }


def _infer_by_schema(single: Graph) -> dict[str, ValueType]:
    (node,) = single.nodes
    schema = schema_of(node.op, node.domain, single.opsets.get(node.domain, 1))
    if schema is None:
        return {}
    values = {
        name: numpy_helper.from_array(value, name)
        for name, value in single.constants.items()
        if value.size <= _MAX_SHAPE_OPERAND and not single.types[name].contents
    }
    types = {name: type_to_proto(single.types[name]) for name in node.reads}
    opsets = [helper.make_opsetid(*entry) for entry in single.opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node_to_proto(node), types, values, None, opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}  # ONNX Runtime decides whether the node is really at fault
    return {name: type_from_proto(proto) for name, proto in found.items() if name}


def _infer_by_runtime(single: Graph) -> dict[str, ValueType]:
    halves = [known.dtype for known in single.types.values() if known.dtype is not None and known.dtype in HALF_TYPES]
    found = {}
    for output in reference_session(single).outputs:
        if not output.type.startswith("tensor("):
            raise RuntimeRefusalError(f"the type of its result, {output.type}, cannot be inferred")
        dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(output.type[7:-1].upper()))
        # The session saw the halves widened. It also reports an unknown rank as rank 0.
        dtype = halves[0] if halves and dtype == wide_type(halves[0]) else dtype
        found[output.name] = ValueType(dtype, tuple(output.shape) or None)
    return found


def _fold(single: Graph) -> dict[str, Array] | None:
    (node,) = single.nodes
    results = [single.types[name] for name in node.writes]
    if node.kind in ("Shape", "Size") and (operand := single.types[node.inputs[0]]).static:
        sizes = operand.dims[node.attr("start", 0) : node.attr("end")]
        return {node.outputs[0]: np.array(sizes if node.op == "Shape" else math.prod(sizes), np.int64)}
    if single.inputs or node.bodies or node.random or node.op == "DequantizeLinear":
        return None
    if any(result.dtype is None or not result.exchangeable for result in results):
        return None
    limit = max(_MAX_FOLDED_BYTES, 2 * sum(value.nbytes for value in single.constants.values()))
    if sum(result.nbytes for result in results if result.static) > limit:
        return None
    if node.kind in (*RESHAPE_OPS, "Identity") and results[0].static:
        return {node.outputs[0]: single.constants[node.inputs[0]].reshape(results[0].dims)}
    if node.kind == "Transpose":
        return {node.outputs[0]: single.constants[node.inputs[0]].transpose(node.attr("perm")).copy()}
    return {name: np.array(value, single.types[name].dtype) for name, value in evaluate(single, {}).items()}
