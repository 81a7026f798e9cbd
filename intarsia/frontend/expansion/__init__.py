"""Replaces fused ops with the plain ops that they stand for, and control flow with the bodies that will run."""

from __future__ import annotations

from intarsia.frontend.expansion import attention, control_flow, layers
from intarsia.frontend.expansion.writer import Expansion

EXPANSIONS: dict[str, Expansion] = {**layers.EXPANSIONS, **attention.EXPANSIONS, **control_flow.EXPANSIONS}
