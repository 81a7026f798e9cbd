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
from intarsia.frontend.stablehlo import bits, elementwise, movement, products, reductions, sorting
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
from intarsia.frontend.stablehlo.tensors import BOOL, INT64, Body, Builder, Tensor
from intarsia.layout import annotations as keys
from intarsia.layout.annotations import located, set_metadata

MAX_OPS = 200_000  # once calls are inlined
_MAX_CALL_DEPTH = 64
_MAX_ELEMENTS = 1 << 40
_OPSET, _IR_VERSION = 20, 10
_MOST_NAMED = 12
_MOST_UNROLLED_TURNS, _MOST_UNROLLED_TENSORS = 32, 1000  # tuning takes longer with each tensor

_LOWERERS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    **elementwise.LOWERERS,
    **bits.LOWERERS,
    **sorting.LOWERERS,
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
        self._bodies = 0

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
        graph = _graph(Body(self._builder, "", inputs, {}, outputs), {})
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
        if op.name in ("stablehlo.while", "stablehlo.case", "stablehlo.if"):
            if not all(map(_is_plain, op.operands + op.results)):
                raise UnsupportedOpError("on values that are not plain tensors")
            return (self._while if op.name == "stablehlo.while" else self._case)(op, operands, scope, visible)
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

    def _while(self, op: Op, operands: list[Tensor], scope: str, visible: Mapping[Value, Tensor]) -> list[Tensor]:
        """A short loop that counts is unrolled, so that its body is tuned with all the rest."""
        (test, step), b = op.blocks, self._builder
        (entered,) = self._block(test, operands, f"{scope}/test/", visible)
        carried, going, earlier = operands, entered, len(b.tensors)
        for turn in range(_MOST_UNROLLED_TURNS):
            if not going.scalar or len(b.tensors) - earlier > _MOST_UNROLLED_TENSORS or self._holds_loop(step):
                break
            carried = self._block(step, carried, f"{scope}/{turn}/", visible)
            (going,) = self._block(test, carried, f"{scope}/{turn}/test/", visible)
        if going.scalar is False:
            return carried

        def one_turn(given: list[Tensor], outer: Mapping[Value, Tensor]) -> list[Tensor]:
            results = self._block(step, given[2:], "", outer)
            return [*self._block(test, results, "test/", outer), *results]

        counters = [b.constant(2**63 - 1), entered]
        body = self._body(op, [*counters, *operands], visible, one_turn)
        loop = b.new("Loop", [*counters, *operands, *body.captured.values()], BOOL, (), body=body)
        return b.results(loop, [(x.dtype, x.shape) for x in operands])

    def _holds_loop(self, block: Block) -> bool:
        """Whether it holds a loop, which would be tried again in each turn of this one."""
        return any(
            op.name == "stablehlo.while"
            or ((name := _callee(op)) and self._holds_loop(self._program.functions[name].body))
            for op in block.walk()
        )

    def _case(self, op: Op, operands: list[Tensor], scope: str, visible: Mapping[Value, Tensor]) -> list[Tensor]:
        """An index out of range takes the last branch."""
        b, (index,), (first, *others) = self._builder, operands, op.blocks
        if index.dtype == BOOL:
            index = b.apply("Sub", 1, b.cast(index, INT64))
        if index.scalar is not None or not others:
            chosen = op.blocks[index.scalar if index.scalar in range(len(op.blocks)) else -1]
            return self._block(chosen, (), f"{scope}/", visible)
        later = Value("", "", index.dtype, ())
        rest = replace(op, operands=(later,), blocks=tuple(others))
        visible, is_first = {**visible, later: b.apply("Sub", index, 1)}, b.apply("Equal", index, 0, dtype=BOOL)
        yes = self._body(op, [], visible, lambda _, outer: self._block(first, (), "", outer))
        no = self._body(rest, [], visible, lambda _, outer: self._case(rest, [outer[later]], "", outer))
        captured = [*yes.captured.values(), *no.captured.values()]
        choice = b.new("If", [is_first, *captured], BOOL, (), then_branch=yes, else_branch=no)
        return b.results(choice, [(x.dtype, x.shape) for x in yes.outputs])

    def _body(
        self,
        op: Op,
        like: Sequence[Tensor],
        visible: Mapping[Value, Tensor],
        lower: Callable[[list[Tensor], Mapping[Value, Tensor]], list[Tensor]],
    ) -> Body:
        outer, own = self._builder, Builder()
        read = [*op.operands, *(value for block in op.blocks for inner in block.walk() for value in inner.operands)]
        inputs, captured, inside = [own.new("", (), x.dtype, x.shape) for x in like], {}, {}
        for value in dict.fromkeys(value for value in read if value in visible):
            x = visible[value]
            if x.scalar is None:
                inside[value] = own.new("", (), x.dtype, x.shape)
                captured[inside[value]] = x
            else:
                inside[value] = own.expand(own.constant(x.scalar, x.dtype), x.shape)
        self._builder = own
        try:
            outputs = lower(inputs, inside)
        finally:
            self._builder = outer
        spell_out(own)
        self._bodies += 1
        return Body(own, f"body {self._bodies}/", inputs, captured, outputs)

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


def _graph(body: Body, outer: Mapping[Tensor, str]) -> onnx.GraphProto:
    builder, prefix = body.builder, body.prefix
    outputs: dict[Tensor, str] = {}
    for position, tensor in enumerate(body.outputs):
        if not tensor.op or tensor in outputs or tensor.metadata.keys() - {keys.CLUSTER}:
            builder.scope = result_name(position)
            tensor = builder.new("Identity", [tensor], tensor.dtype, tensor.shape)
        outputs[tensor] = prefix + result_name(position)
    live = {*outputs, *body.inputs}
    for tensor in reversed(builder.tensors):
        if tensor in live:
            live.update(tensor.operands)
    names, uses, graph = dict[Tensor, str](), Counter[str](), onnx.GraphProto(name="main")
    for tensor in (each for each in builder.tensors if each in live):
        label = prefix + (tensor.name or f"{tensor.scope}/{tensor.op or 'constant'}")
        uses[label] += 1
        label += f"_{uses[label]}" * (uses[label] > 1)
        names[tensor] = outer[body.captured[tensor]] if tensor in body.captured else outputs.get(tensor, label)
        if tensor.value is not None:
            graph.initializer.append(numpy_helper.from_array(tensor.value, label))
        elif tensor.op:
            graph.node.append(_node(tensor, label, names))
            for key, text in tensor.metadata.items():
                set_metadata(graph.node[-1], key, text)
    graph.input.extend(_declare(names[tensor], tensor) for tensor in body.inputs)
    graph.output.extend(_declare(name, tensor) for tensor, name in outputs.items())
    return graph


def _node(tensor: Tensor, label: str, names: Mapping[Tensor, str]) -> onnx.NodeProto:
    bodies = {key: value for key, value in tensor.attributes.items() if isinstance(value, Body)}
    own = tensor.operands[: len(tensor.operands) - sum(len(body.captured) for body in bodies.values())]
    operands = [names[each] + ("" if tensor.position is None else f":{tensor.position}") for each in own]
    results = [f"{label}:{position}" for position in range(tensor.results)] or [names[tensor]]
    attributes: dict[str, Any] = tensor.attributes | {key: _graph(body, names) for key, body in bodies.items()}
    return helper.make_node(tensor.op, operands, results, label, **attributes)


def _declare(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
