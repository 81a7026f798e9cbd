"""Starts one process for each device of a mesh on this host, and calls them all at once."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from typing import Any, Literal

from intarsia.devices.cpu import usable_cores
from intarsia.devices.cuda import cuda_devices
from intarsia.devices.device import Target
from intarsia.errors import IntarsiaError, UnavailableError
from intarsia.layout.mesh import Mesh
from intarsia.runtime.sharded.communicators import import_nccl
from intarsia.runtime.sharded.rank import MEETING_VARIABLE

Library = Literal["mpi", "nccl"]
LIBRARIES: dict[str, Library] = {"cpu": "mpi", "cuda": "nccl"}
_START_SECONDS = 300
_POLL_SECONDS = 0.1
_TAIL_BYTES = 2000


def missing_resources(target: Target, count: int) -> str | None:
    """Why this host cannot run so many ranks side by side, if it cannot."""
    if count == 1:
        return "the mesh has one device"
    if target.device.kind == "cuda":
        if len(cards := _cards(target)) < count:
            return f"the mesh needs {count} GPUs of one model, and this host has {len(cards)}"
        return None if import_nccl().available else "NCCL is not installed (pip install nvidia-nccl-cu13)"
    if (needed := count * target.threads) > usable_cores():
        return f"the mesh needs {needed} cores, and this host has {usable_cores()}"
    return None if find_spec("mpi4py") and _mpiexec() else "MPI is not installed (pip install 'intarsia[mpi]')"


def library_version(target: Target) -> str:
    if target.device.kind == "cuda":
        return str(import_nccl().get_version())
    return f"mpi4py {version('mpi4py')}, " + " ".join(_mpi_vendor())


def _mpi_vendor() -> list[str]:
    import mpi4py

    mpi4py.rc.initialize = False  # this process is no rank
    from mpi4py import MPI

    name, numbers = MPI.get_vendor()
    return [name, ".".join(map(str, numbers))]


def _mpiexec() -> str | None:
    """The `mpich` wheel puts it beside the interpreter's scripts, which need not be on the path."""
    return shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def _cards(target: Target) -> list[str]:
    """The host's names for the GPUs like the target's. A worker's child sees one, and is told of the others."""
    if peers := os.environ.get("INTARSIA_PEER_GPUS"):
        return peers.split(",")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    alike = [device.index for device in cuda_devices() if device.model == target.device.model]
    return [visible.split(",")[index].strip() if visible else str(index) for index in alike]


class Ranks:
    """After any failure the ranks are gone, since some may be stuck in a collective."""

    def __init__(self, target: Target, mesh: Mesh) -> None:
        self._mesh = mesh
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []
        self._log = open(os.memfd_create("intarsia-ranks"), "w+b")  # noqa: SIM115 (it lives as long as the ranks)
        self.close = weakref.finalize(self, _end, self._processes, self._connections, self._log, os.getpid())
        try:
            self._launch(target)
        except BaseException:
            self.close()
            raise
        found = self.call("open", lambda device: (target.device.kind, mesh, device))
        self.call("join", lambda _: ({group: key for each in found.values() for group, key in each.items()},))

    def _launch(self, target: Target) -> None:
        # An abstract socket needs no file, so a deep temporary folder cannot make its name too long.
        address, key = f"\0intarsia-{secrets.token_hex(16)}", secrets.token_bytes(32)
        environment = {
            "HYDRA_IFACE": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            **os.environ,
            MEETING_VARIABLE: json.dumps([address, key.hex()]),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        command = [sys.executable, "-P", "-m", "intarsia.runtime.sharded.rank"]
        if target.device.kind == "cpu":
            launches = [([str(_mpiexec()), "-n", str(self._mesh.size), *command], environment)]
        else:
            cards = _cards(target)[: self._mesh.size]  # each rank has its own first, and sees its peers for NCCL
            orders = (",".join(cards[first:] + cards[:first]) for first in range(len(cards)))
            launches = [(command, {**environment, "CUDA_VISIBLE_DEVICES": order}) for order in orders]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(self._mesh.size)
            for arguments, variables in launches:
                self._processes.append(
                    subprocess.Popen(
                        arguments, env=variables, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
                    )
                )
            deadline = time.monotonic() + _START_SECONDS
            while len(self._connections) < self._mesh.size:
                if wait([listener], _POLL_SECONDS):
                    self._admit(Connection(listener.accept()[0].detach()), key)
                elif time.monotonic() > deadline or any(process.poll() is not None for process in self._processes):
                    raise UnavailableError(f"the ranks did not start; their last output: {self._last_output()}")

    def _admit(self, connection: Connection, key: bytes) -> None:
        with suppress(AuthenticationError, EOFError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            self._connections.append(connection)

    def call(self, method: str, arguments: Callable[[int], Sequence[Any]]) -> dict[int, Any]:
        """Each rank's result, by device. `arguments` gives those for a device."""
        pending, results = dict(zip(self._connections, self._mesh.device_ids, strict=True)), {}
        try:
            for connection, device in pending.items():
                connection.send((method, arguments(device)))
            while pending:
                for ready in wait(list(pending)):
                    assert isinstance(ready, Connection)
                    results[pending.pop(ready)] = _result(ready)
        except BaseException as error:
            failure = self._diagnosis(pending) if isinstance(error, EOFError | ConnectionError) else error
            self.close()
            raise failure from None
        return results

    def _diagnosis(self, pending: Iterable[Connection]) -> IntarsiaError:
        """One rank's failure ends the others, whose silence may be noticed first."""
        for connection in pending:
            try:
                with suppress(EOFError, ConnectionError):
                    if connection.poll():
                        _result(connection)
            except IntarsiaError as error:
                return error
        return IntarsiaError(f"a rank died; the last output: {self._last_output()}")

    def _last_output(self) -> str:
        self._log.seek(max(self._log.seek(0, 2) - _TAIL_BYTES, 0))
        return self._log.read().decode(errors="replace").strip()


def _result(connection: Connection) -> Any:
    succeeded, value = connection.recv()
    if not succeeded:
        raise value
    return value


def _end(processes: Sequence[subprocess.Popen[bytes]], connections: Sequence[Connection], log: Any, owner: int) -> None:
    for connection in connections:
        connection.close()
    for process in processes if os.getpid() == owner else ():  # a forked copy owns none of them
        for harsher in (process.terminate, process.kill):
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            harsher()
        process.wait()
    log.close()
