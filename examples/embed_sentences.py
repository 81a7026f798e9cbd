"""Embeds each line of a text file, from one plan that serves any batch of sentences.

pip install tokenizers
hf download Xenova/all-MiniLM-L6-v2 tokenizer.json --local-dir .
intarsia tune hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx -o minilm.plan \\
    --dim batch_size=1..32 --dim sequence_length=1..256
python examples/embed_sentences.py minilm.plan tokenizer.json sentences.txt embeddings.npy
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import intarsia


def main(plan_file: str, tokenizer_file: str, sentences_file: str, output: str) -> None:
    plan, tokenizer = intarsia.load_plan(plan_file), Tokenizer.from_file(tokenizer_file)
    batch, longest = plan.ranges["batch_size"][1], plan.ranges["sequence_length"][1]
    tokenizer.enable_truncation(longest)
    tokenizer.enable_padding()  # to the longest sentence of each batch
    sentences, embeddings = Path(sentences_file).read_text(encoding="utf-8-sig").splitlines(), []
    for start in range(0, len(sentences), batch):
        encodings = tokenizer.encode_batch(sentences[start : start + batch])
        ids, mask = np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = plan.run({name: inputs[name] for name in plan.inputs})["last_hidden_state"]
        totals = (states * mask[..., None]).sum(axis=1)
        embeddings += list(totals / np.linalg.norm(totals, axis=1, keepdims=True))
    np.save(output, np.array(embeddings, np.float32))
    print(f"Embedded {len(embeddings)} sentences, with {sum(plan.fallback_runs.values())} runs in the fallback")


if __name__ == "__main__":
    main(*sys.argv[1:])
