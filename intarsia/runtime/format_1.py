"""Migrates the manifest of plan format 1 to format 2. Its compiled code and its weights stay as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

# Format 1 gives ONNX's number for an element type, and 0 for a value that is no tensor.
DTYPES = (
    *(None, "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
    *("float6_e2m3fn", "float6_e3m2fn"),
)


def migrate(old: Json, read_blob: Callable[[str], bytes]) -> Json:
    constants = {name: _constant(item, read_blob) for name, item in old["constants"].items()}
    variants = [
        {
            "guard": {"shapes": _input_shapes(route)},
            "program": _program(route),
            "partitions": [],  # it recorded only those of the first size
            "constants": {name: constants.pop(alias) for name, alias in route["aliases"].items()},
        }
        for route in (old["tuned"], *old["other_sizes"])
    ]
    variants[0]["partitions"] = old["decisions"]
    if old["sharding"]:  # then `tuned` says only what the sizes are
        variants[0]["program"] = {**old["sharding"], "kind": "sharded", "stages": list(map(_program, old["stages"]))}
    return {
        **{key: old[key] for key in ("target", "outputs", "optional", "model", "team_library", "module", "orders")},
        "inputs": {name: _type(item) for name, item in old["inputs"].items()},
        "constants": constants,
        "variants": variants,
        "fallback": _program(old["fallback"]),
    }


def _type(item: list[Any]) -> Json:
    return {"dtype": DTYPES[item[0]], "shape": item[1]}


def _constant(item: Json, read_blob: Callable[[str], bytes]) -> Json:
    value_type = _type(item["type"])
    if value_type["dtype"] != "object":
        return {**value_type, "blob": item["blob"]}
    import onnx

    strings = onnx.TensorProto.FromString(read_blob(item["blob"])).string_data
    return {**value_type, "strings": [each.decode() for each in strings]}


def _program(route: Json) -> Json:
    return {
        **{key: route[key] for key in ("inputs", "outputs", "side_by_side")},
        "steps": list(map(_step, route["steps"])),
        "values": list(map(_type, route["values"])),
        "fixed": dict(route["fixed"]),
        "orders": dict(route["orders"]),
        "kind": "device",
    }


def _step(step: Json) -> Json:
    """All the setup of a C kernel becomes one pack."""
    if step["backend"] != "c":
        return step
    kernel, settings = step["kernel"], dict(step["kernel"]["settings"])
    counts = {
        "setup": len(settings["setup"]),
        "constants": len(kernel["constants"]),
        "prepared": len(settings["prepared"]) - 1,
    }
    pack = {"digest": settings.pop("packing"), **{key: list(range(count)) for key, count in counts.items()}}
    return {**step, "kernel": {**kernel, "settings": {**settings, "packs": [pack]}}}


def _input_shapes(route: Json) -> list[list[int]]:
    """A route lists the axes in memory order, and a guard in the model's."""
    orders = dict(route["orders"])
    shapes = ((route["values"][value][1], orders.get(value)) for value in route["inputs"])
    return [[size for _, size in sorted(zip(order, shape, strict=True))] if order else shape for shape, order in shapes]
