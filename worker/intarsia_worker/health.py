"""Whether a worker is fit to measure. It asks itself before it blames anything on a job."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from intarsia.devices.device import Device
from intarsia.errors import IntarsiaError
from intarsia_store.scratch import describe_full_disk
from intarsia_worker.bench import Bench
from intarsia_worker.timing_lock import TimingLockError

_KERNEL_SECONDS = 120


def find_fault(bench: Bench, home: Path, check: Callable[[], None]) -> str | None:
    """`check` is called while waiting, and may raise to give up."""
    if full_disk := describe_full_disk(home):
        return full_disk
    try:
        with bench.lock.held(check):
            bench.child.call(_run_known_good_kernel, bench.offer.device, timeout=_KERNEL_SECONDS, check=check)
    except TimingLockError as error:
        return str(error)
    except (IntarsiaError, OSError) as error:
        bench.child.close()  # the next try gets a new CUDA context
        return f"it failed a known-good kernel: {error}"
    return None


def _run_known_good_kernel(device: Device) -> None:
    from intarsia_worker.known_good import run_known_good_kernel  # in the child, as the backends are

    run_known_good_kernel(device)
