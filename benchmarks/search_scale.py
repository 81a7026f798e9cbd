"""Times enumeration and the search at scale, beside Dijkstra's algorithm over covered sets, as Collage uses.

    python -m benchmarks.search_scale [--nodes 500 5000] [--dijkstra-seconds 20]

Costs are seeded random numbers that favour fusion. Each measurement has a fresh process, pinned to one core, so that
its peak memory is its own. Dijkstra's algorithm knows no layouts, so it runs only on the cases without them.
"""

from __future__ import annotations

import argparse
import heapq
import math
import multiprocessing
import random
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import psutil

from intarsia.graph.ir import Graph, Node, ValueType
from intarsia.rules import AllSimple, ByKind, Combine, OnlyValid, Spec, enumerate_candidates, members
from intarsia.rules.bits import first_member, set_key
from intarsia.search import Choice, Cover, solve

BRANCHES = 64
MODULE_NODES = 500
MAX_DEPTH = 31  # a chain of 5,000 nodes then has just over 150,000 candidates
DIJKSTRA_MAX_STATES = 1_000_000
SPEC = Spec(
    name="fused",
    rule=OnlyValid(
        sub=Combine(sub=ByKind(), combiners=(AllSimple(pairs=(("broadcast", "broadcast"),)),), max_depth=MAX_DEPTH),
        max_exits=1,
    ),
)
Result = TypeVar("Result")


def graph_of(steps: Sequence[tuple[str, Sequence[int]]]) -> Graph:
    """Each step is an op and the steps that it reads. Step -1 is the input."""
    nodes = tuple(
        Node(f"n{index}", op, tuple(f"t{source}" for source in sources), (f"t{index}",))
        for index, (op, sources) in enumerate(steps)
    )
    types = {f"t{index}": ValueType(np.dtype(np.float32), (8, 8)) for index in range(-1, len(nodes))}
    return Graph(nodes, ("t-1",), nodes[-1].outputs, types, {}, {"": 21})


def chain(size: int) -> Graph:
    return graph_of([("Relu", [index - 1]) for index in range(size)])


def residual(size: int) -> Graph:
    """A skip edge round every fourth pair of nodes."""
    return graph_of([("Add", [i - 1, i - 3]) if i % 8 == 7 else ("Relu", [i - 1]) for i in range(size)])


def branches(size: int) -> Graph:
    """Parallel chains, listed level by level as breadth-first exporters list them, and joined by a Concat."""
    steps = [("Relu", [max(index - BRANCHES, -1)]) for index in range(size - 1)]
    return graph_of([*steps, ("Concat", range(max(size - 1 - BRANCHES, 0), size - 1))])


def modules(size: int) -> Graph:
    """As in an Inception network, a trunk fans out into parallel branches and joins them, again and again."""

    def step(index: int) -> tuple[str, Sequence[int]]:
        place = index % MODULE_NODES
        if place == BRANCHES + 1:
            return "Concat", range(index - BRANCHES, index)
        if place == 0:  # it fuses with nothing, or every subset of the branches would be a candidate
            return "Transpose", [index - 1]
        return "Relu", [index - place if place <= BRANCHES else index - 1]

    return graph_of([step(index) for index in range(size)])


@dataclass(frozen=True)
class Case:
    build: Callable[[int], Graph]
    size: int
    layouts: int = 1


@dataclass(frozen=True)
class Timing:
    candidates: int
    enumerate_s: float
    search_s: float
    total_cost: float | None  # None if the search gave up
    peak_mb: float


def priced_choices(graph: Graph, sets: Sequence[int], layouts: int) -> list[Choice]:
    rng = random.Random(0)
    choices = []
    for nodes in sets:
        boundary = sum(graph.boundary(members(nodes)), ()) if layouts > 1 else ()
        for layout in range(layouts):
            cost = 2 + nodes.bit_count() ** 0.9 * rng.uniform(8, 12)
            choices.append(Choice(nodes, cost, dict.fromkeys(boundary, layout) if layout else {}))
    return choices


def dijkstra(graph: Graph, choices: Sequence[Choice], seconds: float = math.inf) -> float | None:
    """A step adds a disjoint choice that holds the first uncovered node. Exact when every choice has one exit."""
    deadline = time.perf_counter() + seconds
    starting_at: list[list[Choice]] = [[] for _ in graph.nodes]
    for choice in choices:
        starting_at[first_member(choice.nodes)].append(choice)
    everything = (1 << len(graph.nodes)) - 1
    cheapest, queue = {set_key(0): 0.0}, [(0.0, 0)]
    while queue and len(cheapest) < DIJKSTRA_MAX_STATES and time.perf_counter() < deadline:
        cost, covered = heapq.heappop(queue)
        if covered == everything:
            return cost
        if cost > cheapest[set_key(covered)]:
            continue
        for choice in starting_at[first_member(everything ^ covered)]:
            state = covered | choice.nodes
            if not covered & choice.nodes and cost + choice.cost < cheapest.get(set_key(state), math.inf):
                cheapest[set_key(state)] = cost + choice.cost
                heapq.heappush(queue, (cost + choice.cost, state))
    return None


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measure(case: Case, dijkstra_seconds: float | None) -> Timing:
    """Uses Dijkstra's algorithm if it is given a time limit for it, and otherwise Intarsia's search."""
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[-1:])
    graph = case.build(case.size)
    candidates, enumerate_s = timed(lambda: enumerate_candidates(graph, SPEC))
    choices = priced_choices(graph, [candidate.nodes for candidate in candidates], case.layouts)
    if dijkstra_seconds is None:
        cover, search_s = timed(lambda: solve(graph, choices, lambda tensor, source, target: 3.0))
        assert isinstance(cover, Cover) and cover.gap == 0
        total: float | None = cover.total_cost
    else:
        total, search_s = timed(lambda: dijkstra(graph, choices, dijkstra_seconds))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Timing(len(candidates), enumerate_s, search_s, total, peak_mb)


def measure_apart(case: Case, dijkstra_seconds: float | None = None) -> Timing:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, case, dijkstra_seconds).result()


def baseline_text(case: Case, optimum: float | None, seconds: float) -> str:
    if case.layouts > 1:
        return "no layouts"
    baseline = measure_apart(case, seconds)
    if baseline.total_cost is None:
        return f"gave up after {baseline.search_s:.1f}"
    if optimum is None or not math.isclose(baseline.total_cost, optimum, rel_tol=1e-9):
        raise SystemExit(f"the searches disagree: {optimum} against Dijkstra's {baseline.total_cost}")
    return f"{baseline.search_s:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--layouts", type=int, default=1, help="boundary layouts for each candidate")
    parser.add_argument("--dijkstra-seconds", type=float, default=20)
    arguments = parser.parse_args()

    print("| Graph | Nodes | Candidates | Enumerate s | Solve s | Total s | Growth | Peak MB | Dijkstra s |")
    print("| --- " * 9 + "|")
    for build in (chain, residual, modules, branches):
        totals = []
        for size in arguments.nodes:
            case = Case(build, size, arguments.layouts)
            ours = measure_apart(case)
            totals.append(ours.enumerate_s + ours.search_s)
            print(
                f"| {build.__name__} | {size:,} | {ours.candidates:,} | {ours.enumerate_s:.2f} | {ours.search_s:.2f} "
                f"| {totals[-1]:.2f} | {totals[-1] / totals[0]:.1f}x | {ours.peak_mb:,.0f} "
                f"| {baseline_text(case, ours.total_cost, arguments.dijkstra_seconds)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
