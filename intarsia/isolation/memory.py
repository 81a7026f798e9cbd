"""How much memory the child process may use."""

import os
from pathlib import Path

import psutil

from intarsia.errors import BadInputError


def child_memory_limit() -> int:
    """In bytes: `INTARSIA_CHILD_MEMORY_MIB`, or three quarters of what the machine or its container has."""
    if setting := os.environ.get("INTARSIA_CHILD_MEMORY_MIB"):
        if not setting.isdecimal() or not int(setting):
            raise BadInputError(f"INTARSIA_CHILD_MEMORY_MIB is {setting!r}; set it to a positive whole number")
        return int(setting) << 20
    available = psutil.virtual_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()) != "max":
        available = min(available, int(limit))
    return available * 3 // 4
