"""A generator's version is a digest of its own code, so that no change can leave stale costs in use."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path


@cache
def generator_version(emitter: str) -> str:
    """`emitter` names a folder beside this file."""
    root = Path(__file__).parent
    paths = [path for folder in (root, root / "lowering", root / emitter) for path in sorted(folder.glob("*.*"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
