"""A process's private folder for large temporary files, reclaimed even if the process is killed."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from intarsia.paths import create_home

_LEAST_FREE_BYTES = 4 << 20


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """The owner holds a lock inside its folder, so a folder whose lock is free belongs to a dead process."""
    create_home(home)
    root = home / "scratch"
    root.mkdir(exist_ok=True)
    # Without this lock, a folder could be reclaimed between its creation and its owner's claim.
    registry = FileLock(home / "scratch.lock")
    with registry:
        for other in root.glob("*/"):
            with suppress(Timeout), _owner_lock(other):
                shutil.rmtree(other, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(dir=root))
        owner = _owner_lock(folder)
        owner.acquire()
    try:
        yield folder
    finally:
        with registry:
            owner.release()
            shutil.rmtree(folder, ignore_errors=True)


def describe_full_disk(home: Path) -> str | None:
    return f"the disk that holds {home} is full" if shutil.disk_usage(home).free < _LEAST_FREE_BYTES else None


def _owner_lock(folder: Path) -> FileLock:
    return FileLock(folder / "owner.lock", blocking=False, thread_local=False)
