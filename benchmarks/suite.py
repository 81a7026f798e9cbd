"""The benchmark suite: where each model comes from, and how it becomes an ONNX file.

Run as a script to write the files. Exporting needs the `bench` extra; naming the models does not.
"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks import speech
from benchmarks.decoders import DECODERS, export_decoder
from benchmarks.networks import NETWORKS, Network
from benchmarks.skeleton import LIGHT_MODELS, seeded
from intarsia.frontend.quantiser import fold_transposed_weights

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

DEFAULT_FOLDER = Path("build/models")


@dataclass(frozen=True)
class SuiteModel:
    name: str
    write: Callable[[Path], None]
    dims: dict[str, int | str] = field(default_factory=dict)
    precision: str | None = None  # for `--precision`, and for the peers that have it
    inputs: dict[str, Any] = field(default_factory=dict)  # those whose values cannot be made up

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.onnx"

    def ensure(self, folder: Path) -> Path:
        path = self.path(folder)
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.write(path)
        return path


def _published(name: str, path: Path) -> None:
    NETWORKS[name].export(NETWORKS[name].published(), 1, path)


def _with_open_sizes(name: str, axes: dict[int, str], path: Path) -> None:
    NETWORKS[name].export(NETWORKS[name].published(), 2, path, axes)


def write_seeded(name: str, path: Path, batch: int = 1) -> None:
    """A model of the suite at its full depth, with seeded weights. Needs no hub."""
    if name in NETWORKS:
        NETWORKS[name].export(NETWORKS[name].seeded(), batch, path)
        return
    model = seeded(name)
    graph = model.graph
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    targets = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in targets):
        if (shape := numpy_helper.to_array(tensor))[0] == 1:
            tensor.CopyFrom(numpy_helper.from_array(np.array([batch, *shape[1:]]), tensor.name))
    onnx.save(model, path)
    _require_input_dependence(path)


def _require_input_dependence(path: Path) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (argument,) = session.get_inputs()
    random = np.random.default_rng(1)
    first, second = (
        session.run(None, {argument.name: random.normal(size=argument.shape).astype(np.float32)})[0] for _ in range(2)
    )
    if not np.abs(first - second).max() > 1e-3 * np.abs(first).max():
        path.unlink()
        raise RuntimeError(f"{path.stem}: the seeded weights make the output independent of the input")


def _xenova_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _dynamic_int8(name: str, path: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(_without_inner_types(name, path), path, weight_type=QuantType.QInt8)


def _static_int8(name: str, path: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class SeededImages(CalibrationDataReader):
        def __init__(self) -> None:
            images = np.random.default_rng(0).normal(size=(4, 1, 3, 224, 224)).astype(np.float32)
            self.feeds = iter([{"pixel_values": image} for image in images])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    quantize_static(_without_inner_types(name, path), path, SeededImages())


def _four_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = _without_inner_types("smollm2-cache", path)
    fold_transposed_weights(model)  # the output layer shares the embedding table, and would otherwise stay float32
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def _without_inner_types(name: str, beside: Path) -> onnx.ModelProto:
    """The quantiser transposes the weights of Gemm, and leaves their declared shapes."""
    model = onnx.load(MODELS[name].ensure(beside.parent))
    del model.graph.value_info[:]
    return model


def _from_architecture(network: Network, path: Path) -> None:
    network.export(network.seeded(), 1, path)


_IMAGE: dict[str, tuple[int, ...]] = {"pixel_values": (3, 224, 224)}
_EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "initializer_range": 0.1}
_VIT_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
_OUTSIDE_NETWORKS = {
    "mobilenet-v2": Network("", "MobileNetV2ForImageClassification", {"initializer_range": 0.1}, _IMAGE, "logits"),
    "efficientnet-b0": Network("", "EfficientNetModel", _EFFICIENTNET_B0, _IMAGE, "last_hidden_state"),
    "convnext-tiny": Network("", "ConvNextForImageClassification", {"num_labels": 1000}, _IMAGE, "logits"),
    "vit-small": Network("", "ViTForImageClassification", _VIT_SMALL, _IMAGE, "logits"),
}
_DECODER_STEPS: dict[str, dict[str, int | str]] = {
    "token": {"batch": 1, "seq": 1, "past": 127, "total": 128},
    "prompt": {"batch": 1, "seq": 128, "past": 0, "total": 128},
}
_HUB_DIMS = {"batch_size": 1, "sequence_length": 32}

SUITE = (
    *(SuiteModel(name, partial(_published, name)) for name in NETWORKS),
    *(SuiteModel(name, partial(write_seeded, name)) for name in LIGHT_MODELS),
)
OUTSIDE = tuple(SuiteModel(name, partial(_from_architecture, item)) for name, item in _OUTSIDE_NETWORKS.items())
OTHER_EXPORTS = (SuiteModel("minilm-hub", _xenova_minilm, _HUB_DIMS),)
LOW_PRECISION = (
    SuiteModel("minilm-int8-dynamic", partial(_dynamic_int8, "minilm-hub"), _HUB_DIMS),
    SuiteModel("bert-base-int8-dynamic", partial(_dynamic_int8, "bert-base")),
    *(SuiteModel(f"{name}-bf16", partial(_published, name), precision="bf16") for name in ("minilm", "bert-base")),
    *(SuiteModel(f"{name}-int8-static", partial(_static_int8, name)) for name in ("resnet50", "mobilenet-v2")),
    *(SuiteModel(f"smollm2-int4-{name}", _four_bits, dims) for name, dims in _DECODER_STEPS.items()),
)
_OPEN_AXES = {
    "minilm": {0: "batch", 1: "seq"},
    "bert-base": {0: "batch", 1: "seq"},
    "resnet50": {0: "batch", 2: "height", 3: "width"},
}
OPEN_SIZES = (
    *(SuiteModel(f"{name}-open", partial(_with_open_sizes, name, axes)) for name, axes in _OPEN_AXES.items()),
    SuiteModel("minilm-int8-open", partial(_dynamic_int8, "minilm-open")),
    SuiteModel("bert-base-int8-open", partial(_dynamic_int8, "bert-base-open")),
    SuiteModel("smollm2-int4-cache", _four_bits),
    *(SuiteModel(name, partial(export_decoder, repository)) for name, repository in DECODERS.items()),
)
_OCR = partial(speech.from_wheel, speech.RAPIDOCR)
_VAD = partial(speech.from_wheel, speech.SILERO)
SPEECH_AND_OCR = (
    SuiteModel("piper", speech.piper, {"batch_size": 1, "phonemes": speech.PHONEMES}, inputs=speech.PIPER_INPUTS),
    SuiteModel(
        "rapidocr-detector",
        partial(_OCR, "rapidocr/models/PP-OCRv6_det_small.onnx"),
        {f"DynamicDimension.{axis}": size for axis, size in enumerate((1, 480, 640))},
    ),
    SuiteModel(
        "rapidocr-classifier",
        partial(_OCR, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
        {"x:0": 6, "x:2": 48, "x:3": 192},
    ),
    SuiteModel(
        "rapidocr-recogniser",
        partial(_OCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
        {"DynamicDimension.0": 1, "DynamicDimension.1": 320},
    ),
    SuiteModel(
        "silero-vad",
        partial(_VAD, "silero_vad/data/silero_vad.onnx"),
        {"input:0": 1, "input:1": 576, "state:1": 1},
        inputs=speech.SILERO_INPUTS,
    ),
    SuiteModel(
        "silero-vad-16k",
        partial(_VAD, "silero_vad/data/silero_vad_16k_op15.onnx"),
        {"batch": 1, "sequence": 576},
        inputs=speech.SILERO_INPUTS,
    ),
    SuiteModel(
        "silero-vad-sequence", partial(_VAD, "silero_vad/data/silero_vad_16k_sequence.onnx"), {"sequence_length": 100}
    ),
    SuiteModel(
        "minilm-optimised", lambda path: speech.optimised(MODELS["minilm-hub"].ensure(path.parent), path), _HUB_DIMS
    ),
)
MODELS = {model.name: model for model in SUITE + OUTSIDE + OTHER_EXPORTS + LOW_PRECISION + SPEECH_AND_OCR + OPEN_SIZES}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the benchmark models as ONNX files.")
    parser.add_argument("names", nargs="*", default=list(MODELS), help="default: all")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    arguments = parser.parse_args()
    for name in arguments.names:
        print(MODELS[name].ensure(arguments.folder))


if __name__ == "__main__":
    main()
