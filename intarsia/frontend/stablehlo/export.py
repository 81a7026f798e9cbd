"""Writes a plan's decisions onto the module that it was tuned from, in the notation that the module already uses."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from intarsia.frontend.stablehlo.attributes import SDY_CONSTRAINTS
from intarsia.frontend.stablehlo.files import result_name
from intarsia.frontend.stablehlo.mlir import Module
from intarsia.frontend.stablehlo.program import Op, Program, Value
from intarsia.layout import annotations as keys
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.notations.axis_lists import quote
from intarsia.layout.notations.dtensor import DTensorLayout
from intarsia.layout.notations.hlo import HloSharding
from intarsia.layout.notations.sdy import SdyMesh, SdySharding
from intarsia.layout.order import Order, row_major
from intarsia.layout.placement import PARTIAL, Placement, replicated
from intarsia.layout.sharding import Sharding
from intarsia.layout.syntax import InexpressibleError


def export_module(
    content: bytes,
    orders: Mapping[str, Order],
    mesh: Mesh | None,
    placements: Mapping[str, Placement],
    *,
    bytecode: bool = False,
) -> bytes:
    """Tensors go by their names in the graph. An input or output with no order is row-major."""
    module = Module(content)
    program = module.program()
    main = program.main
    writer = _Writer(module, program, mesh) if mesh else None

    def edits(name: str, value: Value, before: Mapping[str, Any]) -> dict[str, str]:
        rank, found = len(value.shape), {}
        order = tuple(orders.get(name, row_major(rank)))
        if name in orders or before.get(keys.LAYOUT_MODE, "default") != "default":
            found[keys.LAYOUT_MODE] = quote(str(LayoutMode.of(order)))
        if writer:
            found |= writer.signature(
                Sharding.of(placements.get(name, replicated(writer.mesh)), writer.mesh, rank), before
            )
        return found

    returned = main.body.ops[-1].operands
    module.annotate_signature(
        list(map(edits, map(str, range(len(main.body.arguments))), main.body.arguments, main.argument_attributes)),
        list(map(edits, map(result_name, range(len(returned))), returned, main.result_attributes)),
    )
    for position, op in enumerate(main.body.ops):
        # A partial sum is left to XLA, which finds it from the operands' shardings.
        if writer and op.results and all(PARTIAL not in placements.get(each.name, (PARTIAL,)) for each in op.results):
            chosen = [Sharding.of(placements[each.name], writer.mesh, len(each.shape)) for each in op.results]
            module.annotate_op(position, writer.op(op, chosen))
    return module.bytecode() if bytecode else module.text().encode()


class _Writer:
    """XLA reads one of its two notations and silently ignores the other, so a module never gets both."""

    def __init__(self, module: Module, program: Program, mesh: Mesh) -> None:
        self.mesh = mesh
        used = set[str]()
        for function in program.functions.values():
            ops = list(function.body.walk())
            used.update(op.name for op in ops)
            used.update(*function.argument_attributes, *function.result_attributes, *(op.attributes for op in ops))
        self._hlo = keys.HLO_SHARDING in used and not used & {keys.SDY_SHARDING, *SDY_CONSTRAINTS}
        module.annotate({"mhlo.num_partitions": f"{mesh.size} : i32"})
        self._symbol = "" if self._hlo else _mesh_symbol(module, program, mesh)

    def signature(self, sharding: Sharding, before: Mapping[str, Any]) -> dict[str, str]:
        edits = {keys.HLO_SHARDING: self._tiles([sharding])} if self._hlo else {keys.SDY_SHARDING: self._sdy(sharding)}
        if keys.ARGUMENT_LAYOUT in before:
            edits[keys.ARGUMENT_LAYOUT] = _resolved(before[keys.ARGUMENT_LAYOUT], sharding)
        return edits

    def op(self, op: Op, shardings: list[Sharding]) -> dict[str, str]:
        if op.name in SDY_CONSTRAINTS:
            return {"sharding": self._sdy(shardings[0])}
        if not op.name.startswith(("stablehlo.", "chlo.", "func.")):
            return {}
        listed = ", ".join(self._sdy(each).removeprefix("#sdy.sharding") for each in shardings if not self._hlo)
        edits = {keys.SDY_SHARDING: f"#sdy.sharding_per_value<[{listed}]>"}
        edits = {keys.HLO_SHARDING: self._tiles(shardings)} if self._hlo else edits
        if len(op.attributes.get(keys.LAYOUT, ())) == len(shardings):
            edits[keys.LAYOUT] = f"[{', '.join(map(_resolved, op.attributes[keys.LAYOUT], shardings))}]"
        return edits

    def _sdy(self, sharding: Sharding) -> str:
        return str(SdySharding.of(sharding, self._symbol))

    @staticmethod
    def _tiles(shardings: list[Sharding]) -> str:
        elements = tuple(map(HloSharding.of, shardings))
        return quote(str(elements[0] if len(elements) == 1 else HloSharding("tuple", elements=elements)))


def _mesh_symbol(module: Module, program: Program, mesh: Mesh) -> str:
    """That of the module's own declaration, or of a new one."""
    for symbol, body in program.meshes.items():
        if body == SdyMesh.of(mesh).body:
            return symbol
    symbol = "@mesh"
    while symbol in program.meshes or symbol[1:] in program.functions:
        symbol += "_"
    module.declare_mesh(str(SdyMesh.of(mesh, symbol)))
    return symbol


def _resolved(text: str, sharding: Sharding) -> str:
    """A DTensor layout with each `any` decided. It stays open if the choice is one that DTensor has no word for."""
    with contextlib.suppress(InexpressibleError):
        if text and (layout := DTensorLayout.parse(text)).kind == "static":
            text = str(DTensorLayout.of(sharding, layout.mesh))
    return quote(text)
