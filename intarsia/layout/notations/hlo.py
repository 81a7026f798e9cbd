"""XLA's HLO shardings, such as `{devices=[2,1,4]<=[8] last_tile_dim_replicate}`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from intarsia.errors import BadInputError
from intarsia.layout.mesh import MAX_AXES, Mesh, check_device_count
from intarsia.layout.notations import axis_lists
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.sharding import AxisSharding, DimSharding, Sharding
from intarsia.layout.syntax import Grammar, InexpressibleError, ParsedText, commas, items, repeated
from intarsia.layout.tiling import Role, TileAssignment

NAME = "hlo-sharding"

_GRAMMAR = Grammar(
    "HLO sharding",
    "{replicated} or {devices=[2,4]<=[8]}",
    r"""
    start: "{" [single ("," single)*] "}" -> several
        | single
    ?single: "{" body _METADATA? "}"
    ?body: (ROLE | UNKNOWN) -> whole
        | "maximal" "device=" INT -> maximal
        | "devices=" "[" numbers "]" (numbers | iota) [roles] -> tiled
        | "mesh" named_sizes "," ["device_ids=" "(" numbers ")" ","] axis_lists -> named
    iota: "<=" "[" numbers "]" ["T" "(" numbers ")"]
    roles: LAST_TILE_DIM_REPLICATE | "last_tile_dims=" "{" [ROLE ("," ROLE)*] "}"
    numbers: INT ("," INT)*
    ROLE: /replicated|manual|unreduced/
    UNKNOWN: "unknown"
    LAST_TILE_DIM_REPLICATE: "last_tile_dim_replicate"
    STRING: /'([^'\\\n]|\\.)*'/
    _METADATA: /metadata=\{("([^"\\]|\\.)*"|[^{}"])*\}/
    """
    + axis_lists.RULES,
)


@dataclass(frozen=True)
class HloSharding:
    """`kind` is replicated, manual, unreduced, unknown, maximal, tiled, named or tuple."""

    kind: str
    device: int = 0  # of a maximal one
    tiling: TileAssignment | None = None
    named: Sharding | None = None
    elements: tuple[HloSharding, ...] = ()
    compact: bool = field(default=False, compare=False)  # whether the devices print as `<=[...]`

    @staticmethod
    def parse(text: str) -> HloSharding:
        parsed = _GRAMMAR.parse(text)
        listed = tuple(_read(parsed, tree) for tree in items(parsed.tree))
        return HloSharding("tuple", elements=listed) if parsed.tree.data == "several" else listed[0]

    @staticmethod
    def of_tiling(tiling: TileAssignment, compact: bool) -> HloSharding:
        if math.prod(tiling.counts) == 1 and len(tiling.roles) == 1:
            return HloSharding(tiling.roles[0])
        return HloSharding("tiled", tiling=tiling, compact=compact)

    @staticmethod
    def of(sharding: Sharding, notation: str = NAME) -> HloSharding:
        sharding.refuse_guidance(notation)
        if sharding.axes.open:
            if sharding.axes.used or not all(dim.open for dim in sharding.axes.dims):
                raise InexpressibleError(notation, "a sharding that leaves only some axes to the compiler")
            return HloSharding("unknown")
        mesh = sharding.mesh
        if mesh.size == 1:
            return (
                HloSharding("replicated") if mesh.rank and mesh.in_order else HloSharding("maximal", mesh.device_ids[0])
            )
        return HloSharding.of_tiling(TileAssignment.of(sharding), mesh.in_order)

    def check(self, context: NotationContext) -> None:
        if self.kind == "tuple" and context.shape is not None:
            raise BadInputError("a tuple of shardings does not describe one tensor; give one of its elements")
        for element in self.elements:
            element.check(context)
        if self.named:
            context.check_own_mesh(self.named.mesh)
        if context.mesh and (self.tiling or self.kind == "maximal"):
            (self.tiling or TileAssignment((), (self.device,))).check_devices(context.mesh)
        if context.shape is not None and self.tiling:
            self.tiling.check_shape(context.shape)
        elif context.shape is not None and self.named:
            self.named.axes.check_rank(len(context.shape))

    def tiles(self, context: NotationContext) -> TileAssignment | None:
        """None when it is left to the compiler."""
        if self.kind in ("tuple", "manual") or (self.tiling and "manual" in self.tiling.roles):
            feature = "a tuple of shardings" if self.kind == "tuple" else "manual axes"
            raise InexpressibleError("a notation other than HLO's", feature, "give one tensor's tiles")
        if self.named:
            return HloSharding.of(self.named, "a notation with no mesh").tiles(
                NotationContext(context.shape, self.named.mesh)
            )
        if self.tiling or self.kind == "unknown":
            return self.tiling
        if self.kind == "maximal":
            return TileAssignment((1,) * len(context.shape or ()), (self.device,))
        devices = np.reshape(context.need_mesh().device_ids, [1] * context.need_rank() + [-1])
        return TileAssignment.normal(devices, ("unreduced" if self.kind == "unreduced" else "replicated",))

    def sharding(self, context: NotationContext) -> Sharding:
        if self.named:
            return self.named
        if self.kind == "maximal" and not (context.mesh and context.mesh.size == 1):
            return Sharding.on_one_device(self.device, len(context.shape or ()))
        if tiling := self.tiles(context):
            return tiling.on(context.need_mesh())
        return Sharding(context.need_mesh(), AxisSharding((DimSharding(open=True),) * context.need_rank()))

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"kind": self.kind}
        if tiling := self.tiling:
            facts |= {"tile_dims": [*tiling.grid], "devices": [*tiling.devices], "last_tile_dims": [*tiling.roles]}
        elif self.named:
            facts |= {"mesh": str(self.named.mesh), **axis_lists.describe_axes(self.named.axes)}
        elif self.kind == "tuple":
            facts["elements"] = [element.describe() for element in self.elements]
        elif self.kind == "maximal":
            facts["device"] = self.device
        return facts

    def __str__(self) -> str:
        if self.tiling:
            return f"{{{_tiling_text(self.tiling, self.compact)}}}"
        if self.named:
            return f"{{{_named_text(self.named)}}}"
        if self.kind == "tuple":
            return f"{{{', '.join(map(str, self.elements))}}}"
        return f"{{maximal device={self.device}}}" if self.kind == "maximal" else f"{{{self.kind}}}"


def _read(parsed: ParsedText, tree: Any) -> HloSharding:
    if tree.data == "whole":
        return HloSharding(str(tree.children[0]))
    if tree.data == "maximal":
        return HloSharding("maximal", parsed.number(tree.children[0]))
    if tree.data == "named":
        sizes, ids, axes = tree.children
        mesh = Mesh(*axis_lists.read_sizes(parsed, sizes), parsed.numbers(ids))
        return HloSharding("named", named=Sharding(mesh, axis_lists.read_axes(parsed, axes)))
    counts, listed, marks = tree.children
    grid = parsed.numbers(counts)
    roles: list[Role] = [mark.value if mark.type == "ROLE" else "replicated" for mark in items(marks)]
    if 0 in grid or not len(roles) <= len(grid) <= MAX_AXES:
        raise parsed.error(counts.children[0], f"the grid needs up to {MAX_AXES} positive sizes, one for each role")
    check_device_count(math.prod(grid))
    compact = listed.data == "iota"
    devices = _read_iota(parsed, listed) if compact else parsed.numbers(listed)
    first = listed.children[0].children[0] if compact else listed.children[0]
    if len(devices) != math.prod(grid):
        raise parsed.error(first, f"there are {math.prod(grid)} tiles but {len(devices)} devices")
    if (device := repeated(devices)) is not None:
        raise parsed.error(first, f"device {device} is listed twice")
    if len(devices) == 1 and not compact:
        raise parsed.error(first, "one device is written as {maximal device=N}")
    if len(devices) == 1 and roles:
        return HloSharding(roles[0] if len(roles) == 1 else "replicated")
    return HloSharding.of_tiling(TileAssignment.normal(np.reshape(devices, grid), roles), compact)


def _read_iota(parsed: ParsedText, tree: Any) -> tuple[int, ...]:
    sizes, order = map(parsed.numbers, tree.children)
    if 0 in sizes or len(sizes) > MAX_AXES or sorted(order) != (list(range(len(sizes))) if len(sizes) > 1 else []):
        problem = "<=[...] takes positive sizes, and then, only above rank 1, a T(...) that permutes its axes"
        raise parsed.error(tree.children[0].children[0], problem)
    check_device_count(math.prod(sizes))
    return _iota(sizes, order or (0,))


def _iota(sizes: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.arange(math.prod(sizes)).reshape(sizes).transpose(order).ravel().tolist())


def _iota_text(tiling: TileAssignment) -> str | None:
    """The shortest reshape and transpose of 0..n-1 that gives these devices, if any does."""
    devices, copies = tiling.devices, tiling.grid[-1] if "replicated" in tiling.roles else 1
    if devices == tuple(range(len(devices))):
        return f"<=[{len(devices)}]"
    runs: list[tuple[int, int]] = []  # the stride and the length of each axis, from major to minor
    step = 1
    while step < len(devices):
        if step % copies and copies % step:
            return None  # XLA lists the devices when a group of copies straddles two axes
        line = devices[::step]
        length = next((n for n in range(2, len(line)) if line[n] != n * line[1]), len(line))
        runs.insert(0, (line[1], length))
        step *= length
    by_stride = sorted(runs, reverse=True)
    sizes, order = tuple(length for _, length in by_stride), tuple(map(by_stride.index, runs))
    fits = step == len(devices) and repeated(order) is None and _iota(sizes, order) == devices
    return f"<=[{commas(sizes)}]T({commas(order)})" if fits else None


def _tiling_text(tiling: TileAssignment, compact: bool) -> str:
    text = f"devices=[{commas(tiling.grid)}]{(compact and _iota_text(tiling)) or commas(tiling.devices)}"
    if tiling.roles == ("replicated",):
        return f"{text} last_tile_dim_replicate"
    return f"{text} last_tile_dims={{{', '.join(tiling.roles)}}}" if tiling.roles else text


def _named_text(sharding: Sharding) -> str:
    mesh, mark = sharding.mesh, "'"
    sizes = commas(f"{axis_lists.quote(name, mark)}={size}" for name, size in zip(mesh.names, mesh.shape, strict=True))
    ids = "" if mesh.in_order else f"device_ids=({commas(mesh.device_ids)}), "
    return f"mesh[{sizes}], {ids}{axis_lists.axes_text(sharding.axes, mark)}"
