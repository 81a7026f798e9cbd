"""The partition rule of the built-in backends that take whatever can be fused."""

from __future__ import annotations

from typing import Any

from intarsia.kernels.lowering import LOWERERS, elementwise, movement, normalization, reductions

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_LIGHT = sorted({*elementwise.LOWERERS, *movement.LOWERERS, "BatchNormalization"})
_EPILOGUE = sorted({*elementwise.LOWERERS, *VIEWS, "BatchNormalization"} - {"Slice"})  # each reads a result once
_ROW_WISE = sorted({*reductions.LOWERERS, *normalization.LOWERERS} - set(_LIGHT))
_HEAVY = sorted(set(LOWERERS) - {*_LIGHT, *_ROW_WISE})


def fusion_rule() -> dict[str, Any]:
    """Any one node; a product or pool with the views before it and the light ops after; light ops and reductions.

    Runtimes use it too, to rival these partitions. Their longer spans come from merging those that are chosen.
    """
    return {
        "rule": "union",
        "subs": [
            {"rule": "pattern", "pattern": "*(...)"},
            {"rule": "grow", "through": _EPILOGUE, "anchors": _HEAVY, "feeders": list(VIEWS)},
            {"rule": "grow", "through": _LIGHT + _ROW_WISE, "anchors": [], "feeders": []},
        ],
    }
