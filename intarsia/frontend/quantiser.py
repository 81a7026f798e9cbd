"""Quantises a float model with ONNX Runtime's own tools, for `--precision int8` and `--precision int4`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx

from intarsia.devices.device import Precision
from intarsia.errors import BadInputError
from intarsia.frontend.sizing import Sample
from intarsia.frontend.source import read_source
from intarsia.frontend.stablehlo.files import is_stablehlo
from intarsia.graph.ir import Array

_BLOCK = 32
_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy level


def quantised_file(model: Path, precision: Precision, samples: Sequence[Sample], scratch: Path) -> Path:
    """Written once for each job, so that all its sizes have the same weights."""
    if is_stablehlo(model):
        raise BadInputError(f"--precision {precision} takes an ONNX model; quantise a StableHLO one before export")
    folder = scratch / f"quantised-{precision}"
    if not folder.exists():
        with TemporaryDirectory(dir=scratch) as partial:
            (written := Path(partial, "written")).mkdir()
            _quantise(model, precision, samples, written / "model.onnx")
            written.rename(folder)
    return folder / "model.onnx"


def _quantise(model: Path, precision: Precision, samples: Sequence[Sample], target: Path) -> None:
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = read_source(model)
    # A convolution is fast in integers only if the ranges of its activations are known beforehand.
    static = precision == "int8" and any(node.kind == "Conv" for node in source.graph.nodes)
    if static and not samples:
        raise BadInputError("int8 convolutions are calibrated on real inputs; pass some with --inputs FILE.npz")
    proto = onnx.load(model, load_external_data=False)
    for tensor in proto.graph.initializer:
        value = {**source.graph.constants, **source.defaults}.get(tensor.name)
        if tensor.data_location == onnx.TensorProto.EXTERNAL and value is not None:
            tensor.CopyFrom(onnx.numpy_helper.from_array(value, tensor.name))
    fold_transposed_weights(proto)
    del proto.graph.value_info[:]  # the quantiser transposes the weights of Gemm, and leaves their declared shapes
    options: dict[str, Any] = {"per_channel": True, "use_external_data_format": True}
    logging.disable(logging.WARNING)  # its advice is for those who call it themselves
    try:
        if precision == "int4":
            quantiser = MatMulNBitsQuantizer(
                proto, block_size=_BLOCK, is_symmetric=True, accuracy_level=_INT8_ACTIVATIONS
            )
            quantiser.process()
            quantiser.model.save_model_to_file(str(target), use_external_data_format=True)
        elif static:
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(proto, target, _Calibration(samples), activation_type=unsigned, **options)
        else:
            quantization.quantize_dynamic(proto, target, **options)
    except Exception as error:  # its errors have no common base
        raise BadInputError(f"ONNX Runtime could not quantise the model to {precision}: {error}") from error
    finally:
        logging.disable(logging.NOTSET)


def fold_transposed_weights(model: onnx.ModelProto) -> None:
    """The quantisers pass over a product whose weights come through a Transpose, as those of a tied output layer do."""
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    weights = {node.input[1] for node in graph.node if node.op_type == "MatMul"} - {each.name for each in graph.output}
    for node in [node for node in graph.node if node.op_type == "Transpose" and node.output[0] in weights]:
        if node.input[0] in stored and all(node.input[0] != each.name for each in graph.input):
            order = node.attribute[0].ints if node.attribute else None
            value = onnx.numpy_helper.to_array(stored[node.input[0]]).transpose(order)
            graph.initializer.append(onnx.numpy_helper.from_array(value, node.output[0]))
            graph.node.remove(node)


class _Calibration:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(map(dict, self._samples), None)
