"""Lowers a module to an ONNX model. Calls are inlined, and each tensor is named after the value that it stands for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError
from intarsia.frontend.stablehlo import elementwise, movement, products, reductions
from intarsia.frontend.stablehlo.attributes import (
    SDY_CONSTRAINTS,
    is_hlo_constraint,
    result_metadata,
    signature_metadata,
)
from intarsia.frontend.stablehlo.exact import spell_out
from intarsia.frontend.stablehlo.files import result_name
from intarsia.frontend.stablehlo.mlir import Module
from intarsia.frontend.stablehlo.program import Block, Op, Program, UnsupportedOpError, Value
from intarsia.frontend.stablehlo.tensors import INT64, Builder, Tensor
from intarsia.layout import annotations as keys
from intarsia.layout.annotations import located, set_metadata

MAX_OPS = 200_000  # once calls are inlined
_MAX_CALL_DEPTH = 64
_MAX_ELEMENTS = 1 << 40
_OPSET, _IR_VERSION = 20, 10
_MOST_NAMED = 12

_LOWERERS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    **elementwise.LOWERERS,
    **movement.LOWERERS,
    **products.LOWERERS,
    **reductions.LOWERERS,
    **dict.fromkeys((*SDY_CONSTRAINTS, keys.WRAPPER, "stablehlo.optimization_barrier"), lambda _, __, *same: [*same]),
}


def import_module(content: bytes) -> onnx.ModelProto:
    """From text or portable bytecode."""
    return _Lowering(Module(content).program()).model()


def _callee(op: Op) -> str | None:
    if op.name == "stablehlo.composite" and op.attributes["name"] not in _LOWERERS:
        return str(op.attributes["decomposition"])
    return str(op.attributes["callee"]) if op.name == "func.call" else None


class _Lowering:
    def __init__(self, program: Program) -> None:
        self._program, self._builder = program, Builder()
        self._refused: dict[str, str] = {}  # each kind of op that cannot be lowered, and where it first stands
        self._clusters: dict[str, str] = {}
        self._sizes: dict[str, int] = {}

    def model(self) -> onnx.ModelProto:
        main = self._program.main
        if self._inlined_size(main.body, 0) > MAX_OPS:
            raise BadInputError(f"the module has more than {MAX_OPS} ops once its calls are inlined; split it")
        inputs = list(map(self._opaque, main.body.arguments))
        for position, (value, tensor) in enumerate(zip(main.body.arguments, inputs, strict=True)):
            tensor.name = str(position)
            if not _is_plain(value):
                raise BadInputError(
                    f"argument {position} has the unsupported type {value.spelling}; "
                    "export the function with fixed shapes, and with plain floats, integers or booleans"
                )
        outputs = self._block(main.body, inputs, "", {})
        if self._refused:
            named = [f"{what} (at {where})" for what, where in self._refused.items()][:_MOST_NAMED]
            raise BadInputError(
                f"the module has unsupported ops: {', '.join(named)}; "
                "rewrite them with those that docs/layouts.md lists, or export the model as ONNX"
            )
        if not outputs:
            raise BadInputError("@main returns nothing, so there is nothing to tune; give it a result")
        spell_out(self._builder)
        graph = _graph(self._builder, inputs, outputs)
        declared = zip([*graph.input, *graph.output], main.argument_attributes + main.result_attributes, strict=True)
        for info, attributes in declared:
            for key, text in signature_metadata(self._program, attributes).items():
                set_metadata(info, key, text)
        for key, text in self._clusters.items():
            set_metadata(graph, key, text)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _inlined_size(self, block: Block, depth: int) -> int:
        if depth > _MAX_CALL_DEPTH:
            raise BadInputError(f"the module's calls are recursive, or over {_MAX_CALL_DEPTH} deep; flatten them")
        callees = list(map(_callee, block.walk()))
        for name in filter(None, callees):
            if name not in self._program.functions:
                raise BadInputError(f"the module calls @{name}, which has no body; define it")
            if name not in self._sizes:
                self._sizes[name] = self._inlined_size(self._program.functions[name].body, depth + 1)
        return sum(1 + self._sizes.get(name or "", 0) for name in callees)

    def _opaque(self, value: Value) -> Tensor:
        return self._builder.new("", (), value.dtype or INT64, value.shape)

    def _block(self, block: Block, given: Sequence[Tensor], prefix: str, outer: Mapping[Value, Tensor]) -> list[Tensor]:
        tensors = {**outer, **dict(zip(block.arguments, given, strict=True))}
        for op in block.ops[:-1]:
            names = [prefix + value.name for value in op.results]
            scope, earlier = names[0] if names else f"{prefix}{op.name}", len(self._builder.tensors)
            try:
                results = self._op(op, [tensors[value] for value in op.operands], scope, tensors)
            except UnsupportedOpError as error:
                self._refused.setdefault(f"{op.name} {error}".strip(), scope)
                results = list(map(self._opaque, op.results))  # the walk goes on, so that one error names them all
            with located(f"{op.name} at {scope}"):
                notes = result_metadata(self._program, op)
            results = list(map(self._annotated, results, notes))
            made = set(self._builder.tensors[earlier:])
            for value, name, tensor in zip(op.results, names, results, strict=True):
                tensors[value] = tensor
                if tensor in made:
                    tensor.name = name
        return [tensors[value] for value in block.ops[-1].operands]

    def _op(self, op: Op, operands: list[Tensor], scope: str, visible: Mapping[Value, Tensor]) -> list[Tensor]:
        self._builder.scope = scope
        if callee := _callee(op):
            function = self._program.functions[callee]
            given = self._with_signature(operands, function.argument_attributes)
            return self._with_signature(self._block(function.body, given, f"{scope}/", {}), function.result_attributes)
        if op.name == keys.CLUSTER and len(op.blocks) == 1 and not op.blocks[0].arguments and op.blocks[0].ops:
            return self._cluster(op, scope, visible)
        if is_hlo_constraint(op):
            return operands
        if op.name == "stablehlo.composite":
            op = replace(op, name=op.attributes["name"], attributes=op.attributes.get("composite_attributes", {}))
        if op.name not in _LOWERERS:
            raise UnsupportedOpError(f"@{target}" if (target := op.attributes.get("call_target_name")) else "")
        for value in op.operands + op.results:
            if not _is_plain(value):
                raise UnsupportedOpError(f"on {value.spelling}")
        results = _LOWERERS[op.name](self._builder, op, *operands)
        results = results if isinstance(results, list) else [results]
        if [(each.dtype, each.shape) for each in results] != [(each.dtype, each.shape) for each in op.results]:
            raise UnsupportedOpError("with these types")
        return results

    def _cluster(self, op: Op, scope: str, visible: Mapping[Value, Tensor]) -> list[Tensor]:
        earlier = len(self._builder.tensors)
        results = self._block(op.blocks[0], (), f"{scope}/", visible)
        if len(results) != len(op.results):
            raise UnsupportedOpError("that does not return its results")
        for tensor in self._builder.tensors[earlier:]:
            tensor.metadata.setdefault(keys.CLUSTER, scope)
        if keys.MESH in op.attributes:
            self._clusters[keys.cluster_key(scope)] = str(op.attributes[keys.MESH])
        return results

    def _with_signature(self, tensors: list[Tensor], listed: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        """A called function's shardings bind too. Its other attributes mean something only on @main."""
        notes = (signature_metadata(self._program, attributes) for attributes in listed)
        kept = ({key: each[key] for key in (keys.SDY_SHARDING, keys.HLO_SHARDING) if key in each} for each in notes)
        return list(map(self._annotated, tensors, kept))

    def _annotated(self, tensor: Tensor, metadata: dict[str, str]) -> Tensor:
        """A node of its own, so that its operand may be placed in another way."""
        if not metadata:
            return tensor
        result = self._builder.new("Identity", [tensor], tensor.dtype, tensor.shape)
        result.metadata |= metadata
        return result


def _is_plain(value: Value) -> bool:
    return value.dtype is not None and math.prod(value.shape) <= _MAX_ELEMENTS


def _graph(builder: Builder, inputs: list[Tensor], returned: list[Tensor]) -> onnx.GraphProto:
    outputs: dict[Tensor, str] = {}
    for position, tensor in enumerate(returned):
        if not tensor.op or tensor in outputs or tensor.metadata.keys() - {keys.CLUSTER}:
            builder.scope = result_name(position)
            tensor = builder.new("Identity", [tensor], tensor.dtype, tensor.shape)
        outputs[tensor] = result_name(position)
    live = set(outputs)
    for tensor in reversed(builder.tensors):
        if tensor in live:
            live.update(tensor.operands)
    names, uses, graph = dict[Tensor, str](), Counter[str](), onnx.GraphProto(name="main")
    for tensor in (each for each in builder.tensors if each in live):
        label = tensor.name or f"{tensor.scope}/{tensor.op or 'constant'}"
        uses[label] += 1
        label += f"_{uses[label]}" * (uses[label] > 1)
        names[tensor] = outputs.get(tensor, label)
        if tensor.value is not None:
            graph.initializer.append(numpy_helper.from_array(tensor.value, label))
        elif tensor.op:
            operands = [names[each] for each in tensor.operands]
            graph.node.append(helper.make_node(tensor.op, operands, [names[tensor]], label, **tensor.attributes))
            for key, text in tensor.metadata.items():
                set_metadata(graph.node[-1], key, text)
    graph.input.extend(_declare(tensor.name, tensor) for tensor in inputs)
    graph.output.extend(_declare(name, tensor) for tensor, name in outputs.items())
    return graph


def _declare(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
