"""Where a tensor lives: its memory order, its sharding over a device mesh, and the notations for both.

The names here are public. They load on first use, since a plan needs only `order`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from intarsia.layout.annotations import Annotations, node_mesh, set_layouts, set_single_layout
    from intarsia.layout.convert import Layout, parse_layout
    from intarsia.layout.mesh import Mesh
    from intarsia.layout.modes import LayoutMode
    from intarsia.layout.notations.dtensor import DTensorLayout, DTensorMesh
    from intarsia.layout.placement import DistributedType, parse_placement
    from intarsia.layout.syntax import InexpressibleError, NotationError

_MODULES = ("syntax", "mesh", "modes", "placement", "notations.dtensor", "convert", "annotations")  # lightest first

__all__ = [
    "Annotations",
    "DTensorLayout",
    "DTensorMesh",
    "DistributedType",
    "InexpressibleError",
    "Layout",
    "LayoutMode",
    "Mesh",
    "NotationError",
    "node_mesh",
    "parse_layout",
    "parse_placement",
    "set_layouts",
    "set_single_layout",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
