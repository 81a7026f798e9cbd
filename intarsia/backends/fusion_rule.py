"""The partition rule that the generating backends share."""

from __future__ import annotations

from typing import Any

from intarsia.kernels.lowering import LOWERERS, elementwise, movement, normalization, reductions

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_LIGHT = sorted({*elementwise.LOWERERS, *movement.LOWERERS, "BatchNormalization"})
_ROW_WISE = sorted({*reductions.LOWERERS, *normalization.LOWERERS} - set(_LIGHT))
_HEAVY = sorted(set(LOWERERS) - {*_LIGHT, *_ROW_WISE})


def fusion_rule() -> dict[str, Any]:
    """A product or a pool with the views before it and the light ops after it; or light ops and reductions alone."""
    return {
        "rule": "union",
        "subs": [
            {"rule": "grow", "through": _LIGHT, "anchors": _HEAVY, "feeders": list(VIEWS)},
            {"rule": "grow", "through": _LIGHT + _ROW_WISE, "anchors": [], "feeders": []},
        ],
    }
