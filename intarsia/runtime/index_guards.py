"""Checks the inputs that a runtime uses as indices, so that a bad one is reported by its tensor's name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from intarsia.errors import BadInputError


def enforce(checks: Sequence[dict[str, Any]], inputs: Sequence[Any]) -> None:
    for check in checks:
        indices, extent = inputs[check["input"]], check["extent"]
        if indices.size and not (-extent <= int(indices.min()) and int(indices.max()) < extent):
            raise BadInputError(
                f"tensor {check['name']!r} holds an index outside [{-extent}, {extent - 1}], "
                f"the range that node {check['node']!r} can look up"
            )
