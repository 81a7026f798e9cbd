"""Decides which epilogue some nodes amount to. Exporters spell GELU in many ways, so it is known by its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Array, Graph, Node
from intarsia.runtime.cuda.cublas.product import Activation

_FAR = np.geomspace(8, 1e4, 16)
_PROBES = np.concatenate([-_FAR, np.linspace(-8, 8, 257), _FAR])
_GAP_BETWEEN_GELUS = 5e-4

_erf = np.vectorize(math.erf)
_OPS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Tanh": np.tanh,
    "Erf": _erf,
}


def _gelu(x: Array, form: str) -> Array:
    gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if form == "tanh" else _erf(x / math.sqrt(2))
    return np.asarray(x * (gate + 1) / 2)


def activation_of(region: Graph, nodes: Sequence[Node], argument: str, exact: bool) -> Activation:
    """cuBLASLt's GELU is the tanh form. It may stand for the erf form only if the result need not be `exact`."""
    if not nodes:
        return "none"
    if [(node.kind, node.inputs) for node in nodes] == [("Relu", (argument,))]:
        return "relu"
    refusal = UnsupportedError(f"cuBLASLt has no epilogue for {'+'.join(node.kind for node in nodes)} here")
    values = {name: value.astype(np.float64) for name, value in region.constants.items() if value.ndim == 0}
    values[argument] = _PROBES
    for node in nodes:
        if node.kind not in (*_OPS, "Gelu") or not values.keys() >= set(node.inputs):
            raise refusal
        operands = [values[name] for name in node.inputs]
        with np.errstate(all="ignore"):
            values[node.outputs[0]] = (
                _OPS[node.kind](*operands) if node.kind in _OPS else _gelu(operands[0], node.attr("approximate"))
            )
    # The graph's own constants are rounded to its type.
    rounding = float(np.spacing(np.ones(1, region.types[argument].element))[0])
    allowance = 2 * rounding * np.maximum(np.abs(_PROBES), 1)
    gap = np.abs(values[region.outputs[0]] - _gelu(_PROBES, "tanh"))
    if not np.all(gap <= allowance + _GAP_BETWEEN_GELUS):
        raise refusal
    if exact and not np.all(gap <= allowance):
        raise UnsupportedError("cuBLASLt's GELU is the tanh form, too far from this one for true float32")
    return "gelu"
