"""The API's memory during 2 GB uploads, and how soon it refuses input past each limit. Linux only.

    python -m benchmarks.limits

The service runs under `prlimit --data`, which caps the private memory of it and of each of its processes at 1 GB.
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
import json
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import httpx2
import onnx
from onnx import helper

from benchmarks.served import chain, served, verdict
from intarsia import limits
from intarsia.api.tokens import Role
from intarsia.jobs import JobOptions
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import Store, open_store

MEGABYTE = bytes(1_000_000)

Refusal = Callable[[], int]


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def zeros(megabytes: int) -> Iterator[bytes]:
    return itertools.repeat(MEGABYTE, megabytes)


def heavy_model(megabytes: int) -> Iterable[bytes]:
    """One weight inside the file. Protobuf merges a repeated message, so it can follow the rest as a second graph."""

    def field(number: int, head: bytes) -> bytes:
        length, varint = len(head) + megabytes * len(MEGABYTE), bytearray()
        while length > 127:
            length, low = divmod(length, 128)
            varint.append(low | 128)
        return bytes([number << 3 | 2, *varint, length]) + head

    weight = onnx.TensorProto(name="w", data_type=onnx.TensorProto.UINT8, dims=[megabytes, len(MEGABYTE)])
    head = field(7, field(5, weight.SerializeToString() + field(9, b"")))  # graph, initializer, raw_data
    return itertools.chain([chain(2).SerializeToString(), head], zeros(megabytes))


def nested_model(depth: int) -> bytes:
    model = chain(1)
    for _ in range(depth):
        node = helper.make_node("If", ["c"], ["t1"], then_branch=model.graph, else_branch=chain(1).graph)
        model.graph.node[0].CopyFrom(node)
    return model.SerializeToString()


def measure_uploads(http: httpx2.Client, pid: int, megabytes: int) -> None:
    digest = hashlib.sha256()
    for chunk in zeros(megabytes):
        digest.update(chunk)
    print("| Upload | Seconds | Rise in peak memory, MB | Target: under 100 |\n| --- | --- | --- | --- |")
    for name, method, path, content in (
        ("weight file", "PUT", f"/v1/blobs/{digest.hexdigest()}", zeros(megabytes)),
        ("model with its weights inside", "POST", "/v1/graphs", heavy_model(megabytes)),
    ):
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before, started = peak_megabytes(pid), time.monotonic()
        http.request(method, path, content=content).raise_for_status()
        seconds, rise = time.monotonic() - started, peak_megabytes(pid) - before
        print(f"| A {megabytes:,} MB {name} | {seconds:.1f} | {rise:.0f} | {verdict(rise < 100)} |")


def refusals(http: httpx2.Client, store: Store) -> Iterator[tuple[str, Refusal]]:
    def post(path: str, content: bytes | str, **headers: str) -> Refusal:
        kind = "application/octet-stream" if path == "/v1/graphs" else "application/json"
        return lambda: http.post(path, content=content, headers={"Content-Type": kind, **headers}).status_code

    def announce(method: str, path: str, size: int) -> Refusal:
        def send() -> int:
            connection = HTTPConnection(http.base_url.host, http.base_url.port)
            headers = {"Content-Length": str(size), "Authorization": http.headers["Authorization"]}
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

        return send

    yield "Size of a blob", announce("PUT", f"/v1/blobs/{'0' * 64}", limits.MAX_BLOB_BYTES + 1)
    yield "Size of a model", announce("POST", "/v1/graphs", limits.MAX_MODEL_BYTES + 1)
    yield "Size of a search", announce("POST", "/v1/solve", limits.MAX_PROBLEM_BYTES + 1)
    yield "Size of other JSON", post("/v1/jobs", b" " * (limits.MAX_JSON_BYTES + 1))
    yield "Nodes", post("/v1/graphs", chain(limits.MAX_NODES + 1).SerializeToString())
    yield "Declared tensor size", post("/v1/graphs", chain(1, [2**20, 2**20]).SerializeToString())
    yield "Nesting of bodies", post("/v1/graphs", nested_model(limits.MAX_GRAPH_DEPTH + 1))
    yield "Nesting of JSON", post("/v1/specs", "[" * 100_000 + "]" * 100_000)
    yield "Values in JSON", post("/v1/specs", "[" + "[]," * (limits.MAX_JSON_BYTES // 3 - 2) + "0]")
    yield "Values in a search", post("/v1/solve", "[" + "[]," * (limits.MAX_PROBLEM_BYTES // 3 - 2) + "0]")
    yield "Keys in a look-up", post("/v1/costs/lookup", json.dumps({"keys": ["0" * 64] * (limits.MAX_LOOKUP_KEYS + 1)}))

    graph = http.post("/v1/graphs", content=chain(2).SerializeToString()).json()["id"]
    for _ in range(limits.MAX_QUEUED_JOBS):
        store.jobs.submit(graph, JobOptions(), SHARED_POOL, None)
    yield "Queued jobs", post("/v1/jobs", json.dumps({"graph_id": graph}))

    _, slow = store.tokens.create(Role.READ, requests_per_minute=1)
    lookup = post("/v1/costs/lookup", '{"keys": []}', Authorization=f"Bearer {slow}")
    lookup()
    yield "Requests of a token", lookup

    long_graph = http.post("/v1/graphs", content=chain(50_000).SerializeToString()).json()["id"]
    solve = post("/v1/solve", json.dumps({"graph_id": long_graph, "candidates": []}))
    with ThreadPoolExecutor(8) as threads:
        for _ in range(8):
            threads.submit(solve)
        time.sleep(0.2)
        yield "Heavy requests at once", solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, open_store(settings := Settings.embedded(Path(home))) as store:
        headers = {"Authorization": f"Bearer {store.tokens.create(Role.SUBMIT)[1]}"}
        with (
            served(settings, "--require-token", launcher=["prlimit", f"--data={10**9}"]) as (url, pid),
            httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=300) as http,
        ):
            measure_uploads(http, pid, options.megabytes)
            print("\n| Limit passed | Status | Seconds | Target: refused in under 1 |\n| --- | --- | --- | --- |")
            for name, send in refusals(http, store):
                started = time.monotonic()
                status, seconds = send(), time.monotonic() - started
                print(f"| {name} | {status} | {seconds:.2f} | {verdict(status in (413, 422, 429) and seconds < 1)} |")
            print(f"\nThe API's peak memory was {peak_megabytes(pid):.0f} MB.")


if __name__ == "__main__":
    main()
