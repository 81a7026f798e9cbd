"""What a model's annotations ask of the search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.placement import Entry, Placement


@dataclass(frozen=True)
class PlacementPin:
    """The entries that each mesh axis may take. An annotation that leaves a tensor axis open allows several."""

    choices: tuple[frozenset[Entry], ...]

    @staticmethod
    def exactly(placement: Placement) -> PlacementPin:
        return PlacementPin(tuple(frozenset({entry}) for entry in placement))

    def __str__(self) -> str:
        return ", ".join("|".join(sorted(map(str, allowed))) for allowed in self.choices)


@dataclass(frozen=True)
class LayoutConstraints:
    """By tensor name. A name may be one that import folds away, and then binds nothing."""

    mesh: Mesh | None = None
    pins: Mapping[str, PlacementPin] = field(default_factory=dict)
    hints: Mapping[str, Placement] = field(default_factory=dict)  # of outputs; they only break ties
    modes: Mapping[str, LayoutMode] = field(default_factory=dict)  # of inputs and outputs
    dtensor_mesh: str = ""  # as DTensor's annotations spell the mesh, if the model has any
