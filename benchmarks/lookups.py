"""Cost look-ups against an empty route of the same server. It needs `wrk`.

    python -m benchmarks.lookups                         # a million costs, embedded
    python -m benchmarks.lookups --servers               # on throwaway PostgreSQL and Redis servers
    python -m benchmarks.lookups --costs 1000000 10000000

Each round measures every case in turn, and the table gives medians. An uncached batch asks only for keys that no cache
holds, drawn at random from the whole table.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import httpx2
import psutil

from benchmarks.cost_data import fill, key_of
from benchmarks.served import chain, served, verdict
from intarsia_store.costs.stamps import STALE_SECONDS, restamp_all
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.store import servers as throwaway

BATCH = 1000
ROUND_SECONDS = 2
WARM_UP_SECONDS = 5
HOT_KEYS = 50_000
COLD_KEYS = 1_000_000
EMPTY, ONE, CACHED, UNCACHED = "Empty route", "One key, cached", "1,000 keys, cached", "1,000 keys, not cached"
TARGETS = {ONE: 0.6, CACHED: 60, UNCACHED: 25}

_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end
"""


def load(url: str, bodies: Path | None = None, seconds: int = ROUND_SECONDS) -> tuple[float, float]:
    """Requests a second, and the 99th percentile in milliseconds, over 8 connections."""
    command = ["wrk", "-t1", "-c8", f"-d{seconds}s", "--latency"]
    if bodies is None:
        command.append(f"{url}/healthz")
    else:
        bodies.with_suffix(".lua").write_text(_SCRIPT)
        command += ["-s", str(bodies.with_suffix(".lua")), f"{url}/v1/costs/lookup", "--", str(bodies)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(report)
    rate, slowest = re.findall(r"Requests/sec:\s+(\S+)", report)[0], re.findall(r"99%\s+([\d.]+)(\w+)", report)[0]
    return float(rate), float(slowest[0]) * {"us": 1e-3, "ms": 1, "s": 1e3}[slowest[1]]


def write_bodies(file: Path, keys: Sequence[str], size: int) -> Path:
    file.write_text("".join(json.dumps({"keys": keys[at : at + size]}) + "\n" for at in range(0, len(keys), size)))
    return file


def warm(http: httpx2.Client, bodies: Path) -> None:
    for body in bodies.read_text().splitlines():
        assert None not in http.post("/v1/costs/lookup", content=body).raise_for_status().json()["results"]


def during_a_solve(http: httpx2.Client, url: str, bodies: Path, nodes: int = 5000) -> str:
    graph = http.post("/v1/graphs", content=chain(nodes).SerializeToString()).raise_for_status().json()["id"]
    draw = random.Random(0)
    spans = [range(first, first + size) for size in range(1, 31) for first in range(nodes - size + 1)]
    candidates = [
        {"id": str(span), "spec": "s", "nodes": [f"n{at}" for at in span], "cost": len(span) * draw.uniform(0.5, 1)}
        for span in spans
    ]
    problem = json.dumps({"graph_id": graph, "candidates": candidates, "time_limit": 20})
    with ThreadPoolExecutor() as threads:
        started = time.monotonic()
        solving, samples = threads.submit(http.post, "/v1/solve", content=problem), []
        while not solving.done():
            samples.append(load(url, bodies, 1))
        solving.result().raise_for_status()
    return (
        f"During a solve over {len(spans):,} candidates ({time.monotonic() - started:.0f} s), the slowest second had "
        f"{min(rate for rate, _ in samples):,.0f} one-key look-ups, and the worst p99 was "
        f"{max(p99 for _, p99 in samples):.0f} ms. Target, that look-ups answer in every second: "
        f"{verdict(all(rate for rate, _ in samples))}."
    )


class Sample(NamedTuple):
    rate: float
    p99_ms: float
    cpu_ms: float  # of the API's process, for each request


def sample(url: str, pid: int, bodies: Path | None) -> Sample:
    def cpu_seconds() -> float:
        return sum(psutil.Process(pid).cpu_times()[:2])

    before = cpu_seconds()
    rate, p99 = load(url, bodies)
    return Sample(rate, p99, 1000 * (cpu_seconds() - before) / (rate * ROUND_SECONDS))


def measure(settings: Settings, count: int, rounds: int, solve: bool) -> dict[str, Sample]:
    with open_store(settings) as store:
        started = time.monotonic()
        fill(store, count)
        print(f"\n{count:,} costs, loaded in {time.monotonic() - started:.0f} s\n")
        os.sync()  # or the load's writes would still be going on
        keys = [key_of(number, count) for number in random.Random(0).sample(range(count), min(count, COLD_KEYS))]
        one = write_bodies(settings.home / "one", keys[:HOT_KEYS], 1)
        hot = write_bodies(settings.home / "hot", keys[:HOT_KEYS], BATCH)
        cold = write_bodies(settings.home / "cold", keys, BATCH)
        samples: dict[str, list[Sample]] = {case: [] for case in (EMPTY, *TARGETS)}
        with served(settings) as (url, pid), httpx2.Client(base_url=url, trust_env=False, timeout=300) as http:
            load(url, cold, WARM_UP_SECONDS)  # opens the connections, and maps the index into each
            for _ in range(rounds):
                with store.database.write() as connection:
                    restamp_all(connection)
                time.sleep(STALE_SECONDS)
                samples[UNCACHED].append(sample(url, pid, cold))
                if samples[UNCACHED][-1].rate * ROUND_SECONDS * BATCH > len(keys):
                    print("Too few costs: some uncached keys were asked for twice.")
                warm(http, hot)
                warm(http, hot)  # a full group is emptied, which may have dropped some
                for case, bodies in ((EMPTY, None), (ONE, one), (CACHED, hot)):
                    samples[case].append(sample(url, pid, bodies))
            medians = {
                case: Sample(*map(statistics.median, zip(*found, strict=True))) for case, found in samples.items()
            }
            print_table(medians)
            if solve:
                print(f"\n{during_a_solve(http, url, one)}")
    return medians


def print_table(medians: dict[str, Sample]) -> None:
    print("| Case | Requests/s | p99, ms | API's CPU a request, ms | Keys/s over the empty route's rate | Target |")
    print("| --- | --- | --- | --- | --- | --- |")
    for case, (rate, p99, cpu) in medians.items():
        ratio = rate * (BATCH if case in (CACHED, UNCACHED) else 1) / medians[EMPTY].rate
        target = f"{TARGETS[case]}, {verdict(ratio >= TARGETS[case])}" if case in TARGETS else ""
        print(f"| {case} | {rate:,.0f} | {p99:.0f} | {cpu:.2f} | {ratio:.2f} | {target} |")


@contextmanager
def empty_store(servers: bool) -> Iterator[Settings]:
    with ExitStack() as stack:
        settings = Settings.embedded(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if servers:
            redis = throwaway.Redis(settings.home)
            redis.start()
            stack.callback(redis.stop)
            database_url = stack.enter_context(throwaway.Postgres().running()).new_database()
            settings = replace(settings, database_url=database_url, broker_url=redis.url)
        yield settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--costs", type=int, nargs="+", default=[1_000_000], help="Table sizes to compare")
    parser.add_argument("--servers", action="store_true", help="PostgreSQL and Redis in place of SQLite")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    first: dict[str, Sample] = {}
    for count in options.costs:
        with empty_store(options.servers) as settings:
            medians = measure(settings, count, options.rounds, solve=not first)
        if first:
            print(f"\n| Case | Time with {count:,} costs over that with {options.costs[0]:,} | Target |")
            print("| --- | --- | --- |")
            for case in TARGETS:
                growth = first[case].rate / medians[case].rate
                print(f"| {case} | {growth:.2f} | 2, {verdict(growth <= 2)} |")
        first = first or medians


if __name__ == "__main__":
    main()
