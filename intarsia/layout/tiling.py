"""A tiling says which devices hold each shard, with no mesh. This is how HLO and ONNX see a sharding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import Slices
from intarsia.layout.sharding import AxisSharding, DimSharding, MeshAxis, Sharding, check_rank

Role = Literal["manual", "unreduced", "replicated"]
ROLES: tuple[Role, ...] = ("manual", "unreduced", "replicated")


@dataclass(frozen=True)
class TileAssignment:
    """A grid of distinct devices: an axis for each tensor axis, then one for each role."""

    grid: tuple[int, ...]
    devices: tuple[int, ...]  # in row-major order
    roles: tuple[Role, ...] = ()

    @staticmethod
    def normal(devices: NDArray[Any], roles: Sequence[Role]) -> TileAssignment:
        """As XLA keeps it: each role once and in order, none of size 1, and each group of copies sorted."""
        rank = devices.ndim - len(roles)
        places = {role: [rank + at for at, each in enumerate(roles) if each == role] for role in ROLES}
        sizes = {role: math.prod(devices.shape[at] for at in places[role]) for role in ROLES}
        kept = tuple(role for role in ROLES if sizes[role] > 1)
        moved = devices.transpose(*range(rank), *(at for role in ROLES for at in places[role]))
        grid = moved.reshape([*devices.shape[:rank], *(sizes[role] for role in kept)])
        if "replicated" in kept:
            grid = np.sort(grid)
        return TileAssignment(grid.shape, tuple(grid.ravel().tolist()), kept)

    @staticmethod
    def of(sharding: Sharding) -> TileAssignment:
        """Open dims count as closed."""
        lists = [*(dim.axes for dim in sharding.axes.dims), sharding.axes.unreduced]
        devices = sorted(sharding.mesh.device_ids, key=lambda device: [sharding.index(axes, device) for axes in lists])
        return TileAssignment.normal(
            np.reshape(devices, [*map(sharding.count, lists), -1]), ("unreduced", "replicated")
        )

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of shards along each tensor axis."""
        return self.grid[: len(self.grid) - len(self.roles)]

    def check_shape(self, shape: Sequence[int]) -> None:
        check_rank(len(self.counts), len(shape))

    def check_devices(self, mesh: Mesh) -> None:
        if not set(self.devices) <= set(mesh.device_ids) or len(self.devices) not in (1, mesh.size):
            raise BadInputError(
                f"the layout's {len(self.devices)} devices are not those of the mesh {mesh}; give its own mesh"
            )

    def places(self) -> dict[int, tuple[int, ...]]:
        """Where each device stands in the grid."""
        return dict(zip(self.devices, np.ndindex(self.grid), strict=True))

    def slices(self, shape: Sequence[int]) -> dict[int, Slices]:
        """By device id, in order. As in XLA, an uneven split rounds its shards up, and the last ones fall short."""
        sizes = [(-(-whole // count), whole) for whole, count in zip(shape, self.counts, strict=True)]
        return {
            device: tuple(
                (min(at * size, end), min((at + 1) * size, end)) for at, (size, end) in zip(place, sizes, strict=False)
            )
            for device, place in sorted(self.places().items())
        }

    def on(self, mesh: Mesh) -> Sharding:
        """The assignment of mesh axes, or of their factors, that gives every device the same shard."""
        self.check_devices(mesh)
        if len(self.devices) < mesh.size:
            return Sharding.on_one_device(self.devices[0], len(self.counts))
        sharding = Sharding(mesh, self._guess_axes(mesh))
        if TileAssignment.of(sharding)._meaning() != self._meaning():
            raise BadInputError(
                f"no assignment of the axes of the mesh {mesh} gives each device the same shard; "
                "give a mesh of another shape or device order"
            )
        return sharding

    def _meaning(self) -> tuple[tuple[int, ...], set[tuple[tuple[int, ...], frozenset[int]]]]:
        """Each shard with the devices that hold copies of one term of it. The order of terms means nothing."""
        rank = len(self.counts)
        groups: dict[tuple[int, ...], set[int]] = {}
        for device, place in self.places().items():
            groups.setdefault(place[:-1] if "replicated" in self.roles else place, set()).add(device)
        return self.counts, {(key[:rank], frozenset(group)) for key, group in groups.items()}

    def _guess_axes(self, mesh: Mesh) -> AxisSharding:
        """Walks each mesh axis from the first device, and cuts it where the effect of a step changes."""
        rank, places = len(self.counts), self.places()
        ids = np.reshape(mesh.device_ids, mesh.shape)
        origin = places[mesh.device_ids[0]]

        def effect(device: int) -> tuple[int | Role, int]:
            """The tensor axis along which the device's shard lies further on, and how far."""
            place = places[device]
            for axis in range(rank):
                if place[axis] != origin[axis]:
                    return axis, place[axis] - origin[axis]
            return "unreduced" if "unreduced" in self.roles and place[rank] != origin[rank] else "replicated", 0

        found: dict[int | Role, list[tuple[int, MeshAxis]]] = {}
        for position, (name, size) in enumerate(zip(mesh.names, mesh.shape, strict=True)):
            line = [effect(device) for device in np.moveaxis(ids, position, -1).reshape(-1, size)[0].tolist()]
            factors, minor = [], 1
            while minor < size:
                (target, step), left = line[minor], size // minor
                run = next((n for n in range(2, left) if line[n * minor] != (target, n * step)), left)
                factor = max((n for n in range(2, run + 1) if left % n == 0), default=left)
                minor *= factor
                factors.append((target, step, MeshAxis(name, size // minor, None if factor == size else factor)))
            for target, step, axis in reversed(factors):
                found.setdefault(target, []).append((step, axis))

        def major_first(target: int | Role) -> tuple[MeshAxis, ...]:
            return tuple(axis for _, axis in sorted(found.get(target, []), key=lambda pair: -pair[0]))

        return AxisSharding(
            tuple(DimSharding(major_first(axis)) for axis in range(rank)), unreduced=major_first("unreduced")
        )
