"""Exports a saved plan as the module that it was tuned from."""

from __future__ import annotations

from pathlib import Path

from intarsia.errors import BadInputError
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.sharded.program import ShardedProgram

_BYTECODE_SUFFIXES = (".mlirbc", ".bc")


def export_stablehlo(plan: Manifest, path: Path) -> None:
    """As text, or as portable bytecode if the file's name asks for that."""
    if not plan.module:
        raise BadInputError("the plan was tuned from an ONNX model, so it has no StableHLO module; use --format onnx")
    from intarsia.frontend.stablehlo.export import export_module  # needs JAX, which the refusal above does not

    program = plan.variants[0].program
    mesh, placements = (program.grid, program.parsed_placements) if isinstance(program, ShardedProgram) else (None, {})
    bytecode = path.suffix in _BYTECODE_SUFFIXES
    path.write_bytes(export_module(plan.module, plan.orders, mesh, placements, bytecode=bytecode))
