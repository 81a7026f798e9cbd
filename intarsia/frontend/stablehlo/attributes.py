"""Turns a module's layout attributes into the metadata that an ONNX model would carry."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from intarsia.errors import BadInputError
from intarsia.frontend.stablehlo.program import Op, Program
from intarsia.layout import annotations as keys
from intarsia.layout.notations.hlo import HloSharding

SDY_CONSTRAINTS = ("sdy.sharding_constraint", "sdy.reshard")
_SIGNATURE_KEYS = (keys.LAYOUT_MODE, keys.HLO_SHARDING, keys.ARGUMENT_LAYOUT, keys.DEFAULT_LAYOUT)
_STRING = r'"(?:[^"\\]|\\.)*"'
_ONE_SHARDING = re.compile(rf"<((?:mesh<(?:{_STRING}|[^<>\"])*>|{_STRING}|[^<>\"])*)>")
_SYMBOL = re.compile(rf"@(?:{_STRING}|[^,]+)")


def is_hlo_constraint(op: Op) -> bool:
    return op.name == "stablehlo.custom_call" and op.attributes["call_target_name"] == "Sharding"


def signature_metadata(program: Program, attributes: Mapping[str, Any]) -> dict[str, str]:
    """Of an argument or a result."""
    found = {key: _text(attributes[key]) for key in _SIGNATURE_KEYS if key in attributes}
    if keys.SDY_SHARDING in attributes:
        found[keys.SDY_SHARDING] = _sdy_shardings(program, attributes[keys.SDY_SHARDING], 1)[0]
    return found


def result_metadata(program: Program, op: Op) -> list[dict[str, str]]:
    """What an op's attributes say of each of its results."""
    attributes, count = op.attributes, len(op.results)
    columns: dict[str, list[str]] = {}
    if op.name == keys.WRAPPER:
        columns[keys.WRAPPER] = [_text(attributes.get("layout", ""))]
    if sdy := attributes.get("sharding" if op.name in SDY_CONSTRAINTS else keys.SDY_SHARDING):
        columns[keys.SDY_SHARDING] = _sdy_shardings(program, sdy, count)
    if keys.HLO_SHARDING in attributes:
        sharding = HloSharding.parse(_text(attributes[keys.HLO_SHARDING]))
        open_axes = is_hlo_constraint(op) and "unspecified_dims" in str(attributes.get("backend_config"))
        if open_axes:
            raise BadInputError("a @Sharding call with unspecified_dims cannot be kept; export it with Shardy")
        columns[keys.HLO_SHARDING] = list(map(str, sharding.elements or [sharding] * count))
    if keys.LAYOUT in attributes:
        if not isinstance(attributes[keys.LAYOUT], list):
            raise BadInputError(f'{keys.LAYOUT} is not an array of strings; write one layout, or "", for each result')
        columns[keys.LAYOUT] = [json.dumps([text]) if text else "" for text in map(_text, attributes[keys.LAYOUT])]
    if keys.MESH in attributes and op.name != keys.CLUSTER:
        columns[keys.MESH] = [_text(attributes[keys.MESH])] * count
    return [
        {key: texts[at] for key, texts in columns.items() if at < len(texts) and (texts[at] or key != keys.LAYOUT)}
        for at in range(count)
    ]


def _text(attribute: Any) -> str:
    """A string, or the contents of TensorFlow's `#dtensor.layout<...>`."""
    return re.sub(r'\A#dtensor\.\w+<"?(.*?)"?>\Z', r"\1", str(attribute))


def _sdy_shardings(program: Program, attribute: Any, count: int) -> list[str]:
    """Each with its mesh written inline."""
    text = str(attribute).removeprefix("#sdy.sharding_per_value<[").removeprefix("#sdy.sharding")
    bodies = _ONE_SHARDING.findall(text)
    if len(bodies) != count:
        raise BadInputError(f"{keys.SDY_SHARDING} does not give one sharding for each value; export the module again")

    def inline(body: str) -> str:
        symbol = _SYMBOL.match(body)
        known = symbol and symbol[0] in program.meshes
        return f"mesh{program.meshes[symbol[0]]}{body[symbol.end() :]}" if symbol and known else body

    return [f"#sdy.sharding<{inline(body)}>" for body in bodies]
