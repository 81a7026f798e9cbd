"""The cap on what a worker keeps on disk. Compiled kernels may take a tenth of it, and jobs' files the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from intarsia_store.settings import positive_setting


def cache_limits() -> tuple[int, int]:
    """In bytes, for kernels and for jobs' files."""
    total = positive_setting("INTARSIA_CACHE_MIB", 20 << 10) << 20
    return total // 10, total - total // 10


def folder_bytes(folder: Path) -> int:
    return sum(status.st_size for _, status in _files(folder))


def trim_folder(folder: Path, limit: int) -> None:
    """Delete the files that were used longest ago."""
    kept = 0
    for file, status in sorted(_files(folder), key=lambda each: each[1].st_mtime_ns, reverse=True):
        kept += status.st_size
        if kept > limit:
            file.unlink(missing_ok=True)


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # other workers may share the folder
                yield Path(parent, name), os.stat(Path(parent, name))
