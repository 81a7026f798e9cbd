"""Turns a region into loop nests."""

from __future__ import annotations

from collections.abc import Callable

from intarsia.graph.ir import Graph
from intarsia.kernels.lowering import (
    einsum,
    elementwise,
    movement,
    normalization,
    products,
    quantisation,
    reductions,
    resize,
    scans,
    sequential,
    transposed,
    windows,
)
from intarsia.kernels.lowering.builder import Lowerer, ProgramBuilder
from intarsia.kernels.nest import LoopProgram, TangledError
from intarsia.layout.order import Layouts

LOWERERS: dict[str, Lowerer] = {
    **elementwise.LOWERERS,
    **movement.LOWERERS,
    **reductions.LOWERERS,
    **normalization.LOWERERS,
    **windows.LOWERERS,
    **products.LOWERERS,
    **quantisation.LOWERERS,
    **einsum.LOWERERS,
    **resize.LOWERERS,
    **scans.LOWERERS,
    **sequential.LOWERERS,
    **transposed.LOWERERS,
}
_WITH_PLACE = {**LOWERERS, movement.PLACE: movement.place}


def lower(
    region: Graph, layouts: Layouts, builder: Callable[[Graph, Layouts, bool], ProgramBuilder] = ProgramBuilder
) -> LoopProgram:
    """Raises `UnsupportedError`. With the default builder, every stage is a `Nest`."""
    try:
        return builder(region, layouts, False).build(_WITH_PLACE)
    except TangledError:
        return builder(region, layouts, True).build(_WITH_PLACE)
