"""The only user of MLIR's Python bindings, which make no promise of stability."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from intarsia.errors import BadInputError, UnavailableError
from intarsia.frontend.stablehlo.attributes import SDY_CONSTRAINTS
from intarsia.frontend.stablehlo.files import BYTECODE_MAGIC
from intarsia.frontend.stablehlo.program import Block, Function, Op, Program, Value
from intarsia.graph.ir import Array, DType
from intarsia.layout import annotations as keys

try:
    from jax.extend.mlir import deserialize_portable_artifact, serialize_portable_artifact
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo
except ImportError as error:
    raise UnavailableError("StableHLO needs JAX; install it with `pip install 'intarsia[stablehlo]'`") from error

_DTYPES: dict[str, DType] = {
    "i1": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_RECORDS = (stablehlo.DotDimensionNumbers, stablehlo.ConvDimensionNumbers, stablehlo.GatherDimensionNumbers)
_LONGEST_ERROR = 400
_ANNOTATIONS = ("arg_attrs", "res_attrs", "mhlo.", "sdy.", "tf.", keys.LAYOUT, keys.MESH)

Edits = Mapping[str, str]
"""Attributes to set, each as MLIR text."""


class Module:
    """A parsed and verified module."""

    def __init__(self, content: bytes) -> None:
        self._context = make_ir_context()
        self._context.allow_unregistered_dialects = True  # TensorFlow's wrappers and clusters
        self._has_locations = content.startswith(BYTECODE_MAGIC) or b" loc(" in content
        try:
            if content.startswith(BYTECODE_MAGIC):
                self._module = deserialize_portable_artifact(content, self._context)
            else:
                self._module = ir.Module.parse(content.decode("utf-8-sig"), self._context)
        except (ir.MLIRError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:_LONGEST_ERROR]
            raise BadInputError(
                f"the file is not a valid StableHLO module ({cause}); export it again, or check that it is whole"
            ) from error
        self._functions = {op.sym_name.value: op for op in self._top_level("func.func") if op.regions[0].blocks}
        if "main" not in self._functions:
            raise BadInputError("the module has no function @main; give its entry point that name")

    def _top_level(self, name: str) -> list[Any]:
        return [op for op in self._module.body.operations if op.operation.name == name]

    def program(self) -> Program:
        declared = (op.attributes for op in self._top_level("sdy.mesh"))
        meshes = {
            str(ir.FlatSymbolRefAttr.get(each["sym_name"].value, self._context)): str(each["mesh"]).removeprefix(
                "#sdy.mesh"
            )
            for each in declared
        }
        return Program({name: _function(op) for name, op in self._functions.items()}, meshes)

    def declare_mesh(self, text: str) -> None:
        holder = ir.Module.parse(text, self._context)
        holder.body.operations[0].move_before(self._module.body.operations[0])

    def annotate(self, edits: Edits) -> None:
        self._set(self._module.operation, edits)

    def annotate_op(self, position: int, edits: Edits) -> None:
        """An op of @main."""
        self._set(self._functions["main"].regions[0].blocks[0].operations[position], edits)

    def annotate_signature(self, arguments: list[Edits], results: list[Edits]) -> None:
        main = self._functions["main"]
        for key, listed in (("arg_attrs", arguments), ("res_attrs", results)):
            before = main.attributes[key] if key in main.attributes else [()] * len(listed)
            merged = (
                {each.name: each.attr for each in old} | {name: self._parse(text) for name, text in edits.items()}
                for old, edits in zip(before, listed, strict=True)
            )
            main.attributes[key] = ir.ArrayAttr.get(
                [ir.DictAttr.get(each, self._context) for each in merged], self._context
            )

    def remove_annotations(self) -> None:
        """Leaves the same computation, for one device and row-major arrays."""
        ops: list[Any] = []

        def collect(op: Any) -> Any:
            ops.append(op)
            return ir.WalkResult.ADVANCE

        self._module.operation.walk(collect)  # inner ones first
        for op in ops:
            if op.name == keys.CLUSTER:
                *body, returned = op.regions[0].blocks[0].operations
                for inner in body:
                    inner.move_before(op)
                _replace(op, returned.operands)
            elif op.name in (*SDY_CONSTRAINTS, keys.WRAPPER, "sdy.mesh") or _calls(op) == "Sharding":
                _replace(op, op.operands)
            else:
                for name in [name for name in op.attributes if name.startswith(_ANNOTATIONS)]:
                    del op.attributes[name]

    def text(self) -> str:
        self._module.operation.verify()
        return str(self._module.operation.get_asm(enable_debug_info=self._has_locations))

    def bytecode(self) -> bytes:
        age = stablehlo.StablehloCompatibilityRequirement.WEEK_12
        version = stablehlo.get_version_from_compatibility_requirement(age)
        try:
            return bytes(serialize_portable_artifact(self.text(), version, True))
        except RuntimeError as error:
            raise BadInputError("the module has ops that portable bytecode cannot hold; export it as text") from error

    def _set(self, op: Any, edits: Edits) -> None:
        for name, text in edits.items():
            op.attributes[name] = self._parse(text)

    def _parse(self, text: str) -> Any:
        return ir.Attribute.parse(text, self._context)


def _calls(op: Any) -> str:
    return str(op.attributes["call_target_name"].value) if op.name == "stablehlo.custom_call" else ""


def _replace(op: Any, values: Any) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def _function(function: Any) -> Function:
    names, values = ir.AsmState(function.operation, use_local_scope=True), dict[Any, Value]()

    def define(value: Any) -> Value:
        kind = value.type
        fixed = isinstance(kind, ir.RankedTensorType) and kind.has_static_shape
        dtype, shape = (_DTYPES.get(str(kind.element_type)), tuple(kind.shape)) if fixed else (None, ())
        values[value] = Value(value.get_name(names), str(kind), dtype, shape)
        return values[value]

    def read_op(op: Any) -> Op:
        blocks = tuple(read_block(block) for region in op.regions for block in region.blocks)
        attributes = {name: _plain(op.attributes[name]) for name in op.attributes}
        return Op(
            op.name, tuple(values[each] for each in op.operands), tuple(map(define, op.results)), attributes, blocks
        )

    def read_block(block: Any) -> Block:
        return Block(tuple(map(define, block.arguments)), tuple(read_op(op.operation) for op in block.operations))

    def listed(key: str, count: int) -> tuple[Mapping[str, Any], ...]:
        return tuple(_plain(function.attributes[key])) if key in function.attributes else ({},) * count

    try:
        body = read_block(function.regions[0].blocks[0])
    except (KeyError, RecursionError) as error:
        raise BadInputError("the module's regions are nested too deeply, or out of order; export it again") from error
    return Function(body, listed("arg_attrs", len(body.arguments)), listed("res_attrs", len(function.type.results)))


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(_plain, attribute))
    if isinstance(attribute, ir.DictAttr):
        return {each.name: _plain(each.attr) for each in attribute}
    if isinstance(attribute, ir.DenseElementsAttr) and str(attribute.type.element_type) in _DTYPES:
        return _array(attribute)
    for kind in _RECORDS:
        if kind.isinstance(attribute):
            fields = (name for name, member in vars(kind).items() if isinstance(member, property))
            return {name: getattr(kind(attribute), name) for name in fields}
    return str(attribute)


def _array(attribute: Any) -> Array:
    """A splat takes no memory."""
    dtype, shape = _DTYPES[str(attribute.type.element_type)], tuple(attribute.type.shape)
    if attribute.is_splat:
        return np.broadcast_to(np.array(attribute.get_splat_value().value).astype(dtype), shape)
    if dtype != _DTYPES["bf16"]:
        return np.array(attribute).astype(dtype, copy=False).reshape(shape)
    # The bindings give no buffer for bfloat16, so it is read from its text: raw bytes, or numbers and bit patterns.
    text = str(attribute).partition(">")[0]
    if raw := re.search('"0x([0-9A-F]*)"', text):
        return np.frombuffer(bytes.fromhex(raw[1]), dtype).reshape(shape)
    words = re.findall(r"0x[0-9A-F]+|-?[0-9][0-9.eE+-]*", text)
    numbers = [np.uint16(int(word, 16)).view(dtype) if "x" in word else float(word) for word in words]
    return np.array(numbers, dtype).reshape(shape)
