"""Seeded traffic for models with open sizes, and how a plan and each peer serves it.

Run as a script, it serves one stream in this fresh process, and prints times or peak memory as JSON.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import intarsia  # first: it turns the peers' telemetry off
from benchmarks.footprint import peak_bytes

Feeds = dict[str, Any]
Serve = Callable[[Feeds], Any]  # gives the first output

_ROUNDS = 3
_SETTLE_SECONDS = 0.1
_PROMPTS = (16, 64, 256)
NEW_TOKENS = 128
_PAST, _PRESENT = "past_key_values.", "present."


def _sentences(batch: int, length: int, values: np.random.Generator) -> Feeds:
    """Padded to the longest, as embedding libraries do."""
    mask = np.arange(length) < np.append(values.integers(length // 2, length + 1, batch - 1), length)[:, None]
    return {"input_ids": values.integers(1000, 20000, (batch, length)) * mask, "attention_mask": mask.astype(np.int64)}


def _image(height: int, width: int, values: np.random.Generator) -> Feeds:
    return {"pixel_values": values.standard_normal((1, 3, height, width), np.float32)}


def _text_sizes(values: np.random.Generator) -> tuple[int, int]:
    batch = values.choice([1, 2, 3, 4, 8, 16, 32], p=[0.45, 0.2, 0.1, 0.1, 0.08, 0.05, 0.02])
    return int(batch), int(np.clip(values.lognormal(np.log(20), 0.8), 4, 256))


@dataclass(frozen=True)
class Traffic:
    model: str  # in the suite
    dims: dict[str, int | str]
    request: Callable[[int, int, np.random.Generator], Feeds] | None = None  # None for a decoder
    draw_sizes: Callable[[np.random.Generator], tuple[int, int]] = _text_sizes
    single_sizes: Sequence[tuple[int, int]] = ()  # of its two ranges, to compare with plans for one size
    targets: dict[str, float] = field(default_factory=dict)

    def requests(self, count: int = 48) -> list[Feeds]:
        values = np.random.default_rng(0)
        assert self.request
        return [self.request(*self.draw_sizes(values), values) for _ in range(count)]


_TEXT = partial(
    Traffic,
    dims={"batch": "1..32", "seq": "4..256"},
    request=_sentences,
    single_sizes=[(1, 32), (1, 8), (1, 128), (4, 50), (16, 64)],
    targets={"requests": 1.35},
)
_DECODER = partial(
    Traffic,
    dims={"batch": 1, "seq": "1..256", "past": "0..511", "total": "past+seq"},
    targets={"tokens": 1.5, "prompts": 1.2},
)
TRAFFIC = {
    "minilm": _TEXT("minilm-open"),
    "bert-base": _TEXT("bert-base-open"),
    "resnet50": Traffic(
        "resnet50-open",
        {"batch": 1, "height": "128..512", "width": "128..512"},
        _image,
        lambda values: (int(values.integers(128, 513)), int(values.integers(128, 513))),
        [(224, 224), (128, 128), (200, 333), (384, 288), (512, 512)],
        {"requests": 1.15},
    ),
    "distilgpt2": _DECODER("distilgpt2-cache"),
    "smollm2": _DECODER("smollm2-cache"),
}
STATE = f"{_PAST}*={_PRESENT}*"


def onnxruntime_server(model: Path, threads: int, stop_spinning: bool) -> Callable[[], Serve]:
    """Each call of the result starts a conversation, whose cache is handed from one run to the next without a copy."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", str(int(stop_spinning)))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    pasts = [each for each in session.get_inputs() if each.name.startswith(_PAST)]

    def start() -> Serve:
        cache = {each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in pasts}

        def serve(feeds: Feeds) -> Any:
            first, *presents = session.run(None, feeds | cache)
            cache.update(zip(cache, presents, strict=True))
            return first

        return serve

    return start


def openvino_server(model: Path, threads: int, pinned: bool, fixed: dict[str, int]) -> Callable[[], Serve]:
    """A cache becomes the model's own state, as in Optimum's exports for OpenVINO."""
    import openvino
    from openvino.passes import MakeStateful, Manager

    core = openvino.Core()
    network = core.read_model(model)
    if fixed.get("batch"):
        network.reshape({port: openvino.PartialShape([1, *list(port.partial_shape)[1:]]) for port in network.inputs})
    names = [name for port in network.inputs for name in port.names if name.startswith(_PAST)]
    if names:
        manager = Manager()
        manager.register_pass(MakeStateful({name: name.replace(_PAST, _PRESENT) for name in names}))
        manager.run_passes(network)
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": pinned,
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
    }
    request = core.compile_model(network, "CPU", options).create_infer_request()

    def start() -> Serve:
        request.reset_state()
        return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)[0]

    return start


def plan_server(plan: intarsia.Plan, stateful: bool) -> Callable[[], Serve]:
    def start() -> Serve:
        run = plan.session().run if stateful else plan.run
        return lambda feeds: next(iter(run(feeds).values()))

    return start


def serve_stream(start: Callable[[], Serve], requests: Sequence[Feeds]) -> tuple[dict[str, float], Any]:
    """Seconds, and a sample of the results."""
    serve, began = start(), time.perf_counter()
    for feeds in requests:
        result = serve(feeds)
    return {"requests": time.perf_counter() - began}, np.array(result)


def decode(start: Callable[[], Serve]) -> tuple[dict[str, float], Any]:
    """Seconds in prompts and in the tokens after them, and those tokens, each of which is the likeliest."""
    seconds, tokens = {"prompts": 0.0, "tokens": 0.0}, []
    for length in _PROMPTS:
        serve, past, ids = start(), 0, np.random.default_rng(length).integers(1000, 20000, (1, length))
        for _ in range(1 + NEW_TOKENS):
            total = past + ids.shape[1]
            positions, mask = np.arange(past, total)[None], np.ones((1, total), np.int64)
            began = time.perf_counter()
            logits = serve({"input_ids": ids, "attention_mask": mask, "position_ids": positions})
            seconds["tokens" if past else "prompts"] += time.perf_counter() - began
            past, ids = total, logits[:, -1:].argmax(-1)
            tokens.append(int(ids[0, 0]))
    return {"prompts": seconds["prompts"], "tokens": seconds["tokens"] / len(_PROMPTS) / NEW_TOKENS}, np.array(tokens)


def _work(traffic: Traffic) -> Callable[[Callable[[], Serve]], tuple[dict[str, float], Any]]:
    return partial(serve_stream, requests=traffic.requests()) if traffic.request else decode


def race(traffic: Traffic, model: Path, plan_file: Path, threads: int, rounds: int) -> dict[str, Any]:
    """Each peer runs under two settings, and its better one counts. The first round only warms each runner up."""
    plan, work = intarsia.load_plan(plan_file), _work(traffic)
    fixed = {name: size for name, size in traffic.dims.items() if isinstance(size, int)}
    servers = {"plan": plan_server(plan, not traffic.request)}
    for flag in (False, True):
        servers[f"onnxruntime {flag}"] = onnxruntime_server(model, threads, flag)
        servers[f"openvino {flag}"] = openvino_server(model, threads, flag, fixed)
    results = {name: work(server)[1] for name, server in servers.items()}
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in servers}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(servers), len(servers)):
            time.sleep(_SETTLE_SECONDS)
            turns[name].append(work(servers[name])[0])

    def best(runner: str, part: str) -> float:
        settings = (taken for name, taken in turns.items() if name.startswith(runner))
        return min(statistics.median(turn[part] for turn in taken) for taken in settings)

    ours, expected = results["plan"], results["onnxruntime True"]
    return {
        "seconds": {part: {n: best(n, part) for n in ("plan", "onnxruntime", "openvino")} for part in traffic.targets},
        "agrees": bool(np.abs(ours - expected).max() <= 1e-4 * np.abs(expected).max() * bool(traffic.request)),
        "fallback_runs": sum(plan.fallback_runs.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=TRAFFIC)
    parser.add_argument("threads", type=int)
    parser.add_argument("files", type=Path, nargs="+", help="a model and its plan to race, or either for its memory")
    parser.add_argument("--rounds", type=int, default=_ROUNDS)
    arguments = parser.parse_args()
    traffic, threads, files = TRAFFIC[arguments.name], arguments.threads, arguments.files
    if len(files) > 1:
        print(json.dumps(race(traffic, *files, threads, arguments.rounds)))
        return
    if files[0].suffix == ".plan":
        _work(traffic)(plan_server(intarsia.load_plan(files[0]), not traffic.request))
    else:
        _work(traffic)(onnxruntime_server(files[0], threads, False))
    print(peak_bytes(os.getpid()))


if __name__ == "__main__":
    main()
