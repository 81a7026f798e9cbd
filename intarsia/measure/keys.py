"""The cost key: everything that a cost depends on, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.devices.device import Target
from intarsia.graph.structure import digest
from intarsia.layout.order import Order

KEY_RECIPE_VERSION = 1
REPORTED = "reported:"  # before the name of a compiler's backend, so that no installed one can have the same key


def cost_key(
    structure: str, layouts: Sequence[Order | None], backend: str, version: str, target: Target, whole: bool = False
) -> str:
    """`layouts` go with the region's inputs and then its outputs. `whole` marks a baseline."""
    device = [target.device.fingerprint, target.threads, target.precision]
    return digest([KEY_RECIPE_VERSION, structure, whole, layouts, backend, version, *device])
