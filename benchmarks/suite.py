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

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

DEFAULT_FOLDER = Path("build/models")


@dataclass(frozen=True)
class SuiteModel:
    name: str
    write: Callable[[Path], None]
    dims: dict[str, int] = field(default_factory=dict)

    def path(self, folder: Path) -> Path:
        return folder / f"{self.name}.onnx"

    def ensure(self, folder: Path) -> Path:
        path = self.path(folder)
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self.write(path)
        return path


def _export(module: Any, inputs: dict[str, Any], output: str, path: Path, **fixed: Any) -> None:
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *arguments: Any) -> Any:
            return self.module(**dict(zip(inputs, arguments, strict=True)), **fixed)[output]

    torch.onnx.export(
        OneOutput().eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        dynamo=True,
        opset_version=18,
        verbose=False,
    )


def _tokens(count: int) -> dict[str, Any]:
    import torch

    return {
        "input_ids": torch.randint(1000, (1, count)),
        "attention_mask": torch.ones(1, count, dtype=torch.int64),
    }


def _resnet(path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    module = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(module, {"pixel_values": torch.randn(1, 3, 224, 224)}, "logits", path)


def _text_encoder(repository: str, tokens: int, path: Path) -> None:
    from transformers import AutoModel

    _export(AutoModel.from_pretrained(repository), _tokens(tokens), "last_hidden_state", path)


def _distilgpt2(path: Path) -> None:
    from transformers import AutoModelForCausalLM

    module = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    _export(module, _tokens(64), "logits", path, use_cache=False)


def _whisper_encoder(path: Path) -> None:
    import torch
    from transformers import WhisperModel

    module = WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()
    _export(module, {"input_features": torch.randn(1, 80, 3000)}, "last_hidden_state", path)


def _seeded_light_model(file_name: str, path: Path) -> None:
    """Give one of ONNX's weightless test networks seeded weights that keep its signal alive."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / file_name)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    multiplied = {name for node in graph.node if node.op_type in ("Mul", "Unsqueeze") for name in node.input}
    positive = {node.input[i] for node in graph.node if node.op_type == "BatchNormalization" for i in (1, 4)}
    random = np.random.default_rng(0)
    for node in fills:
        name, shape = node.output[0], tuple(constants[node.input[0]])
        if len(shape) > 1:
            fan_in = np.prod([size for size in shape if size > 1][1:])
            values = random.normal(0, np.sqrt(2 / fan_in), shape)
        elif name in positive or (name in multiplied and name.endswith("_w_0")):
            values = random.uniform(0.8, 1.2, shape)
        else:
            values = random.normal(0, 0.05, shape)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    weights = {tensor.name for tensor in graph.initializer}
    fed = [value for value in graph.input if value.name not in weights]
    rebuilt = onnx.helper.make_graph(graph.node, path.stem, fed, graph.output, kept)
    onnx.save(onnx.helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=7), path)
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


def _dynamic_int8(path: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(MODELS["minilm-hub"].ensure(path.parent), path, weight_type=QuantType.QInt8)


def _static_int8(path: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class SeededImages(CalibrationDataReader):
        def __init__(self) -> None:
            images = np.random.default_rng(0).normal(size=(4, 1, 3, 224, 224)).astype(np.float32)
            self.feeds = iter([{"pixel_values": image} for image in images])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    quantize_static(MODELS["resnet50"].ensure(path.parent), path, SeededImages())


_HUB_DIMS = {"batch_size": 1, "sequence_length": 32}

SUITE = (
    SuiteModel("resnet50", _resnet),
    SuiteModel("bert-base", partial(_text_encoder, "google-bert/bert-base-uncased", 128)),
    SuiteModel("minilm", partial(_text_encoder, "sentence-transformers/all-MiniLM-L6-v2", 32)),
    SuiteModel("distilgpt2", _distilgpt2),
    SuiteModel("whisper-encoder", _whisper_encoder),
    SuiteModel("squeezenet", partial(_seeded_light_model, "light_squeezenet.onnx")),
    SuiteModel("inception-v1", partial(_seeded_light_model, "light_inception_v1.onnx")),
    SuiteModel("densenet121", partial(_seeded_light_model, "light_densenet121.onnx")),
)
OTHER_EXPORTS = (
    SuiteModel("minilm-hub", _xenova_minilm, _HUB_DIMS),
    SuiteModel("minilm-int8-dynamic", _dynamic_int8, _HUB_DIMS),
    SuiteModel("resnet50-int8-static", _static_int8),
)
MODELS = {model.name: model for model in SUITE + OTHER_EXPORTS}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the benchmark models as ONNX files.")
    parser.add_argument("names", nargs="*", default=list(MODELS), help="default: all")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    arguments = parser.parse_args()
    for name in arguments.names:
        print(MODELS[name].ensure(arguments.folder))


if __name__ == "__main__":
    main()
