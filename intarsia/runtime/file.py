"""The plan file: an uncompressed zip of a JSON manifest and numbered blobs, aligned so that they can be mapped.

Equal plans give equal bytes.
"""

from __future__ import annotations

import json
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.devices.device import Target
from intarsia.errors import BadInputError
from intarsia.graph.mapped import as_bytes, map_file, release_pages
from intarsia.graph.types import Array, ValueType
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.manifest import DeviceProgram, Manifest, PartitionRecord, Step

FORMAT_VERSION = 1
_MANIFEST = "plan.json"
_ALIGNMENT = 64
_HEADER = struct.Struct("<26xHH")  # a zip entry's local header, up to the lengths of its name and extra field
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_ID = 0xD935  # the one that Android's zipalign uses
_ZIP64_FIELD_BYTES = 20


def write_plan(plan: Manifest, path: Path) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        binaries: dict[bytes, str] = {}

        def add(content: bytes | memoryview) -> str:
            entry = zipfile.ZipInfo(f"blobs/{len(archive.filelist)}")
            header = _HEADER.size + len(entry.filename) + _PADDING_FIELD.size + _ZIP64_FIELD_BYTES
            padding = -(file.tell() + header) % _ALIGNMENT
            entry.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as stream:
                stream.write(content)
            return entry.filename

        def add_binary(binary: bytes) -> str:
            if binary not in binaries:
                binaries[binary] = add(binary)
            return binaries[binary]

        def add_array(array: Array) -> dict[str, Any]:
            strings = array.dtype == object
            blob = add(numpy_helper.from_array(array).SerializeToString() if strings else as_bytes(array).data)
            release_pages()
            return {"type": _type_to_json(ValueType.of(array)), "blob": blob}

        manifest = {
            "format": FORMAT_VERSION,
            "target": plan.target.model_dump(mode="json"),
            "inputs": {name: _type_to_json(declared) for name, declared in plan.inputs.items()},
            "outputs": plan.outputs,
            "optional": plan.optional,
            "team_library": add_binary(plan.team_library),
            "module": add_binary(plan.module),
            "model": add_binary(plan.model),
            "decisions": list(map(vars, plan.decisions)),
            "tuned": _route_to_json(plan.tuned, add_binary),
            "other_sizes": [_route_to_json(route, add_binary) for route in plan.other_sizes],
            "orders": plan.orders,
            "fallback": _route_to_json(plan.fallback, add_binary),
            "sharding": plan.sharding,
            "stages": [_route_to_json(route, add_binary) for route in plan.stages],
            "constants": {name: add_array(array) for name, array in plan.constants.items()},
        }
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))


def read_plan(path: Path) -> Manifest:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] > FORMAT_VERSION:
                raise BadInputError(f"{path} has plan format {manifest['format']}; upgrade Intarsia to read it")
            content = map_file(file)
            return Manifest(
                target=Target.model_validate(manifest["target"]),
                inputs={name: _type_from_json(declared) for name, declared in manifest["inputs"].items()},
                outputs=manifest["outputs"],
                optional=manifest["optional"],
                constants={name: _mapped_array(archive, content, item) for name, item in manifest["constants"].items()},
                tuned=_route_from_json(manifest["tuned"], archive),
                other_sizes=[_route_from_json(item, archive) for item in manifest["other_sizes"]],
                orders={name: tuple(order) for name, order in manifest["orders"].items()},
                fallback=_route_from_json(manifest["fallback"], archive),
                module=archive.read(manifest["module"]),
                model=archive.read(manifest["model"]),
                decisions=[PartitionRecord(**entry) for entry in manifest["decisions"]],
                team_library=archive.read(manifest["team_library"]),
                sharding=manifest["sharding"],
                stages=[_route_from_json(item, archive) for item in manifest["stages"]],
            )
    except BadInputError:
        raise
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise BadInputError(f"{path} is not a plan, or is damaged; make one with `intarsia tune`") from error


def _mapped_array(archive: zipfile.ZipFile, content: Array, item: dict[str, Any]) -> Array:
    value_type, entry = _type_from_json(item["type"]), archive.getinfo(item["blob"])
    if value_type.dtype == object:
        return numpy_helper.to_array(onnx.TensorProto.FromString(archive.read(entry)))
    start = entry.header_offset + _HEADER.size + sum(_HEADER.unpack_from(content.data, entry.header_offset))
    raw = content[start : start + entry.file_size]
    if zlib.crc32(raw.data) != entry.CRC:
        raise zipfile.BadZipFile(entry.filename)
    release_pages()
    return raw.view(value_type.element).reshape(value_type.dims)


def _type_to_json(value_type: ValueType) -> list[Any]:
    """The element type is ONNX's number for it, and 0 for a value that is no tensor."""
    return [0 if value_type.dtype is None else helper.np_dtype_to_tensor_dtype(value_type.dtype), value_type.shape]


def _type_from_json(item: list[Any]) -> ValueType:
    code, shape = item
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code)) if code else None
    return ValueType(dtype, None if shape is None else tuple(shape))


def _route_to_json(route: DeviceProgram, add_binary: Callable[[bytes], str]) -> dict[str, Any]:
    steps = [
        {**vars(step), "kernel": {**vars(step.kernel), "binary": add_binary(step.kernel.binary)}}
        for step in route.steps
    ]
    values = list(map(_type_to_json, route.values))
    by_value = {"fixed": list(route.fixed.items()), "orders": list(route.orders.items())}
    return {**vars(route), "values": values, "steps": steps, **by_value}


def _route_from_json(item: dict[str, Any], archive: zipfile.ZipFile) -> DeviceProgram:
    def step(backend: str, kernel: dict[str, Any], inputs: list[int], outputs: list[int]) -> Step:
        return Step(backend, Kernel(**{**kernel, "binary": archive.read(kernel["binary"])}), (*inputs,), (*outputs,))

    values, steps = tuple(map(_type_from_json, item["values"])), tuple(step(**entry) for entry in item["steps"])
    fixed, orders = dict(item["fixed"]), {value: tuple(order) for value, order in item["orders"]}
    return DeviceProgram(
        values, (*item["inputs"],), (*item["outputs"],), steps, fixed, item["side_by_side"], orders, item["aliases"]
    )
