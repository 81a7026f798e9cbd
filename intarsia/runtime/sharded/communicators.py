"""The collectives of one rank: MPI between CPU processes, and NCCL between GPUs."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from intarsia.devices.cuda import import_cupy
from intarsia.graph.types import is_half
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Entry, Split
from intarsia.runtime.sharded.shards import as_blocks, dense, from_blocks

Group = tuple[int, tuple[int, ...]]  # a mesh axis, and where a line of devices along it stands on the other axes


class Communicator(Protocol):
    """Buffers are row-major. One with a block for each device along the axis has them along its first axis."""

    arrays: Any  # NumPy or CuPy

    def invitations(self) -> dict[Group, Any]:
        """What the other ranks need from this one before they can `join`."""

    def join(self, invitations: Mapping[Group, Any]) -> None: ...

    def all_reduce(self, axis: int, sent: Any, received: Any) -> None: ...

    def reduce_scatter(self, axis: int, sent: Any, received: Any) -> None: ...

    def all_gather(self, axis: int, sent: Any, received: Any) -> None: ...

    def all_to_all(self, axis: int, sent: Any, received: Any) -> None: ...

    def summable(self, array: Any) -> Any:
        """The array in a type that the library can add."""

    def finish(self) -> None:
        """Wait for this rank's queued work."""

    def barrier(self) -> None: ...


def exchange(
    communicator: Communicator, array: Any, axis: int, before: Entry, after: Entry, count: int, at: int
) -> Any:
    """This rank's shard after a move. It stands at `at` among the `count` devices along the mesh axis."""
    arrays = communicator.arrays
    blocks = as_blocks(arrays.asarray(array), after, count)
    if before == REPLICATED:
        return dense(blocks[at]) if isinstance(after, Split) else arrays.zeros_like(blocks) if at else blocks
    if before == PARTIAL:
        sent = dense(communicator.summable(blocks))
        received = arrays.empty(sent.shape[isinstance(after, Split) :], sent.dtype)
        (communicator.reduce_scatter if isinstance(after, Split) else communicator.all_reduce)(axis, sent, received)
        return received.astype(array.dtype, copy=False)
    received = arrays.empty(blocks.shape if isinstance(after, Split) else (count, *blocks.shape), blocks.dtype)
    (communicator.all_to_all if isinstance(after, Split) else communicator.all_gather)(axis, dense(blocks), received)
    return from_blocks(received, before)


def _groups(mesh: Mesh, device: int) -> dict[Group, int]:
    """Those that the device is in, each with its place there."""
    at = mesh.coordinates[device]
    return {(axis, at[:axis] + at[axis + 1 :]): at[axis] for axis in range(mesh.rank) if mesh.shape[axis] > 1}


def _raw(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)


class Mpi:
    arrays: Any = np

    def __init__(self, mesh: Mesh, device: int) -> None:
        from mpi4py import MPI

        self._world = MPI.COMM_WORLD
        self._lines = {
            axis: self._world.Split(int(np.ravel_multi_index((*rest[:axis], 0, *rest[axis:]), mesh.shape)), place)
            for (axis, rest), place in _groups(mesh, device).items()
        }

    def invitations(self) -> dict[Group, Any]:
        return {}

    def join(self, invitations: Mapping[Group, Any]) -> None:
        """The launcher has introduced the ranks already."""

    def all_reduce(self, axis: int, sent: Any, received: Any) -> None:
        self._lines[axis].Allreduce(sent, received)

    def reduce_scatter(self, axis: int, sent: Any, received: Any) -> None:
        self._lines[axis].Reduce_scatter_block(sent, received)

    def all_gather(self, axis: int, sent: Any, received: Any) -> None:
        self._lines[axis].Allgather(_raw(sent), _raw(received))

    def all_to_all(self, axis: int, sent: Any, received: Any) -> None:
        self._lines[axis].Alltoall(_raw(sent), _raw(received))

    def summable(self, array: Any) -> Any:
        return array.astype(np.float32) if is_half(array.dtype) else array

    def finish(self) -> None:
        """Its calls block."""

    def barrier(self) -> None:
        self._world.Barrier()


def import_nccl() -> Any:
    import_cupy()
    return import_module("cupy.cuda.nccl")


class Nccl:
    """It works on CuPy's current stream, which the CUDA engine orders its own against."""

    def __init__(self, mesh: Mesh, device: int) -> None:
        self.arrays, self._nccl = import_cupy(), import_nccl()
        self._mesh, self._groups = mesh, _groups(mesh, device)
        self._lines: dict[int, Any] = {}

    def invitations(self) -> dict[Group, Any]:
        return {group: self._nccl.get_unique_id() for group, place in self._groups.items() if place == 0}

    def join(self, invitations: Mapping[Group, Any]) -> None:
        for group, place in self._groups.items():
            self._lines[group[0]] = self._nccl.NcclCommunicator(self._mesh.shape[group[0]], invitations[group], place)

    @property
    def _stream(self) -> int:
        return int(self.arrays.cuda.get_current_stream().ptr)

    def _type(self, name: str) -> int:
        return int(getattr(self._nccl, f"NCCL_{name.upper()}"))

    def all_reduce(self, axis: int, sent: Any, received: Any) -> None:
        arguments = (received.size, self._type(sent.dtype.name), self._nccl.NCCL_SUM, self._stream)
        self._lines[axis].allReduce(sent.data.ptr, received.data.ptr, *arguments)

    def reduce_scatter(self, axis: int, sent: Any, received: Any) -> None:
        arguments = (received.size, self._type(sent.dtype.name), self._nccl.NCCL_SUM, self._stream)
        self._lines[axis].reduceScatter(sent.data.ptr, received.data.ptr, *arguments)

    def all_gather(self, axis: int, sent: Any, received: Any) -> None:
        self._lines[axis].allGather(sent.data.ptr, received.data.ptr, sent.nbytes, self._type("uint8"), self._stream)

    def all_to_all(self, axis: int, sent: Any, received: Any) -> None:
        line, count, byte = self._lines[axis], self._mesh.shape[axis], self._type("uint8")
        block = sent.nbytes // count
        self._nccl.groupStart()
        for peer in range(count):
            line.send(sent.data.ptr + peer * block, block, byte, peer, self._stream)
            line.recv(received.data.ptr + peer * block, block, byte, peer, self._stream)
        self._nccl.groupEnd()

    def summable(self, array: Any) -> Any:
        if hasattr(self._nccl, f"NCCL_{array.dtype.name.upper()}"):
            return array
        return array.astype(np.int32 if array.dtype.kind in "iu" else np.float32)

    def finish(self) -> None:
        self.arrays.cuda.get_current_stream().synchronize()

    def barrier(self) -> None:
        token = self.arrays.zeros(1, np.int32)
        for axis in self._lines:
            self.all_reduce(axis, token, token)
        self.finish()
