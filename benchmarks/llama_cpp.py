"""Races the 4-bit decoder's plan against llama.cpp, on the same weights at Q4_0.

It needs `llama-quantize` and `llama-bench` on the path, and the plan of `make bench SUITE=traffic ARGS=smollm2-int4`.
Build llama.cpp for this processor: the conda-forge build uses no AVX, and is several times slower.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import intarsia
from benchmarks.decoders import DECODERS
from benchmarks.request_mixes import NEW_TOKENS, PROMPTS, decode, plan_server
from benchmarks.tables import table


def write_gguf(repository: str, path: Path) -> None:
    """Without a vocabulary, since the benchmark feeds it random tokens."""
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(repository)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, value in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), value.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_seconds(model: Path, threads: int) -> dict[str, float]:
    """As `decode` gives them: for all the prompts, and for one token after them."""

    def timed(*options: object) -> float:
        command = ["llama-bench", "-m", model, "-t", threads, "-r", 2, "-o", "json", *options]
        output = subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
        return sum(min(case["samples_ns"]) for case in json.loads(output)) / 1e9

    lengths = ",".join(map(str, PROMPTS))
    tokens = timed("-p", 0, "-n", NEW_TOKENS, "-d", lengths) / len(PROMPTS) / NEW_TOKENS
    return {"prompts": timed("-p", lengths, "-n", 0), "tokens": tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plan", type=Path, default=Path("build/bench/smollm2-int4-ranged.plan"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not shutil.which("llama-bench"):
        raise SystemExit("llama.cpp is not on the path; build it for this processor")
    server = plan_server(intarsia.load_plan(arguments.plan, threads=arguments.threads), stateful=True)
    decode(server)
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(DECODERS["smollm2-cache"], wide := Path(folder, "f32.gguf"))
        # Without --pure, the output layer would keep 8 bits, and read more memory than the plan's does.
        narrow = Path(folder, "q4_0.gguf")
        subprocess.run(["llama-quantize", "--pure", wide, narrow, "Q4_0"], check=True, capture_output=True)
        turns = [(decode(server)[0], llama_seconds(narrow, arguments.threads)) for _ in range(arguments.rounds)]
    rows, ratios = [], {}
    for part in ("tokens", "prompts"):
        ours, theirs = (statistics.median(turn[side][part] for turn in turns) for side in (0, 1))
        ratios[part] = theirs / ours
        times = {"Plan, ms": f"{ours * 1000:.2f}", "llama.cpp, ms": f"{theirs * 1000:.2f}"}
        rows.append({"Work": part, **times, "Speed-up": f"**{ratios[part]:.2f}**"})
    print(table(rows))
    if ratios["tokens"] < 1:
        raise SystemExit("Target missed: llama.cpp decodes faster")


if __name__ == "__main__":
    main()
