"""Every move, on each transport, must leave each device the shard that the target placement gives it."""

import ctypes
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from intarsia.devices.cpu import cpu_device
from intarsia.devices.device import Target
from intarsia.errors import IntarsiaError
from intarsia.graph.ir import ValueType
from intarsia.jobs import Link
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Split
from intarsia.runtime.sharded import communicators
from intarsia.runtime.sharded.moves import Exchange, moves_among, placements_of
from intarsia.runtime.sharded.ranks import Ranks
from intarsia.runtime.sharded.shards import holders, joined, shard
from intarsia.sharding.links import fitted, modelled_us

MESH = Mesh.parse("x=2,y=2@2,0,3,1")
WHOLE = np.arange(32, dtype=np.float32).reshape(4, 8)
MOVES = moves_among(placements_of(ValueType.of(WHOLE), MESH, partial=True))


def check_moves(exchange_on_all, whole, moves=MOVES):
    for move in moves:
        axis = move.mesh_axis
        shards = {device: shard(whole, move.source, MESH, device) for device in MESH.device_ids}
        if move.source[axis] == PARTIAL:  # so that each term of the sum matters
            shards = {d: part + whole.dtype.type(1 - 2 * MESH.coordinates[d][axis]) for d, part in shards.items()}
        results = exchange_on_all(shards, axis, move.source[axis], move.target[axis])
        assert {result.dtype for result in results.values()} == {whole.dtype}
        np.testing.assert_array_equal(
            joined([results[d] for d in holders(move.target, MESH)], move.target, MESH, {}), whole
        )
        for device in MESH.device_ids if PARTIAL not in move.target else ():
            np.testing.assert_array_equal(results[device], shard(whole, move.target, MESH, device), str(move))


def test_mpi_makes_every_move_and_a_failed_rank_ends_them_all():
    ranks = Ranks(Target(device=cpu_device()), MESH)

    def exchange(shards, *how):
        return ranks.call("exchange", lambda device: (shards[device], *how))

    check_moves(exchange, WHOLE)
    check_moves(exchange, WHOLE.astype(np.float16), MOVES[::5])
    with pytest.raises(IntarsiaError, match="a rank failed"):  # the others are left waiting for it
        exchange({0: None, 1: WHOLE, 2: WHOLE, 3: WHOLE}, 0, PARTIAL, REPLICATED)
    assert not ranks.close.alive


class HostArray(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))


class SimulatedNccl:
    """NCCL's calls as CuPy spells them, between threads and on host memory."""

    NCCL_SUM, NCCL_UINT8, NCCL_INT32, NCCL_FLOAT32 = 0, 1, 2, 7
    TYPES = ((1, np.uint8), (2, np.int32), (7, np.float32))

    def __init__(self):
        self._lines = defaultdict(lambda: SimpleNamespace(meeting=threading.Barrier(2, timeout=30), posted={}))
        self._thread, self._lock = threading.local(), threading.Lock()
        self.get_unique_id = object

    def memory(self, pointer, count, code):
        dtype = np.dtype(dict(self.TYPES)[code])
        return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(pointer), dtype)

    def groupStart(self):
        self._thread.receipts = []

    def groupEnd(self):
        line = self._thread.receipts[0][0]
        line.meeting.wait()
        for _, target, key in self._thread.receipts:
            target[:] = line.posted[key]
        line.meeting.wait()

    def NcclCommunicator(self, size, unique_id, rank):
        with self._lock:
            line = self._lines[unique_id]

        def collective(combine, blocks_sent=1, blocks_received=1):
            def call(sent, received, count, code, *op_and_stream):
                line.posted[rank] = self.memory(sent, count * blocks_sent, code).copy()
                line.meeting.wait()
                self.memory(received, count * blocks_received, code)[:] = combine([line.posted[n] for n in range(size)])
                line.meeting.wait()

            return call

        def send(pointer, count, code, peer, stream):
            line.posted[rank, peer] = self.memory(pointer, count, code).copy()

        def recv(pointer, count, code, peer, stream):
            self._thread.receipts.append((line, self.memory(pointer, count, code), (peer, rank)))

        return SimpleNamespace(
            allReduce=collective(sum),
            allGather=collective(np.concatenate, blocks_received=size),
            reduceScatter=collective(lambda parts: np.split(sum(parts), size)[rank], blocks_sent=size),
            send=send,
            recv=recv,
        )


def test_nccl_makes_every_move_on_a_simulated_library(monkeypatch):
    stream = SimpleNamespace(ptr=0, synchronize=lambda: None)
    cupy = SimpleNamespace(cuda=SimpleNamespace(get_current_stream=lambda: stream))
    for name in ("asarray", "empty", "zeros", "zeros_like"):
        setattr(cupy, name, lambda *arguments, name=name: getattr(np, name)(*arguments).view(HostArray))
    library = SimulatedNccl()
    monkeypatch.setattr(communicators, "import_cupy", lambda: cupy)
    monkeypatch.setattr(communicators, "import_nccl", lambda: library)
    ranks = {device: communicators.Nccl(MESH, device) for device in MESH.device_ids}
    invitations = {group: key for rank in ranks.values() for group, key in rank.invitations().items()}
    for rank in ranks.values():
        rank.join(invitations)

    def exchange(shards, axis, before, after):
        def on(device):
            ranks[device].barrier()
            at = MESH.coordinates[device][axis]
            return np.asarray(communicators.exchange(ranks[device], shards[device], axis, before, after, 2, at))

        return dict(zip(ranks, pool.map(on, ranks), strict=True))

    with ThreadPoolExecutor(MESH.size) as pool:
        check_moves(exchange, WHOLE)
        check_moves(exchange, WHOLE.astype(np.int16), MOVES[::5])


def test_the_link_model_is_the_ring_and_a_fit_recovers_it():
    mesh, link = Mesh.of((4,)), Link(latency_us=3, gigabytes_per_second=2)

    def exchange(before, after, size=2000):
        return Exchange(0, before, after, ValueType(np.dtype(np.float32), (size, 4)))

    whole_us = 2000 * 4 * 4 / 2e3
    assert modelled_us(exchange(PARTIAL, REPLICATED), mesh, link) == pytest.approx(6 * 3 + 2 * whole_us * 3 / 4)
    assert modelled_us(exchange(PARTIAL, Split(0)), mesh, link) == pytest.approx(3 * 3 + whole_us * 3 / 4)
    assert modelled_us(exchange(Split(0), REPLICATED, 500), mesh, link) == pytest.approx(3 * 3 + whole_us * 3 / 4)
    assert modelled_us(exchange(Split(0), Split(1), 500), mesh, link) == pytest.approx(3 * 3 + whole_us * 3 / 16)
    assert modelled_us(exchange(REPLICATED, Split(0)), mesh, link) == 0
    samples = [exchange(PARTIAL, REPLICATED, size) for size in (4, 400, 40000)]
    found = fitted({item: modelled_us(item, mesh, link) for item in samples}, mesh)
    assert (found.latency_us, found.gigabytes_per_second) == pytest.approx((3, 2))
