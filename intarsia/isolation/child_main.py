"""The child's side of `intarsia.isolation.child`: it runs the calls that arrive on a socket, one at a time."""

from __future__ import annotations

import ctypes
import os
import pickle
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from intarsia.errors import IntarsiaError

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A service manager signals every process at once. Dying of that would be stored as a kernel's crash.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # some sandboxes have no such file
            Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, the kernel picks us, not the worker
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)  # a compiler that held it open would hide our death
    with Connection(descriptor) as connection, suppress(EOFError):
        sys.path[:] = connection.recv()
        while True:
            connection.send_bytes(_answer(connection, connection.recv_bytes()))


def _answer(connection: Connection, request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        connection.send(("started", None))
        return pickle.dumps(("returned", function(*arguments)))
    except IntarsiaError as error:
        return pickle.dumps(("raised", error))
    except Exception as error:
        kind = "out_of_memory" if isinstance(error, MemoryError) else "crashed"
        return pickle.dumps((kind, (f"{type(error).__name__}: {error}", traceback.format_exc())))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
