"""ONNX's `ShardingSpecProto`, written in protobuf's text format. Empty text is no spec, which leaves the choice open.

`onnx.checker` does not look inside a spec, so everything is checked here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.errors import BadInputError
from intarsia.layout.mesh import MAX_AXES, check_device_count
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.sharding import AxisSharding, DimSharding, Sharding
from intarsia.layout.syntax import Grammar, InexpressibleError, repeated
from intarsia.layout.tiling import TileAssignment

if TYPE_CHECKING:
    import onnx

NAME = "onnx"

_TEXT = Grammar("ONNX sharding spec", "'device: [0, 1] sharded_dim { axis: 0 simple_sharding { num_shards: 2 } }'", "")


@dataclass(frozen=True)
class SimpleShardedDim:
    """One of the axes that a reshape fused into a tensor axis, or the whole of it."""

    size: int | str | None
    shards: int


@dataclass(frozen=True)
class ShardedDim:
    axis: int  # may be negative
    parts: tuple[SimpleShardedDim, ...]

    @property
    def shards(self) -> int:
        return math.prod(part.shards for part in self.parts)


@dataclass(frozen=True)
class OnnxSpec:
    groups: tuple[tuple[int, ...], ...] = ()  # the devices that hold each shard, row-major over `dims`
    dims: tuple[ShardedDim, ...] = ()
    tensor: str = ""

    @staticmethod
    def parse(text: str) -> OnnxSpec:
        import onnx  # slow to import, and the other notations do without
        from google.protobuf import text_format

        _TEXT.check_length(text)
        try:
            return OnnxSpec.from_proto(text_format.Parse(text, onnx.ShardingSpecProto()))
        except text_format.ParseError as error:
            earlier_lines = text.split("\n")[: (error.GetLine() or 1) - 1]
            position = sum(len(line) + 1 for line in earlier_lines) + (error.GetColumn() or 1) - 1
            raise _TEXT.error(
                text, position, str(error).rpartition("': ")[2].partition(" : ")[2] or "bad field"
            ) from None

    @staticmethod
    def from_proto(proto: onnx.ShardingSpecProto) -> OnnxSpec:
        named = {entry.key: tuple(sorted(entry.value)) for entry in proto.index_to_device_group_map}
        check_device_count(sum(len(named.get(entry, (entry,))) for entry in proto.device))
        groups = tuple(named.get(entry, (entry,)) for entry in proto.device)
        dims = tuple(
            ShardedDim(
                dim.axis,
                tuple(SimpleShardedDim(p.dim_value or p.dim_param or None, p.num_shards) for p in dim.simple_sharding),
            )
            for dim in proto.sharded_dim
        )
        devices = [device for group in groups for device in group]
        if len(named) < len(proto.index_to_device_group_map) or () in groups or min(devices, default=0) < 0:
            raise BadInputError("the spec has a device group that is missing, empty or defined twice; define each once")
        if (device := repeated(devices)) is not None:
            raise BadInputError(f"the spec lists device {device} twice; give each device one shard")
        if len(dims) > MAX_AXES or any(not dim.parts or min(part.shards for part in dim.parts) < 1 for dim in dims):
            raise BadInputError(f"a spec has up to {MAX_AXES} sharded_dim, each with a positive num_shards; correct it")
        if (groups or dims) and len(groups) != (shards := math.prod(dim.shards for dim in dims)):
            raise BadInputError(f"the spec has {shards} shards but {len(groups)} device entries; give one for each")
        spec = OnnxSpec(groups, dims, proto.tensor_name)
        spec._check_distinct([dim.axis for dim in dims])
        return spec

    @staticmethod
    def of_tiling(tiling: TileAssignment | None, tensor: str = "") -> OnnxSpec:
        if tiling is None:
            return OnnxSpec(tensor=tensor)
        if "unreduced" in tiling.roles:
            raise InexpressibleError(NAME, "a partial sum")
        groups = np.reshape(tiling.devices, (math.prod(tiling.counts), -1)).tolist()
        dims = (
            ShardedDim(axis, (SimpleShardedDim(None, count),)) for axis, count in enumerate(tiling.counts) if count > 1
        )
        return OnnxSpec(tuple(map(tuple, groups)), tuple(dims), tensor)

    def to_proto(self) -> onnx.ShardingSpecProto:
        import onnx

        proto = onnx.ShardingSpecProto(tensor_name=self.tensor or None)
        for group in self.groups:
            proto.device.append(group[0] if len(group) == 1 else -1 - len(proto.index_to_device_group_map))
            if len(group) > 1:
                proto.index_to_device_group_map.add(key=proto.device[-1], value=group)
        for dim in self.dims:
            parts = proto.sharded_dim.add(axis=dim.axis).simple_sharding
            for part in dim.parts:
                size = {"dim_param" if isinstance(part.size, str) else "dim_value": part.size}
                parts.add(num_shards=part.shards, **size)
        return proto

    @staticmethod
    def _check_distinct(axes: list[int]) -> None:
        if (axis := repeated(axes)) is not None:
            raise BadInputError(f"the spec shards axis {axis} twice; give it one sharded_dim")

    def _axes(self, rank: int) -> list[int]:
        for dim in self.dims:
            if not -rank <= dim.axis < rank:
                raise BadInputError(f"the spec shards axis {dim.axis}, which a tensor of rank {rank} lacks; correct it")
        axes = [dim.axis % rank for dim in self.dims]
        self._check_distinct(axes)
        return axes

    def check(self, context: NotationContext) -> None:
        if context.mesh and self.groups:
            devices = tuple(device for group in self.groups for device in group)
            TileAssignment((len(devices),), devices).check_devices(context.mesh)
        if context.shape is None:
            return
        for axis, dim in zip(self._axes(len(context.shape)), self.dims, strict=True):
            size, known = context.shape[axis], [part for part in dim.parts if isinstance(part.size, int)]
            if size and len(known) == len(dim.parts) and math.prod(int(part.size or 0) for part in known) != size:
                raise BadInputError(f"the spec's dim_value disagrees with axis {axis}, of size {size}; correct it")
            if size % dim.shards or any(int(part.size or 0) % part.shards for part in known):
                raise BadInputError(f"axis {axis} has size {size}, which its shards do not divide evenly; pad it")

    def tiles(self, context: NotationContext) -> TileAssignment | None:
        if not self.groups:
            return None
        other = "a notation other than ONNX's"
        if len(set(map(len, self.groups))) > 1:
            raise InexpressibleError(other, "shards with different numbers of copies", "make the groups equal")
        for dim in self.dims:
            last = max((at for at, part in enumerate(dim.parts) if part.shards > 1), default=0)
            if any(part.size != part.shards for part in dim.parts[:last]):
                raise InexpressibleError(other, "interleaved shards of fused axes", "shard before the reshape")
        rank = context.need_rank()
        axes = self._axes(rank)
        counts = {axis: dim.shards for axis, dim in zip(axes, self.dims, strict=True)}
        devices = np.reshape(self.groups, [*counts.values(), -1]).transpose(*np.argsort(axes).tolist(), len(axes))
        return TileAssignment.normal(
            devices.reshape([*(counts.get(axis, 1) for axis in range(rank)), -1]), ("replicated",)
        )

    def sharding(self, context: NotationContext) -> Sharding:
        tiling = self.tiles(context)
        if tiling is None:
            return Sharding(context.need_mesh(), AxisSharding((DimSharding(open=True),) * context.need_rank()))
        if len(tiling.devices) == 1 and context.mesh is None:
            return Sharding.on_one_device(tiling.devices[0], context.need_rank())
        return tiling.on(context.need_mesh())

    def describe(self) -> dict[str, Any]:
        dims = [{"axis": dim.axis, "parts": [dict(vars(part)) for part in dim.parts]} for dim in self.dims]
        return {"tensor": self.tensor, "groups": list(map(list, self.groups)), "dims": dims}

    def __str__(self) -> str:
        from google.protobuf import text_format

        return text_format.MessageToString(self.to_proto(), as_one_line=True, use_short_repeated_primitives=True)
