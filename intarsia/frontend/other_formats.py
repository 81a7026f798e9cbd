"""Recognises files that are often mistaken for a model, so that the error can say what they are."""

from __future__ import annotations

import re

from intarsia.errors import BadInputError

HEAD_BYTES = 64

# By their first bytes, since an upload has no name.
_FORMATS = {
    rb".\0\0\0ORTM": "in ONNX Runtime's .ort format; give the .onnx file from which it was converted",
    rb".\0\0\0TFL3": "a TensorFlow Lite model; convert it to ONNX",
    rb"PK\x03\x04": (
        "a zip archive, such as a zipped model, a PyTorch checkpoint or a plan; unpack it, or export the model to ONNX"
    ),
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed; unpack it first",
    rb"\xff\xfe|\xfe\xff|\0?([\t\n\r -~]\0){8}": "UTF-16 text; save a StableHLO module as UTF-8",
    rb"GGUF": "a GGUF model; export the original model to ONNX",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; convert it to ONNX",
    rb'.{4}\0\0\0\0\{"': "a safetensors file, which holds weights but no graph; export the model to ONNX",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)\s*<(!doctype )?html": "a web page; download the raw ONNX file",
}


def refuse_other_formats(head: bytes) -> None:
    for signature, description in _FORMATS.items():
        if re.match(signature, head[:HEAD_BYTES], re.DOTALL):
            raise BadInputError(f"the file is {description}")
