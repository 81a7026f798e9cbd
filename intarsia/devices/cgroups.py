"""The limits that control groups put on this process, as containers, systemd and Slurm set them.

A group is bound by its own limits and by those of every group above it. Versions 1 and 2 may be mounted together.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_SELF = Path("/proc/self")


@cache
def cpu_limit(process: Path = _SELF) -> float:
    """In cores, and infinite if there is none."""
    quotas = (
        _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        for group in _groups(process, "cpu")
    )
    return min((int(each[0]) / int(each[1]) for each in quotas if each and each[0].isdecimal()), default=math.inf)


def memory_limit(process: Path = _SELF) -> float:
    """In bytes, and infinite if there is none. Past `memory.high` a process lives on, but is too slow to time."""
    limits = []
    for group in _groups(process, "memory"):
        limits += _words(group / "memory.max") + _words(group / "memory.high") + _words(group / "memory.limit_in_bytes")
        # In version 1, this also covers the groups that a container cannot see.
        limits += re.findall(r"hierarchical_memory_limit (\d+)", " ".join(_words(group / "memory.stat")))
    return min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, in each hierarchy that may have the controller."""
    own: dict[str, PurePosixPath] = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))  # version 2 names none
    for line in _text(process / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            root, point = map(_unescaped, mount.split(" ")[3:5])
            group = own.get("" if kind == "cgroup2" else controller)
            if group and group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
                yield from (Path(point, level) for level in (below, *below.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    """Empty if there is no such file: a group has only those of the controllers that are enabled in it."""
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
