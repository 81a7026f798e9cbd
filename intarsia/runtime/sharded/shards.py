"""Cuts whole arrays into devices' shards and joins them again, and lays a shard out for a collective."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.graph.types import Array
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, DistributedType, Entry, Placement, Split
from intarsia.runtime.sharded.moves import shard_counts


def block_of(placement: Placement, mesh: Mesh, device: int) -> tuple[int, ...]:
    """Equal for the devices that hold copies of one shard."""
    return tuple(at * (entry != REPLICATED) for entry, at in zip(placement, mesh.coordinates[device], strict=True))


def _region(shape: Sequence[int], placement: Placement, mesh: Mesh, device: int) -> tuple[Any, ...]:
    return (*(slice(*span) for span in DistributedType(tuple(shape), mesh, placement).slices(device)), ...)


def shard(whole: Array, placement: Placement, mesh: Mesh, device: int) -> Array:
    """Of a sum that is still to be taken, the first device gets everything."""
    counts = shard_counts(whole.shape, placement, mesh)
    sizes = [-(-size // count) for size, count in zip(whole.shape, counts, strict=True)]
    part = whole[_region([size * count for size, count in zip(sizes, counts, strict=True)], placement, mesh, device)]
    for axis, size in enumerate(sizes):
        part = _padded(part, axis, size)
    part = dense(part)
    idle = any(entry == PARTIAL and at for entry, at in zip(placement, mesh.coordinates[device], strict=True))
    return np.zeros_like(part) if idle else part  # type: ignore[no-any-return]


def holders(placement: Placement, mesh: Mesh) -> list[int]:
    """One device for each distinct shard."""
    return [device for device, at in mesh.coordinates.items() if block_of(placement, mesh, device) == at]


def joined(shards: Sequence[Any], placement: Placement, mesh: Mesh, padded: Mapping[int, int]) -> Any:
    """The whole, from the shards of the `holders`. It shares no memory with them. `padded` is as `padded_axes`."""
    first = shards[0]
    if len(shards) == 1:
        return first.copy() if isinstance(first, np.ndarray) else first
    shape = np.multiply(first.shape, shard_counts(first.shape, placement, mesh)).astype(int).tolist()
    whole = np.zeros(shape, first.dtype)
    for device, part in zip(holders(placement, mesh), shards, strict=True):
        region = _region(shape, placement, mesh, device)
        whole[region] = whole[region] + part if PARTIAL in placement else part
    for axis in padded:
        whole = trimmed(whole, Split(axis), padded)
    return whole


def trimmed(array: Any, before: Entry, padded: Mapping[int, int]) -> Any:
    """Without the padding along an axis that was split as `before`, and has just been joined."""
    if not isinstance(before, Split) or before.axis not in padded:
        return array
    return dense(array[(slice(None),) * before.axis + (slice(padded[before.axis]),)])


def _padded(array: Any, axis: int, size: int) -> Any:
    own = array.shape[axis]
    return array if own == size else array[(slice(None),) * axis + (np.minimum(np.arange(size), own - 1),)]


def dense(array: Any) -> Any:
    """Row-major, for NumPy and CuPy alike. Unlike `ascontiguousarray`, it leaves a scalar a scalar."""
    return array.astype(array.dtype, order="C", copy=False)


def as_blocks(array: Any, after: Entry, count: int) -> Any:
    """If the array is to be split, a view with a first axis that runs over the devices."""
    if not isinstance(after, Split):
        return array
    array = _padded(array, after.axis, -(-array.shape[after.axis] // count) * count)
    shape, axis = array.shape, after.axis
    return np.moveaxis(array.reshape(*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]), axis, 0)


def from_blocks(received: Any, before: Entry) -> Any:
    """If the array was split, joins the blocks along `received`'s first axis."""
    if not isinstance(before, Split):
        return received
    (count, *shape), axis = received.shape, before.axis
    return dense(np.moveaxis(received, 0, axis)).reshape(*shape[:axis], count * shape[axis], *shape[axis + 1 :])
