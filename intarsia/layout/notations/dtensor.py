"""TensorFlow DTensor's meshes and layouts. Text that TensorFlow accepts only by accident is refused."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.sharding import AxisSharding, DimSharding, MeshAxis, Sharding, check_rank
from intarsia.layout.syntax import Grammar, InexpressibleError, ParsedText, commas, items, repeated

MESH_NAME = "dtensor-mesh"
NAME = "dtensor-layout"

_RESERVED = ("unsharded", "any", "match")
_SPMD = "use_xla_spmd"
_AXIS_NAME = r"[^|,= ]+"
_DEVICE = re.compile(
    r"/job:[A-Za-z][A-Za-z0-9_]*(?:/replica:[0-9]+)?/task:[0-9]+"
    r"/(?:device:(?P<type>[A-Za-z][A-Za-z0-9_]*)|(?P<legacy>cpu|gpu|CPU|GPU))(?::(?P<index>[0-9]{1,9}))?"
)
_MESH_RULES = rf"""
    mesh: MESH_NAME -> word
        | [MESH_NAME] "|" axes "|" "*" DEVICE_TYPE -> generated
        | [MESH_NAME] "|" axes "|" ids "|" ids "|" devices ["|" devices ["|" SPMD]] -> listed
    axes: [axis ("," axis)*]
    axis: AXIS_NAME "=" INT
    ids: [INT ("," INT)*]
    devices: [DEVICE_NAME ("," DEVICE_NAME)*]
    MESH_NAME: /[^|]+/
    AXIS_NAME: /{_AXIS_NAME}/
    DEVICE_TYPE: /[A-Za-z][A-Za-z0-9_]*/
    DEVICE_NAME: /[^|,]+/
    SPMD: "{_SPMD}"
"""
_MESH = Grammar("DTensor mesh", "name|x=2,y=2|*CPU", "start: mesh" + _MESH_RULES)
_LAYOUT = Grammar(
    "DTensor layout",
    "'sharding_specs:x,unsharded, mesh:|x=2,y=2|*CPU'",
    """
    start: "empty_layout" -> empty
        | "sharding_specs:" specs " mesh:" mesh -> static
        | "parted:" specs " mesh:" mesh -> parted
        | "maximal:true," " mesh:" mesh -> single_device
    specs: (AXIS_NAME ",")*
    """
    + _MESH_RULES,
)


@dataclass(frozen=True)
class DTensorMesh:
    """With neither `grid` nor `single_device`, it is the empty mesh."""

    grid: Mesh | None = None
    name: str = ""
    local_ids: tuple[int, ...] = ()
    local_devices: tuple[str, ...] = ()
    global_devices: tuple[str, ...] = ()
    use_xla_spmd: bool = False
    single_device: str = ""

    @staticmethod
    def parse(text: str) -> DTensorMesh:
        parsed = _MESH.parse(text)
        return _read_mesh(parsed, parsed.parts[0])

    @staticmethod
    def of(mesh: Mesh, name: str = "", device_type: str = "CPU") -> DTensorMesh:
        """All its devices are local, and named as `*CPU` would name them."""
        for axis in mesh.names:
            if axis in _RESERVED or not re.fullmatch(_AXIS_NAME, axis):
                raise InexpressibleError("DTensor", f"a mesh axis named {axis!r}", "rename it")
        devices = tuple(f"/job:localhost/task:0/device:{device_type}:{device}" for device in mesh.device_ids)
        return DTensorMesh(mesh, name, mesh.device_ids, devices) if mesh.rank else DTensorMesh(single_device=devices[0])

    @property
    def mesh(self) -> Mesh:
        if device := _DEVICE.fullmatch(self.single_device):
            return Mesh((), (), (int(device["index"] or 0),))
        if self.grid is None:
            raise BadInputError("the empty mesh has no devices, so nothing can be placed on it; give another")
        return self.grid

    @property
    def axes(self) -> list[list[str | int]]:
        return [[name, size] for name, size in zip(self.grid.names, self.grid.shape, strict=True)] if self.grid else []

    def describe(self) -> dict[str, Any]:
        if self.single_device:
            return {"single_device": self.single_device}
        return {
            "name": self.name,
            "axes": self.axes,
            "global_ids": list(self.grid.device_ids if self.grid else ()),
            "local_ids": list(self.local_ids),
            "local_devices": list(self.local_devices),
            **({"global_devices": list(self.global_devices)} if self.global_devices else {}),
            "use_xla_spmd": self.use_xla_spmd,
        }

    def __str__(self) -> str:
        if self.grid is None:
            return self.single_device or "empty_mesh"
        lists = [(f"{name}={size}" for name, size in self.axes), self.grid.device_ids, self.local_ids]
        fields = [self.name, *map(commas, lists), commas(self.local_devices)]
        return "|".join(
            fields + [commas(self.global_devices)] * bool(self.global_devices) + [_SPMD] * self.use_xla_spmd
        )


def _read_mesh(parsed: ParsedText, tree: Any) -> DTensorMesh:
    name, *fields = tree.children
    if tree.data == "word":
        if name != "empty_mesh" and not (_DEVICE.fullmatch(name) and name.count(":") in (4, 5)):
            raise parsed.error(name, "text with no | must be empty_mesh or one full device name")
        return DTensorMesh(single_device="" if name == "empty_mesh" else str(name))
    axes = [axis.children for axis in items(fields[0])]
    for axis, _ in axes:
        if axis in _RESERVED:
            raise parsed.error(axis, f"{axis} is a reserved word, and cannot name an axis")
    names, shape = tuple(str(axis) for axis, _ in axes), tuple(parsed.number(size) for _, size in axes)
    if tree.data == "generated":
        return DTensorMesh.of(Mesh(names, shape), str(name or ""), fields[1])
    global_ids, local_ids = parsed.numbers(fields[1]), parsed.numbers(fields[2])
    local, everyone, spmd = items(fields[3]), items(fields[4]), fields[5]
    if everyone and spmd:
        raise parsed.error(spmd, f"TensorFlow loses the global devices when {_SPMD} follows them, so keep only one")
    if everyone == [_SPMD]:
        everyone, spmd = [], True
    _check_devices(parsed, local + everyone)
    if not global_ids:
        raise BadInputError("the mesh lists no global device ids; give one for each place in it")
    if len(local_ids) != len(local) or (local and len(global_ids) % len(local)) or repeated(local_ids) is not None:
        raise BadInputError(
            f"the mesh has {len(local_ids)} local ids, {len(local)} local devices and {len(global_ids)} global ids; "
            "give each local device an id of its own, in a number that divides the global count"
        )
    grid = Mesh(names, shape, global_ids)
    return DTensorMesh(grid, str(name or ""), local_ids, tuple(map(str, local)), tuple(map(str, everyone)), bool(spmd))


def _check_devices(parsed: ParsedText, devices: list[Any]) -> None:
    types = set()
    for device in devices:
        if not (match := _DEVICE.fullmatch(device)):
            raise parsed.error(
                device, "a device name needs a job, a task and a type, as /job:a/task:0/device:CPU:0 has"
            )
        types.add(match["type"] or match["legacy"].upper())
        if len(types) > 1:
            raise parsed.error(device, f"one mesh cannot mix the device types {' and '.join(sorted(types))}")


@dataclass(frozen=True)
class DTensorLayout:
    kind: Literal["static", "parted", "single_device", "empty"]
    specs: tuple[str, ...] = ()  # for each tensor axis: a mesh axis, `unsharded`, `any` or `match`
    mesh: DTensorMesh = DTensorMesh()

    @staticmethod
    def parse(text: str) -> DTensorLayout:
        parsed = _LAYOUT.parse(text)
        kind: Any = str(parsed.tree.data)
        if kind == "empty":
            return DTensorLayout(kind)
        if text.count(" ") > 1:
            raise _LAYOUT.error(text, text.rindex(" "), "a layout holds exactly one space, before mesh:")
        mesh = _read_mesh(parsed, parsed.parts[-1])
        if not (mesh.single_device if kind == "single_device" else mesh.grid):
            problem = "maximal:true needs a mesh that is one device name, and the other kinds need a mesh with axes"
            raise _LAYOUT.error(text, text.index(" ") + 1, problem)
        specs = [] if kind == "single_device" or items(parsed.parts[0]) == ["scalar"] else items(parsed.parts[0])
        seen = set()
        for spec in specs:
            if spec == "scalar":
                raise parsed.error(spec, "scalar cannot be mixed with other specs")
            if spec not in (*_RESERVED, *mesh.mesh.names):
                raise parsed.error(spec, f"the mesh has no axis {str(spec)!r}")
            if spec in seen and spec not in ("unsharded", "any"):
                raise parsed.error(spec, f"{spec} is used twice")
            seen.add(spec)
        return DTensorLayout(kind, tuple(map(str, specs)), mesh)

    @staticmethod
    def of(sharding: Sharding, named: DTensorMesh | None = None) -> DTensorLayout:
        """`named` lends its host and device names, if it is the same mesh."""
        mesh = named if named and named.mesh == sharding.mesh else DTensorMesh.of(sharding.mesh)
        if " " in mesh.name:
            raise InexpressibleError(NAME, "a mesh whose name has a space", "rename it")
        if mesh.single_device:
            return DTensorLayout("single_device", (), mesh)
        sharding.refuse_guidance(NAME)
        if sharding.axes.unreduced:
            raise InexpressibleError(NAME, "a partial sum")
        return DTensorLayout("static", tuple(map(_spec, sharding.axes.dims)), mesh)

    def check(self, context: NotationContext) -> None:
        if self.kind != "empty":
            context.check_own_mesh(self.mesh.mesh)
        if self.kind in ("static", "parted") and context.shape is not None:
            check_rank(len(self.specs), len(context.shape))
            if self.kind == "static":
                self._splits().check_shape(context.shape)

    def sharding(self, context: NotationContext) -> Sharding:
        if self.kind == "single_device":
            return Sharding.on_one_device(self.mesh.mesh.device_ids[0], len(context.shape or ()))
        if self.kind != "static" or "match" in self.specs:
            feature = {"static": "match", "parted": "a parted layout", "empty": "empty_layout"}[self.kind]
            raise InexpressibleError("a notation other than DTensor's", feature, "name mesh axes in sharding_specs")
        return self._splits()

    def _splits(self) -> Sharding:
        dims = (DimSharding(() if spec in _RESERVED else (MeshAxis(spec),), open=spec == "any") for spec in self.specs)
        return Sharding(self.mesh.mesh, AxisSharding(tuple(dims)))

    def describe(self) -> dict[str, Any]:
        mesh = self.mesh.describe() if self.mesh.single_device else {"mesh_axes": self.mesh.axes}
        return {"kind": self.kind, "specs": list(self.specs), **mesh}

    def __str__(self) -> str:
        if self.kind == "empty":
            return "empty_layout"
        prefix = {"static": "sharding_specs:", "parted": "parted:", "single_device": "maximal:true,"}[self.kind]
        return f"{prefix}{''.join(f'{spec},' for spec in self.specs)} mesh:{self.mesh}"


def _spec(dim: DimSharding) -> str:
    if not dim.axes:
        return "any" if dim.open else "unsharded"
    if any(axis.size for axis in dim.axes):
        raise InexpressibleError(NAME, "sub-axes")
    if len(dim.axes) > 1:
        raise InexpressibleError(NAME, f"several mesh axes on one tensor axis ({', '.join(map(str, dim.axes))})")
    if dim.axes[0].name == "scalar":
        raise InexpressibleError(NAME, "a split along a mesh axis named 'scalar'", "rename it")
    return dim.axes[0].name
