"""Continues a prompt with a small language model, one token at a time. The session keeps the key-value cache.

pip install tokenizers ".[bench]"
hf download distilbert/distilgpt2 tokenizer.json --local-dir .
python -m benchmarks.suite distilgpt2-cache
intarsia tune build/models/distilgpt2-cache.onnx -o distilgpt2.plan --state 'past_key_values.*=present.*' \\
    --dim batch=1 --dim seq=1..256 --dim past=0..511 --dim total=past+seq
python examples/generate_text.py distilgpt2.plan tokenizer.json "The best way to learn is" 40
"""

from __future__ import annotations

import sys

import numpy as np
from tokenizers import Tokenizer

import intarsia


def main(plan_file: str, tokenizer_file: str, prompt: str, count: str) -> None:
    plan, tokenizer = intarsia.load_plan(plan_file), Tokenizer.from_file(tokenizer_file)
    session, tokens = plan.session(), tokenizer.encode(prompt).ids
    for _ in range(int(count)):
        # At first the whole prompt is new to the session, and after that only the last token.
        inputs = {
            "input_ids": np.array([tokens[session.length :]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(session.length, len(tokens))[None],
        }
        logits = session.run({name: array for name, array in inputs.items() if name in plan.inputs})["logits"]
        tokens.append(int(logits[0, -1].argmax()))
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main(*sys.argv[1:])
