"""A worker under `intarsia_worker.supervisor`. It answers once on standard output, and stops when its input ends."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.tasks.steps import run_task
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_worker.logs import log_to_stderr
from intarsia_worker.spec import WorkerSpec
from intarsia_worker.worker import run_worker


def main() -> None:
    # Only the answer may reach the supervisor's pipe, whatever a library prints.
    answers = os.dup(1)
    os.dup2(2, 1)

    def answer(**fields: object) -> None:
        os.write(answers, f"{json.dumps(fields)}\n".encode())

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until the worker is ready and takes it over
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    spec = WorkerSpec(**json.loads(sys.argv[1]))
    log_to_stderr(verbose=spec.pool == SHARED_POOL)  # a private worker's log file is never rotated
    try:
        run_worker(Settings.from_environment(), spec, run_task, lambda worker_id: answer(id=worker_id))
    except IntarsiaError as error:
        answer(error=str(error), bad_input=isinstance(error, BadInputError))
        sys.exit(1)


def _stop_with_supervisor() -> None:
    """The pipe closes when the supervisor asks us to stop, and also when it is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
