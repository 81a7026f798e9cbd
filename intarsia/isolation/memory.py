"""How much memory the child process may use."""

import os

import psutil

from intarsia.devices.cgroups import memory_limit
from intarsia.errors import BadInputError


def child_memory_limit() -> int:
    """In bytes: `INTARSIA_CHILD_MEMORY_MIB`, or three quarters of what the machine or a control group allows."""
    if setting := os.environ.get("INTARSIA_CHILD_MEMORY_MIB"):
        if not setting.isdecimal() or not int(setting):
            raise BadInputError(f"INTARSIA_CHILD_MEMORY_MIB is {setting!r}; set it to a positive whole number")
        return int(setting) << 20
    return int(min(psutil.virtual_memory().total, memory_limit())) * 3 // 4
