"""Divides a kernel's setup into independent packs, so that kernels which pack a weight alike can share the result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from intarsia.graph.structure import digest
from intarsia.kernels.c.emitter import CSource
from intarsia.kernels.expr import Buffer

_NUMBERED = re.compile(r"\bp\d+\b|\bargs\[\d+\]|\bsetup\d+\b")  # these depend on what else the kernel has


def packs(source: CSource) -> list[dict[str, Any]]:
    """As `intarsia.runtime.kernel` describes them. Setup functions that touch one prepared buffer are in one pack."""
    setup = source.program.setup
    constants, prepared = source.program.buffers("constant"), source.program.buffers("prepared")
    groups = [{buffer} for buffer in prepared]
    for stage in setup:
        touched = [group for group in groups if not group.isdisjoint(stage.buffers)]
        groups = [*(group for group in groups if group not in touched), set[Buffer]().union(*touched)]
    found = []
    for group in groups:
        numbers = [number for number, stage in enumerate(setup) if not group.isdisjoint(stage.buffers)]
        unwritten = [buffer for buffer in prepared if buffer in group]
        used = dict.fromkeys([*(buffer for number in numbers for buffer in setup[number].buffers), *unwritten])
        found.append(
            {
                "digest": digest(_renumbered([source.setup_texts[number] for number in numbers])),
                "setup": numbers,
                "constants": [constants.index(buffer) for buffer in used if buffer not in group],
                "prepared": [prepared.index(buffer) for buffer in used if buffer in group],
            }
        )
    return found


def _renumbered(functions: Sequence[str]) -> str:
    numbers: dict[str, int] = {}
    return _NUMBERED.sub(lambda name: f"#{numbers.setdefault(name[0], len(numbers))}", "".join(functions))
