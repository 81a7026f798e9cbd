"""What can be known of a StableHLO file without JAX."""

from __future__ import annotations

import re
from pathlib import Path

BYTECODE_MAGIC = b"ML\xefR"
_RESULT_PREFIX = "out:"  # inputs are "0", "1" and so on, and a graph's names must differ
_HEAD_BYTES = 4096
_TEXT = re.compile(rb'(\xef\xbb\xbf)?\s*(//|[#!][\w.]+ *=|module\b|func\.func\b|sdy\.mesh\b|"(builtin|func)\.\w+")')


def is_stablehlo(path: Path) -> bool:
    """By its first bytes, since an upload has no name. An unreadable file is left to its reader to report."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return head.startswith(BYTECODE_MAGIC) or bool(_TEXT.match(head))


def module_of(path: Path) -> bytes:
    """What a plan keeps of its model's file: a StableHLO module whole, and nothing of any other."""
    return path.read_bytes() if is_stablehlo(path) else b""


def result_name(position: int) -> str:
    """What the graph calls a result."""
    return f"{_RESULT_PREFIX}{position}"
