"""Checks a layout's text in any notation, and converts it to another. Nothing is ever approximated."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from intarsia.errors import BadInputError
from intarsia.layout.mesh import MAX_AXES, Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.notations import dtensor, hlo, onnx_spec, relax, sdy
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.notations.dtensor import DTensorLayout, DTensorMesh
from intarsia.layout.notations.hlo import HloSharding
from intarsia.layout.notations.onnx_spec import OnnxSpec
from intarsia.layout.notations.relax import RelaxPlacement
from intarsia.layout.notations.sdy import SdyMesh, SdySharding
from intarsia.layout.placement import Slices
from intarsia.layout.sharding import Sharding
from intarsia.layout.syntax import InexpressibleError
from intarsia.layout.tiling import TileAssignment

LAYOUT_MODE = "xla-layout-mode"

ShardingValue = RelaxPlacement | DTensorLayout | HloSharding | SdySharding | OnnxSpec
MeshValue = DTensorMesh | SdyMesh
Value = ShardingValue | MeshValue | LayoutMode

_PARSERS: dict[str, Callable[[str], Value]] = {
    relax.NAME: RelaxPlacement.parse,
    LAYOUT_MODE: LayoutMode.parse,
    dtensor.MESH_NAME: DTensorMesh.parse,
    dtensor.NAME: DTensorLayout.parse,
    hlo.NAME: HloSharding.parse,
    sdy.NAME: lambda text: SdyMesh.parse(text) if _is_sdy_mesh(text) else SdySharding.parse(text),
    onnx_spec.NAME: OnnxSpec.parse,
}
NOTATIONS = tuple(_PARSERS)


@dataclass(frozen=True)
class Layout:
    """Checked text in one notation, with what is known of its tensor and mesh. Get one from `parse_layout`."""

    notation: str
    value: Value
    shape: tuple[int, ...] | None = None
    given_mesh: Mesh | MeshValue | None = None

    def __post_init__(self) -> None:
        if isinstance(self.value, ShardingValue):
            self.value.check(self._context)
        elif isinstance(self.value, LayoutMode) and self.shape is not None:
            self.value.check(len(self.shape))

    @property
    def _context(self) -> NotationContext:
        return NotationContext(self.shape, _grid(self.given_mesh))

    @property
    def mesh(self) -> Mesh | None:
        """The one in the text, or else the one given."""
        match self.value:
            case DTensorMesh() | SdyMesh():
                return _grid(self.value)
            case DTensorLayout(mesh=own) | SdySharding(mesh=own) if _grid(own):
                return _grid(own)
            case HloSharding(named=Sharding(mesh=named)):
                return named
        return _grid(self.given_mesh)

    def describe(self) -> dict[str, Any]:
        """Its structure, as JSON."""
        return self.value.describe()

    def sharding(self) -> Sharding:
        if not isinstance(self.value, ShardingValue):
            raise BadInputError(f"{self} is not a sharding; give one")
        return self.value.sharding(self._context)

    def slices(self) -> dict[int, Slices] | None:
        """What each device holds, by its id. None where the shape, the mesh or a compiler's choice is still missing."""
        if self.shape is not None and isinstance(self.value, ShardingValue):
            with contextlib.suppress(BadInputError):
                if isinstance(self.value, HloSharding | OnnxSpec):
                    tiling = self.value.tiles(self._context)
                else:
                    tiling = None if self.sharding().axes.open else TileAssignment.of(self.sharding())
                return None if tiling is None else tiling.slices(self.shape)
        return None

    def to(self, notation: str) -> Layout:
        _check_name(notation)
        if notation == self.notation:
            return self
        if isinstance(self.value, LayoutMode):
            raise InexpressibleError(notation, "a memory order", f"carry it beside the sharding, as {LAYOUT_MODE}")
        if notation == LAYOUT_MODE:
            raise InexpressibleError(notation, "a mesh or a sharding", "it gives only a shard's order in memory")
        if notation == dtensor.MESH_NAME:
            own = self.value.mesh if isinstance(self.value, DTensorLayout) else self.given_mesh
            named = own if isinstance(own, DTensorMesh) else DTensorMesh.of(NotationContext(mesh=self.mesh).need_mesh())
            return Layout(notation, named)
        if isinstance(self.value, MeshValue):
            if notation != sdy.NAME:
                raise InexpressibleError(notation, "a mesh alone", "convert a layout, and give this as its mesh")
            return Layout(notation, SdyMesh(None) if self.mesh is None else SdyMesh.of(self.mesh))
        if isinstance(self.value, HloSharding | OnnxSpec) and notation in (hlo.NAME, onnx_spec.NAME):
            return Layout(notation, _meshless(self.value.tiles(self._context), notation), self.shape, self.given_mesh)
        return spell(self.sharding(), notation, self.shape, self.given_mesh)

    def __str__(self) -> str:
        return str(self.value)


def parse_layout(notation: str, text: str, shape: Sequence[int] | None = None, mesh: str | None = None) -> Layout:
    """`mesh` is written as `x=2,y=4`, or as Shardy or DTensor would."""
    _check_name(notation)
    if shape is not None and (len(shape) > MAX_AXES or min(shape, default=0) < 0):
        raise BadInputError(f"a shape has at most {MAX_AXES} sizes, and none is negative; correct it")
    value, given = _PARSERS[notation](text), None if mesh is None else _parse_mesh(mesh)
    if isinstance(value, SdySharding) and value.symbol and (isinstance(given, SdyMesh) or _grid(given)):
        grid = NotationContext(mesh=_grid(given))
        value = value.on(given if isinstance(given, SdyMesh) else SdyMesh.of(grid.need_mesh(), value.symbol))
    return Layout(notation, value, None if shape is None else tuple(shape), given)


def spell(
    sharding: Sharding, notation: str, shape: tuple[int, ...] | None, given: Mesh | MeshValue | None = None
) -> Layout:
    """A sharding in a notation, reusing the names in the mesh as the caller gave it."""
    value: Value
    mesh = given if _grid(given) == sharding.mesh else sharding.mesh
    if notation == relax.NAME:
        value = RelaxPlacement.of(sharding)
        if not sharding.mesh.rank:
            if (whole := _grid(given)) and whole.size > 1:
                raise InexpressibleError(notation, "one device of a larger mesh", "give a mesh of that device alone")
            mesh = Mesh.of((1,), sharding.mesh.device_ids)
    elif notation == dtensor.NAME:
        value = DTensorLayout.of(sharding, mesh if isinstance(mesh, DTensorMesh) else None)
    elif notation == sdy.NAME:
        value = SdySharding.of(sharding, mesh.symbol if isinstance(mesh, SdyMesh) else sdy.DEFAULT_SYMBOL)
    elif notation == hlo.NAME:
        value = HloSharding.of(sharding)
    else:
        left_open = HloSharding.of(sharding, notation).kind == "unknown"
        value = OnnxSpec.of_tiling(None if left_open else TileAssignment.of(sharding))
    return Layout(notation, value, shape, mesh)


def _meshless(tiling: TileAssignment | None, notation: str) -> Value:
    if notation == onnx_spec.NAME:
        return OnnxSpec.of_tiling(tiling)
    if tiling is None:
        return HloSharding("unknown")
    return (
        HloSharding("maximal", tiling.devices[0]) if len(tiling.devices) == 1 else HloSharding.of_tiling(tiling, True)
    )


def _check_name(notation: str) -> None:
    if notation not in NOTATIONS:
        raise BadInputError(f"there is no notation {notation!r}; choose from {', '.join(NOTATIONS)}")


def _is_sdy_mesh(text: str) -> bool:
    return text.lstrip().startswith("sdy.mesh")


def _parse_mesh(text: str) -> Mesh | MeshValue:
    if _is_sdy_mesh(text):
        return SdyMesh.parse(text)
    return DTensorMesh.parse(text) if "|" in text or text.startswith(("/", "empty_mesh")) else Mesh.parse(text)


def _grid(mesh: Mesh | MeshValue | None) -> Mesh | None:
    if isinstance(mesh, DTensorMesh):
        return None if mesh == DTensorMesh() else mesh.mesh
    return mesh.mesh if isinstance(mesh, SdyMesh) else mesh
