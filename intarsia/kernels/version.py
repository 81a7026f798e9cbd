"""Digests that say whether a stored cost is still that of the kernel which would be generated now.

A cost's key holds only how kernels are built and run. Its row has two digests: of the generator's source, which is
quick to check but changes with any edit, and of the emitted code, which changes only when the kernel does.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from functools import cache
from pathlib import Path

from intarsia.graph.structure import digest

# Whatever emitted code depends on, and a little more.
_GENERATOR = ("kernels", "backends/c.py", "backends/cuda/cupy.py", "devices/cpu.py", "graph", "layout/order.py")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*")', re.DOTALL)
# An inline function, on one line or up to the next brace that starts a line.
_HELPER = re.compile(r"^IX_INLINE [^(\n]*?(\w+)\((?:[^\n]*\} *$|[^\n]*\{ *\n(?:[ \t][^\n]*\n|\n)*\})", re.MULTILINE)


@cache
def generator_digest() -> str:
    package = Path(__file__).parents[1]
    paths = (path for name in _GENERATOR for path in (package / name, *sorted((package / name).rglob("*"))))
    sources = (path.read_bytes() for path in paths if path.suffix in (".py", ".h", ".c"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def code_digest(source: str, *launch: object) -> str:
    """Of C or CUDA C, and of how it is launched. Blind to comments, indentation and helpers that nothing calls."""
    text = _COMMENT_OR_STRING.sub(lambda found: found[1] or " ", source)
    while (used := _without_unused_helpers(text)) != text:
        text = used
    return digest([[words for line in text.splitlines() if (words := line.split())], launch])[:16]


def _without_unused_helpers(text: str) -> str:
    mentions = Counter(re.findall(r"\bix_\w+", text))
    return _HELPER.sub(lambda helper: "" if mentions[helper[1]] == 1 else helper[0], text)
