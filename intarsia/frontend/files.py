"""Reads users' files: ONNX models, their external weights, and `.npz` archives."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from intarsia.errors import BadInputError
from intarsia.frontend.other_formats import refuse_other_formats
from intarsia.frontend.stablehlo.files import is_stablehlo
from intarsia.graph.ir import Array, nested_graphs

_PROTOBUF_LIMIT = 2**31


@dataclass(frozen=True)
class ExternalRange:
    location: str
    offset: int
    length: int | None  # None: to the end of the file


def read_model(path: Path) -> onnx.ModelProto:
    """Parse a model, leaving its external weights unread. StableHLO is lowered to ONNX."""
    if is_stablehlo(path):
        from intarsia.frontend.stablehlo.importer import import_module  # needs JAX

        return import_module(path.read_bytes())
    remedy = "export the model again, or check that the file was copied whole"
    try:
        if path.stat().st_size >= _PROTOBUF_LIMIT:
            raise BadInputError("an ONNX file must be under 2 GiB; save the model with external weights")
        refuse_other_formats(content := path.read_bytes())
        model = onnx.ModelProto.FromString(content)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except DecodeError as error:
        raise BadInputError(f"the file is not an ONNX model, or is truncated; {remedy}") from error
    if not model.graph.output or not model.opset_import:
        raise BadInputError(f"the file is not a whole ONNX model: it has no outputs or no opset; {remedy}")
    return model


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for function in model.functions for node in function.node for attribute in node.attribute]
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    for graph in nested_graphs([model.graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))]):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def external_range(tensor: onnx.TensorProto) -> ExternalRange | None:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = PurePosixPath(location)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\\" in location or "\0" in location:
        raise BadInputError(
            f"weight {tensor.name!r} is stored at {location!r}, which is outside the model's folder; "
            "save the model with its weight files beside it"
        )
    offset, length = entries.get("offset", "0"), entries.get("length")
    if not offset.isdecimal() or not (length is None or length.isdecimal()):
        raise BadInputError(f"weight {tensor.name!r} has a bad offset or length; export the model again")
    return ExternalRange(str(path), int(offset), None if length is None else int(length))


def internalize(tensor: onnx.TensorProto, content: bytes) -> None:
    tensor.raw_data, tensor.data_location = content, onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


def weight_files(model: Path) -> list[str]:
    """The model's external weight files, relative to its folder."""
    if is_stablehlo(model):
        return []
    ranges = map(external_range, all_tensors(read_model(model)))
    return list(dict.fromkeys(found.location for found in ranges if found))


def check_inside_folder(model: Path, location: str) -> None:
    file = model.parent / location
    # A link could make a downloaded model upload any file of ours. Caches link the model and its weights alike.
    folders = model.parent.resolve(), model.resolve().parent
    if not any(map(file.resolve().is_relative_to, folders)) and not _in_hub_cache(model.parent, file):
        raise BadInputError(f"the weight file {location!r} is a link out of the model's folder; replace it with a copy")


def _in_hub_cache(*paths: Path) -> bool:
    """That cache keeps large files in folders that all its repositories share."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return all(path.resolve().is_relative_to(Path(HF_HUB_CACHE).resolve()) for path in paths)


def check_range(weight: str, found: ExternalRange, file_size: int | None) -> None:
    if file_size is None:
        raise BadInputError(
            f"the weight file {found.location!r}, which holds {weight!r}, is missing; put it beside the model"
        )
    if found.offset + (found.length or 0) > file_size:
        raise BadInputError(
            f"the weight file {found.location!r} ends before {weight!r} does; check that it was copied whole"
        )


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()
            }
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise BadInputError(
            f"the inputs are not an .npz archive of plain arrays ({error}); "
            "write one with numpy.savez(path, **{input_name: array})"
        ) from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Like `numpy.savez`, which takes some tensor names (`file`, `allow_pickle`) for its own arguments."""
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise BadInputError(f"{name!r} is not a tensor, so an .npz cannot hold it; use intarsia.load_plan")
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array.astype(str) if array.dtype == object else array)
