"""Shardy's meshes and shardings, as JAX writes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.notations import axis_lists
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.sharding import AxisSharding, Sharding
from intarsia.layout.syntax import Grammar, InexpressibleError, ParsedText

NAME = "sdy"
DEFAULT_SYMBOL = "@mesh"

_RULES = r"""
    mesh: "<" named_sizes ["," "device_ids" "=" "[" ids "]"] ">"
    ids: [INT ("," INT)*]
    SYMBOL: /@([A-Za-z_][A-Za-z0-9_$.]*|"[^"\\\n]*")/
    STRING: /"([^"\\\n]|\\["\\nt]|\\[0-9a-fA-F]{2})*"/
"""
_MESH = Grammar(
    "Shardy mesh",
    'sdy.mesh @mesh = <["x"=2, "y"=4]>',
    r"""
    start: "sdy.mesh" SYMBOL "=" mesh _ATTRIBUTES?
    _ATTRIBUTES: /\{stablehlo\.mesh .*\}/
    """
    + _RULES
    + axis_lists.RULES,
)
_SHARDING = Grammar(
    "Shardy sharding",
    '#sdy.sharding<@mesh, [{"x"}, {}]>',
    'start: "#sdy.sharding<" (SYMBOL | "mesh" mesh) "," axis_lists ">"' + _RULES + axis_lists.RULES,
)


@dataclass(frozen=True)
class SdyMesh:
    mesh: Mesh | None  # None is `<[]>`, which leaves the mesh to the compiler
    symbol: str = DEFAULT_SYMBOL

    @staticmethod
    def parse(text: str) -> SdyMesh:
        parsed = _MESH.parse(text)
        return SdyMesh(_read_mesh(parsed, parsed.parts[1]), str(parsed.parts[0]))

    @staticmethod
    def of(mesh: Mesh, symbol: str = DEFAULT_SYMBOL) -> SdyMesh:
        if mesh.rank and sorted(mesh.device_ids) != list(range(mesh.size)):
            raise InexpressibleError(NAME, "device ids that are not a permutation of 0..n-1", "renumber the devices")
        return SdyMesh(mesh, symbol)

    @property
    def device_ids(self) -> tuple[int, ...]:
        """As written: none when they are 0..n-1."""
        return () if self.mesh is None or (self.mesh.rank and self.mesh.in_order) else self.mesh.device_ids

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.mesh.names, self.mesh.shape, strict=True)) if self.mesh else {}

    @property
    def body(self) -> str:
        axes = ", ".join(f"{axis_lists.quote(name)}={size}" for name, size in self.sizes.items())
        return f"<[{axes}]{f', device_ids={list(self.device_ids)}' if self.device_ids else ''}>"

    def describe(self) -> dict[str, Any]:
        return {"mesh_axes": list(map(list, self.sizes.items())), "device_ids": list(self.device_ids)}

    def __str__(self) -> str:
        return f"sdy.mesh {self.symbol} = {self.body}"


def _read_mesh(parsed: ParsedText, tree: Any) -> Mesh | None:
    (names, shape), ids = axis_lists.read_sizes(parsed, tree.children[0]), parsed.numbers(tree.children[1])
    if not names and not ids:
        return None
    mesh = Mesh(names, shape, ids)
    if names and max(mesh.device_ids) >= mesh.size:
        raise parsed.error(tree.children[1].children[0], f"the device ids are not a permutation of 0..{mesh.size - 1}")
    return mesh


@dataclass(frozen=True)
class SdySharding:
    axes: AxisSharding
    symbol: str | None = DEFAULT_SYMBOL  # None when the mesh is written inline
    mesh: SdyMesh | None = None  # None while only its symbol is known

    @staticmethod
    def parse(text: str) -> SdySharding:
        parsed = _SHARDING.parse(text)
        mesh, axes = parsed.parts[0], axis_lists.read_axes(parsed, parsed.parts[1])
        if isinstance(mesh, str):
            return SdySharding(axes, str(mesh))
        return SdySharding(axes, None, SdyMesh(_read_mesh(parsed, mesh)))

    @staticmethod
    def of(sharding: Sharding, symbol: str | None = DEFAULT_SYMBOL) -> SdySharding:
        if not sharding.mesh.rank:
            return SdySharding(AxisSharding(()), None, SdyMesh(sharding.mesh))
        return SdySharding(sharding.axes, symbol, SdyMesh.of(sharding.mesh, symbol or DEFAULT_SYMBOL))

    def on(self, mesh: SdyMesh) -> SdySharding:
        """With its symbol resolved."""
        if self.symbol not in (None, mesh.symbol):
            raise BadInputError(f"the sharding is on {self.symbol}, but the mesh is {mesh.symbol}; use one name")
        return replace(self, mesh=self.mesh or mesh)

    def _mesh(self, context: NotationContext) -> Mesh | None:
        return (self.mesh and self.mesh.mesh) or context.mesh

    def check(self, context: NotationContext) -> None:
        if self.mesh:
            self.axes.check_on(self.mesh.sizes)
            if self.mesh.mesh:
                context.check_own_mesh(self.mesh.mesh)
        mesh = self._mesh(context)
        if mesh and not mesh.rank:
            if self.axes != AxisSharding(()):
                raise BadInputError("a sharding on a mesh of one device lists no tensor axes; write []")
            return
        if mesh:
            Sharding(mesh, self.axes)  # which checks the axes
        if context.shape is not None:
            self.axes.check_rank(len(context.shape))

    def sharding(self, context: NotationContext) -> Sharding:
        mesh = self._mesh(context) or context.need_mesh()
        if not mesh.rank:
            return Sharding.on_one_device(mesh.device_ids[0], len(context.shape or ()))
        return Sharding(mesh, self.axes)

    def describe(self) -> dict[str, Any]:
        return (self.mesh.describe() if self.mesh else {}) | axis_lists.describe_axes(self.axes)

    def __str__(self) -> str:
        mesh = f"mesh{self.mesh.body}" if self.mesh and not self.symbol else self.symbol
        return f"#sdy.sharding<{mesh}, {axis_lists.axes_text(self.axes)}>"
