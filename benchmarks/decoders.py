"""The suite's decoders, exported with a key-value cache under the names that Optimum uses. Needs PyTorch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

DECODERS = {"distilgpt2-cache": "distilbert/distilgpt2", "smollm2-cache": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def export_decoder(repository: str, path: Path, **config: Any) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32, **config).eval()

    class WithCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> Any:
            cache = transformers.DynamicCache()
            for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(key, value, layer)
            logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    with torch.no_grad():
        layers = model(torch.ones(2, 5, dtype=torch.int64)).past_key_values.layers
    past = [tensor.clone() for layer in layers for tensor in (layer.keys, layer.values)]
    parts = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    ids, mask, positions = (torch.ones(2, length, dtype=torch.int64) for length in (3, 8, 3))
    new = {0: "batch", 1: "seq"}
    torch.onnx.export(
        WithCache().eval(),
        (ids, mask, positions, past),
        str(path),
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, [{0: "batch", 2: "past"}] * len(past)),
        dynamo=True,
        opset_version=18,
        verbose=False,
    )
