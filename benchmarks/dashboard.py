"""How quickly the dashboard's lists answer on a full database, and how quickly a large graph opens. It needs Chromium.

    python -m benchmarks.dashboard
    python -m benchmarks.dashboard --jobs 500 --costs 20000 --nodes 200

The large model is really tuned. The other jobs are copies of its row, and the costs are made up. The graph is opened in
a new browser profile, first on a service that has only just started.
"""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import onnx
from onnx import helper, numpy_helper
from sqlalchemy import insert, select

from benchmarks.cost_data import DEVICES, fill
from benchmarks.served import served
from intarsia import Client
from intarsia.api.graphs import GraphManifest
from intarsia.api.jobs import SucceededJob
from intarsia.jobs import JobOptions
from intarsia_cli.embedded import private_service
from intarsia_store.settings import Settings
from intarsia_store.store import Store, open_store
from intarsia_store.tables.fleet import jobs
from tests.dashboard.browser import chromium

RUNS = 7
MODELS = 20
LIST_TARGET_MS, GRAPH_TARGET_MS = 300, 2000


def residual_model(nodes: int) -> onnx.ModelProto:
    """Blocks of five nodes, each with a skip edge, and all reading one mask as a transformer's layers do."""
    random, made, weights, state = np.random.default_rng(0), [], [], "x"
    for block in range(nodes // 5):
        w, h, a, m, s, n = (f"block{block}/{name}" for name in "whamsn")
        weights.append(numpy_helper.from_array(random.normal(0, 0.05, (32, 32)).astype(np.float32), w))
        steps = [("MatMul", [state, w], h), ("Tanh", [h], a), ("Mul", [a, "mask"], m), ("Add", [m, state], s)]
        for op, inputs, output in [*steps, ("LayerNormalization", [s, "scale"], n)]:
            made.append(helper.make_node(op, inputs, [output], f"block{block}/{op}"))
        state = n
    weights.append(numpy_helper.from_array(np.ones(32, np.float32), "scale"))
    x, mask, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 32]) for name in ("x", "mask", state))
    graph = helper.make_graph(made, "residual", [x, mask], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def tuned(settings: Settings, nodes: int) -> SucceededJob:
    file = settings.home / "residual.onnx"
    onnx.save(residual_model(nodes), file)
    with private_service(settings, "cpu") as url, Client(url) as client:
        job = client.wait(client.submit(client.upload_graph(file).id, JobOptions(backends=["c"], threads=1)).id)
    assert isinstance(job, SucceededJob), job.error
    return job


def add_history(store: Store, like: SucceededJob, count: int) -> str:
    """Returns one of the graphs. Each result has 100 partitions, as a typical model's does."""
    seeded = random.Random(0)
    graphs = [store.graphs.add(GraphManifest(model=f"{n:064x}", name=f"model-{n}.onnx"), 1).id for n in range(MODELS)]
    with store.database.write() as connection:
        row = connection.execute(select(jobs).where(jobs.c.id == like.id)).one()._asdict()
        del row["number"]
        row["result"]["partitions"] = row["result"]["partitions"][:100]
        for number in range(count - 1):
            device = seeded.choice(DEVICES)
            own = {"id": f"{number:032x}", "idempotency_key": None, "graph_id": seeded.choice(graphs)}
            own |= {"device_kind": device.kind, "device_fingerprint": device.fingerprint}
            own |= {"latency_ns": seeded.randrange(10**6, 10**8), "speedup": seeded.uniform(1, 2)}
            connection.execute(insert(jobs), row | own)
    return graphs[0]


def lists(graph_id: str) -> dict[str, str]:
    """The requests that the views make."""
    return {
        "Jobs, newest first": "jobs?limit=25",
        "Jobs, by speed-up": "jobs?limit=25&sort=speedup",
        "Jobs, by model, far down": "jobs?limit=25&sort=model&order=asc&cursor=5000",
        "Jobs, filtered by model and device": "jobs?limit=25&model=model-7&device=gpu",
        "Jobs, with no match": "jobs?limit=25&model=absent",
        "Jobs to compare (200)": "jobs?limit=200&state=succeeded",
        "Recent failures": "jobs?limit=10&state=failed",
        "A model's latencies (500)": f"graphs/{graph_id}/latencies",
        "Costs, newest first": "costs?limit=25",
        "Costs, by every filter": "costs?limit=25&op=Conv&shape=1,64,56,56&dtype=float32&backend=c&device=cpu",
        "Costs, with no such op": "costs?limit=25&op=Absent",
        "Costs, with no such outcome": "costs?limit=25&outcome=hung",
        "Costs, by filters that never meet": "costs?limit=25&op=Conv&backend=cudnn&device=cpu",
        "The roofline's costs (1,000)": "costs?limit=1000&outcome=ok&op=Conv",
        "Devices and backends with costs": "costs/targets",
        "Queues": "queues",
    }


def list_times(http: httpx2.Client, path: str) -> list[float]:
    return [http.get(f"/v1/{path}").raise_for_status().elapsed.total_seconds() * 1000 for _ in range(RUNS)]


def graph_times(url: str, job_id: str) -> list[float]:
    """From asking for the page until its boxes are on the screen."""
    times = []
    with chromium() as browser:
        for _ in range(RUNS):
            with browser.new_page() as page:
                start = time.perf_counter()
                page.goto(f"{url}/#/jobs/{job_id}/graph", wait_until="commit")
                page.wait_for_function("() => document.querySelector('.canvas g[transform*=scale] .box')")
                times.append((time.perf_counter() - start) * 1000)
    return times


def print_row(name: str, times: list[float], target: int) -> None:
    verdict = "met" if max(times) < target else "**missed**"
    print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} | {target:,}, {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--costs", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=2000)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        settings = Settings.embedded(Path(home))
        with open_store(settings) as store:
            fill(store, sizes.costs)
        job = tuned(settings, sizes.nodes)
        with open_store(settings) as store:
            graph_id = add_history(store, job, sizes.jobs)
        print(f"{sizes.jobs:,} jobs and {sizes.costs:,} costs on SQLite; {RUNS} runs each, the first included\n")
        print("| Request | Median (ms) | Slowest (ms) | Target (ms) |\n| --- | ---: | ---: | ---: |")
        with served(settings) as (url, _), httpx2.Client(base_url=url, trust_env=False, timeout=120) as http:
            name = f"The graph view of {sizes.nodes:,} nodes in {len(job.partitions):,} partitions"
            print_row(name, graph_times(url, job.id), GRAPH_TARGET_MS)
            for name, path in lists(graph_id).items():
                print_row(name, list_times(http, path), LIST_TARGET_MS)


if __name__ == "__main__":
    main()
