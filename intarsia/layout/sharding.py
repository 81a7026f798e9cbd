"""A sharding lists, for each tensor axis, the mesh axes that split it. This is how Shardy sees it.

It is the widest model that has a mesh, so conversions pass through it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Entry, Placement, Split, check_placement, shard_shape
from intarsia.layout.syntax import InexpressibleError


@dataclass(frozen=True)
class MeshAxis:
    """A mesh axis, or with `size` a factor of it whose more major factors multiply to `pre_size`."""

    name: str
    pre_size: int = 1
    size: int | None = None

    def overlaps(self, other: MeshAxis) -> bool:
        """Two factors of an axis can be used together only if one ends at a divisor of where the other starts."""
        if self.name != other.name or self.size is None or other.size is None:
            return self.name == other.name
        return bool(other.pre_size % (self.pre_size * self.size) and self.pre_size % (other.pre_size * other.size))

    def __str__(self) -> str:
        return self.name if self.size is None else f"{self.name}:({self.pre_size}){self.size}"


@dataclass(frozen=True)
class DimSharding:
    axes: tuple[MeshAxis, ...] = ()  # from major to minor
    open: bool = False  # whether a compiler may add more
    priority: int | None = None


@dataclass(frozen=True)
class AxisSharding:
    """What each mesh axis does to a tensor. One that is not listed holds copies, unless an open dim takes it."""

    dims: tuple[DimSharding, ...]
    replicated: tuple[MeshAxis, ...] = ()
    unreduced: tuple[MeshAxis, ...] = ()

    @property
    def used(self) -> list[MeshAxis]:
        return [*(axis for dim in self.dims for axis in dim.axes), *self.replicated, *self.unreduced]

    @property
    def open(self) -> bool:
        return any(dim.open for dim in self.dims)

    def check_alone(self) -> None:
        for first, second in itertools.combinations(self.used, 2):
            if first.overlaps(second):
                raise BadInputError(f"the mesh axis {first.name!r} is used twice; use each axis, or part of one, once")
        for axis in self.used:
            if axis.size is not None and (axis.pre_size < 1 or axis.size < 2):
                raise BadInputError(f"the sub-axis {axis} needs a size of at least 2, after a product of at least 1")
        for listed in (*(dim.axes for dim in self.dims), self.replicated, self.unreduced):
            for major, minor in itertools.pairwise(listed):
                if major.name == minor.name and major.pre_size * (major.size or 0) == minor.pre_size:
                    raise BadInputError(f"the sub-axes {major} and {minor} are adjacent; write them as one")

    def check_on(self, sizes: Mapping[str, int]) -> None:
        for axis in self.used:
            if axis.name not in sizes:
                raise BadInputError(f"the mesh has no axis {axis.name!r}; its axes are {', '.join(sizes) or 'none'}")
            if axis.size and (sizes[axis.name] % (axis.pre_size * axis.size) or axis.size == sizes[axis.name]):
                raise BadInputError(
                    f"the sub-axis {axis} is not a proper factor of an axis of size {sizes[axis.name]}; correct it"
                )
        for role, listed in (("replicated", self.replicated), ("unreduced", self.unreduced)):
            if list(listed) != sorted(listed, key=lambda axis: (list(sizes).index(axis.name), axis.pre_size)):
                raise BadInputError(f"the {role} axes are out of order; list them as the mesh does")

    def check_rank(self, rank: int) -> None:
        check_rank(len(self.dims), rank)


def check_rank(described: int, rank: int) -> None:
    if described != rank:
        raise BadInputError(
            f"the layout describes {described} tensor axes, but the tensor has {rank}; give one entry for each"
        )


@dataclass(frozen=True)
class Sharding:
    mesh: Mesh
    axes: AxisSharding

    def __post_init__(self) -> None:
        self.axes.check_on(dict(zip(self.mesh.names, self.mesh.shape, strict=True)))

    @staticmethod
    def of(placement: Placement, mesh: Mesh, rank: int) -> Sharding:
        check_placement(placement, mesh, rank)

        def along(wanted: Entry) -> tuple[MeshAxis, ...]:
            return tuple(MeshAxis(name) for name, entry in zip(mesh.names, placement, strict=True) if entry == wanted)

        return Sharding(
            mesh, AxisSharding(tuple(DimSharding(along(Split(axis))) for axis in range(rank)), unreduced=along(PARTIAL))
        )

    @staticmethod
    def on_one_device(device: int, rank: int) -> Sharding:
        return Sharding(Mesh((), (), (device,)), AxisSharding((DimSharding(),) * rank))

    def count(self, axes: Iterable[MeshAxis]) -> int:
        return math.prod(axis.size or self.mesh.shape[self.mesh.names.index(axis.name)] for axis in axes)

    def index(self, axes: Iterable[MeshAxis], device: int) -> int:
        """Which of the `count(axes)` parts the device holds."""
        index = 0
        for axis in axes:
            position = self.mesh.names.index(axis.name)
            size = axis.size or self.mesh.shape[position]
            minor = self.mesh.shape[position] // (axis.pre_size * size)
            index = index * size + self.mesh.coordinates[device][position] // minor % size
        return index

    def check_shape(self, shape: Sequence[int]) -> None:
        """For the notations that cannot state an uneven split."""
        self.axes.check_rank(len(shape))
        shard_shape(shape, [self.count(dim.axes) for dim in self.axes.dims])

    def refuse_guidance(self, notation: str) -> None:
        """Refuses what only steers Shardy's propagation."""
        if any(dim.priority is not None for dim in self.axes.dims):
            raise InexpressibleError(notation, "priorities", "remove them")
        if any(dim.open and dim.axes for dim in self.axes.dims):
            raise InexpressibleError(notation, "a tensor axis that is both split and open", "remove the ?")
        if self.axes.open and self.axes.replicated:
            raise InexpressibleError(notation, "replicated axes beside an open tensor axis", "remove the ?")

    def closed_placement(self, notation: str) -> Placement:
        """The placement if nothing is added to the open dims."""
        if any(axis.size for axis in self.axes.used if axis not in self.axes.replicated):
            raise InexpressibleError(notation, "sub-axes", "give the mesh an axis for each factor")
        entries: dict[str, Entry] = {axis.name: PARTIAL for axis in self.axes.unreduced}
        for position, dim in enumerate(self.axes.dims):
            names = [axis.name for axis in dim.axes]
            if names != sorted(names, key=self.mesh.names.index):
                feature = f"mesh axes out of mesh order on one tensor axis ({', '.join(names)})"
                raise InexpressibleError(notation, feature, "list them as the mesh does")
            entries |= dict.fromkeys(names, Split(position))
        return tuple(entries.get(name, REPLICATED) for name in self.mesh.names)
