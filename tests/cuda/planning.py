"""Finds GPU plans with nothing timed. A launch costs 1, and what a library does better costs more."""

from dataclasses import replace

from intarsia.jobs import Outcome
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.kernel_bench import KernelBench
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Cost, Round
from tests.cuda.support import TARGET
from tests.support.graphs import saved
from tests.support.jobs import workload_of

PRODUCTS = ("Conv", "Gemm", "MatMul")


def price(graph, item):
    ops = [graph.nodes[index].op for index in item.nodes]
    if item.backend == "onnxruntime" or (item.backend == "cupy" and set(ops) & set(PRODUCTS)):
        return 100 * len(ops)
    planar = 0.1 * item.layouts.count(None) if {"Conv", "Concat"} & set(ops) else 0
    return (1.05 if item.backend == "cudnn" else 1) + planar


def planned(model, precision, folder, device=TARGET.device, inputs=None, **options):
    """With default schedules, Concats in place and branches side by side."""
    workload = workload_of(saved(model, folder), folder, device, inputs, precision=precision, **options)
    planner, costs = workload.open(Planner), {}
    for kind in (Round.FIRST_COVERS, Round.RIVALS, Round.GAPS, Round.GAPS):
        missing = planner.next_round(kind, [], costs).missing
        costs |= {item.key: Cost(Outcome.OK, price(workload.graph, item)) for item in missing}
    cover = planner.cheapest_covers([], costs, {})[-1]
    partitions = tuple(replace(part, schedule=None) for part in cover.partitions)
    return workload, replace(cover, partitions=partitions, in_place=True, side_by_side=True)


def with_every_refinement(workload, cover):
    """With wide products and early launches, where the model and the card allow them."""
    builder, bench = workload.open(PlanBuilder), workload.open(KernelBench)
    parts = [
        replace(part, schedule=bench.schedule_space(part.implementation).schedules[0]) for part in cover.partitions
    ]
    cover = replace(cover, partitions=tuple(parts))
    cover = builder.with_wide_products(cover) or cover
    return builder.with_early_launches(cover) or cover
