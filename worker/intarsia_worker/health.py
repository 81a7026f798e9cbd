"""Whether a worker is fit to measure. It asks itself before it blames anything on a job."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from intarsia.errors import IntarsiaError
from intarsia.tuning.stage import kernel_seconds
from intarsia_store.scratch import disk_shortage
from intarsia_worker.bench import Bench
from intarsia_worker.known_good import run_known_good_kernel

_LEAST_SECONDS = 120


def find_fault(bench: Bench, home: Path, check: Callable[[], None]) -> str | None:
    """`check` is called while waiting, and may raise to give up."""
    if shortage := disk_shortage(home):
        return shortage
    timeout = max(kernel_seconds(), _LEAST_SECONDS)
    try:
        with bench.lock.held(check):
            bench.child.call(run_known_good_kernel, bench.offer.device, timeout=timeout, check=check)
    except (IntarsiaError, OSError) as error:
        bench.child.close()  # the next try gets a new CUDA context
        return f"it failed a known-good kernel: {error}"
    return None
