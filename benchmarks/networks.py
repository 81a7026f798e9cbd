"""The suite's PyTorch networks, with their published weights or with seeded ones. Building one needs PyTorch."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Network:
    repository: str
    model_class: str
    config: dict[str, Any]  # where the repository's differs from the class's defaults
    inputs: dict[str, tuple[int, ...]]  # shapes, without the batch axis
    output: str
    part: str = ""  # the submodule that is run
    fixed: dict[str, Any] = field(default_factory=dict)  # further arguments of each call
    shallow: dict[str, Any] = field(default_factory=dict)  # settings that drop only repeated layers

    def published(self) -> Any:
        import transformers

        return self._wrapped(getattr(transformers, self.model_class).from_pretrained(self.repository))

    def seeded(self, **config: Any) -> Any:
        """Needs no hub. Biases and gains are drawn too, or the exporter would merge or drop them."""
        import torch
        import transformers

        torch.manual_seed(0)
        model_class = getattr(transformers, self.model_class)
        module = self._wrapped(model_class(model_class.config_class(**self.config | config)))
        with torch.no_grad():
            for parameter in module.parameters():
                if parameter.ndim == 1:
                    parameter += 0.05 * torch.randn_like(parameter)
            for layer in module.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.weight *= 0.8  # so that a sum of many residual blocks stays well within float16
        return module

    def sample(self, batch: int) -> tuple[Any, ...]:
        import torch

        makers = {
            "input_ids": lambda shape: torch.randint(1000, shape),
            "attention_mask": lambda shape: torch.ones(shape, dtype=torch.int64),
        }
        return tuple(makers.get(name, torch.randn)((batch, *shape)) for name, shape in self.inputs.items())

    def export(self, module: Any, batch: int, path: Path, free: dict[int, str] | None = None) -> None:
        """`free` names the axes, of every input, whose sizes are left open."""
        import torch

        torch.onnx.export(
            module,
            self.sample(batch),
            str(path),
            input_names=list(self.inputs),
            output_names=[self.output],
            dynamic_shapes=free and ((free,) * len(self.inputs),),
            dynamo=True,
            opset_version=18,
            verbose=False,
        )

    def _wrapped(self, model: Any) -> Any:
        import torch

        names, output, fixed = list(self.inputs), self.output, self.fixed

        class OneOutput(torch.nn.Module):
            def __init__(self, module: Any) -> None:
                super().__init__()
                self.module = module

            def forward(self, *arguments: Any) -> Any:
                return self.module(**dict(zip(names, arguments, strict=True)), **fixed)[output]

        return OneOutput(model.get_submodule(self.part)).eval()


def _tokens(count: int) -> dict[str, tuple[int, ...]]:
    return {"input_ids": (count,), "attention_mask": (count,)}


NETWORKS = {
    "resnet50": Network(
        "microsoft/resnet-50",
        "ResNetForImageClassification",
        {"num_labels": 1000},
        {"pixel_values": (3, 224, 224)},
        "logits",
        shallow={"depths": [2, 2, 2, 2]},
    ),
    "bert-base": Network(
        "google-bert/bert-base-uncased",
        "BertModel",
        {},
        _tokens(128),
        "last_hidden_state",
        shallow={"num_hidden_layers": 2},
    ),
    "minilm": Network(
        "sentence-transformers/all-MiniLM-L6-v2",
        "BertModel",
        {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
        _tokens(32),
        "last_hidden_state",
        shallow={"num_hidden_layers": 2},
    ),
    "distilgpt2": Network(
        "distilbert/distilgpt2",
        "GPT2LMHeadModel",
        {"n_layer": 6},
        _tokens(64),
        "logits",
        fixed={"use_cache": False},
        shallow={"n_layer": 2},
    ),
    "whisper-encoder": Network(
        "openai/whisper-tiny",
        "WhisperModel",
        {},
        {"input_features": (80, 3000)},
        "last_hidden_state",
        part="encoder",
        shallow={"encoder_layers": 2},
    ),
}
