"""Seeded traffic for models with open sizes, and how a plan and each peer serves it.

Run as a script, it serves one stream in this fresh process, and prints times or peak memory as JSON.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import intarsia  # first: it turns the peers' telemetry off
from benchmarks import speech
from benchmarks.footprint import peak_bytes

Feeds = dict[str, Any]
Serve = Callable[[Feeds], Any]  # gives the first output

_ROUNDS = 3
_SETTLE_SECONDS = 0.1
PROMPTS = (16, 64, 256)
NEW_TOKENS = 128
_PAST, _PRESENT = "past_key_values.", "present."


def _sentences(batch: int, length: int, values: np.random.Generator) -> Feeds:
    """Padded to the longest, as embedding libraries do."""
    mask = np.arange(length) < np.append(values.integers(length // 2, length + 1, batch - 1), length)[:, None]
    return {"input_ids": values.integers(1000, 20000, (batch, length)) * mask, "attention_mask": mask.astype(np.int64)}


def _typed_sentences(batch: int, length: int, values: np.random.Generator) -> Feeds:
    return _sentences(batch, length, values) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _image(height: int, width: int, values: np.random.Generator) -> Feeds:
    return {"pixel_values": values.standard_normal((1, 3, height, width), np.float32)}


def _pixels(batch: int, height: int, width: int, values: np.random.Generator) -> Feeds:
    return {"x": values.uniform(-1, 1, (batch, 3, height, width)).astype(np.float32)}


def _audio(chunks: int, _: int, values: np.random.Generator) -> Feeds:
    return {"input": values.standard_normal((chunks, 576), np.float32) / 10}


def _stream_chunk(batch: int, _: int, values: np.random.Generator) -> Feeds:
    return _audio(batch, 0, values) | {"state": np.zeros((2, batch, 128), np.float32), **speech.SILERO_INPUTS}


def _recording(chunks: int, _: int, values: np.random.Generator) -> Feeds:
    return _audio(chunks, 0, values) | dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))


def _between(*ranges: range) -> Callable[[np.random.Generator], tuple[int, int]]:
    return lambda values: (int(values.choice(ranges[0])), int(values.choice(ranges[-1])))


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
    tolerance: float = 1e-4  # of the largest output
    count: int = 48  # of requests
    plain_export: str = ""  # of the same network, whose plan should be no faster
    rounds_activations: bool = False  # then right runtimes differ, and only the job's own check can judge the plan

    def requests(self) -> list[Feeds]:
        values = np.random.default_rng(0)
        assert self.request
        return [self.request(*self.draw_sizes(values), values) for _ in range(self.count)]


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
_SPEECH = partial(Traffic, targets={"requests": 1.1})
FLOAT32 = {
    "minilm": _TEXT("minilm-open"),
    "bert-base": _TEXT("bert-base-open"),
    "resnet50": Traffic(
        "resnet50-open",
        {"batch": 1, "height": "128..512", "width": "128..512"},
        _image,
        _between(range(128, 513)),
        [(224, 224), (128, 128), (200, 333), (384, 288), (512, 512)],
        {"requests": 1.15},
        count=16,
    ),
    "distilgpt2": _DECODER("distilgpt2-cache"),
    "smollm2": _DECODER("smollm2-cache"),
}
LOW_PRECISION = {
    "minilm-int8": _TEXT("minilm-int8-open", targets={"requests": 1.5}, rounds_activations=True),
    "bert-base-int8": _TEXT("bert-base-int8-open", targets={"requests": 1.5}, rounds_activations=True),
    "smollm2-int4": _DECODER("smollm2-int4-cache", targets={"tokens": 1.6, "prompts": 1.2}, rounds_activations=True),
}
SPEECH_AND_OCR = {
    "piper": _SPEECH(
        "piper",
        {"batch_size": 1, "phonemes": "21..301"},
        lambda count, _, values: speech.utterance(count, values),
        _between(range(21, 202, 2)),
        tolerance=2e-3,
        count=6,
    ),
    "rapidocr-detector": _SPEECH(
        "rapidocr-detector",
        {"DynamicDimension.0": 1, "DynamicDimension.1": "256..960/32", "DynamicDimension.2": "256..960/32"},
        partial(_pixels, 1),
        _between(range(256, 961, 32)),
        count=8,
    ),
    "rapidocr-classifier": _SPEECH(
        "rapidocr-classifier",
        {"x:0": "1..6", "x:2": 48, "x:3": 192},
        lambda batch, _, values: _pixels(batch, 48, 192, values),
        _between(range(1, 7)),
    ),
    "rapidocr-recogniser": _SPEECH(
        "rapidocr-recogniser",
        {"DynamicDimension.0": "1..6", "DynamicDimension.1": "320..800"},
        lambda batch, width, values: _pixels(batch, 48, width, values),
        _between(range(1, 7), range(320, 801)),
        count=12,
    ),
    "silero-vad": _SPEECH(
        "silero-vad", {"input:0": 1, "input:1": 576, "state:1": 1}, _stream_chunk, lambda _: (1, 1), count=2000
    ),
    "silero-vad-sequence": _SPEECH(
        "silero-vad-sequence", {"sequence_length": "32..512"}, _recording, _between(range(32, 513))
    ),
    "minilm-optimised": _SPEECH(
        "minilm-optimised",
        {"batch_size": "1..32", "sequence_length": "4..256"},
        _typed_sentences,
        plain_export="minilm-hub",
    ),
}
SUITES = {"float32": FLOAT32, "low-precision": LOW_PRECISION, "speech": SPEECH_AND_OCR}
TRAFFIC = FLOAT32 | LOW_PRECISION | SPEECH_AND_OCR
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
            cache.update(zip(cache, presents, strict=False))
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
    for length in PROMPTS:
        serve, past, ids = start(), 0, np.random.default_rng(length).integers(1000, 20000, (1, length))
        for _ in range(1 + NEW_TOKENS):
            total = past + ids.shape[1]
            positions, mask = np.arange(past, total)[None], np.ones((1, total), np.int64)
            began = time.perf_counter()
            logits = serve({"input_ids": ids, "attention_mask": mask, "position_ids": positions})
            seconds["tokens" if past else "prompts"] += time.perf_counter() - began
            past, ids = total, logits[:, -1:].argmax(-1)
            tokens.append(int(ids[0, 0]))
    return {"prompts": seconds["prompts"], "tokens": seconds["tokens"] / len(PROMPTS) / NEW_TOKENS}, np.array(tokens)


def _work(traffic: Traffic) -> Callable[[Callable[[], Serve]], tuple[dict[str, float], Any]]:
    return partial(serve_stream, requests=traffic.requests()) if traffic.request else decode


def race(traffic: Traffic, model: Path, plan_file: Path, threads: int, rounds: int) -> dict[str, Any]:
    """Each peer runs under two settings, and its better one counts. The first round only warms each runner up."""
    plan, work = intarsia.load_plan(plan_file), _work(traffic)
    fixed = {name: size for name, size in traffic.dims.items() if isinstance(size, int)}
    servers = {"plan": plan_server(plan, not traffic.request)}
    for flag in (False, True):
        servers[f"onnxruntime {flag}"] = onnxruntime_server(model, threads, flag)
        with suppress(RuntimeError):  # it cannot read every model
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
        return min((statistics.median(turn[part] for turn in taken) for taken in settings), default=math.inf)

    ours, expected = results["plan"], results["onnxruntime True"]
    allowed = traffic.tolerance * np.abs(expected).max() * bool(traffic.request)
    return {
        "seconds": {part: {n: best(n, part) for n in ("plan", "onnxruntime", "openvino")} for part in traffic.targets},
        "agrees": traffic.rounds_activations or bool(np.abs(ours - expected).max() <= allowed),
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
