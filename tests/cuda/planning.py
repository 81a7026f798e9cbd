"""Finds GPU plans with nothing timed. A launch costs 1, and what a library does better costs more."""

from intarsia.jobs import JobOptions, Outcome
from intarsia.tuning.contract import JobFiles
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Job, Known
from intarsia.tuning.subject import Subject
from tests.cuda.support import TARGET
from tests.support.graphs import saved

PRODUCTS = ("Conv", "Gemm", "MatMul")


def price(graph, proposal):
    ops = [graph.nodes[index].op for index in proposal.nodes]
    if proposal.backend == "onnxruntime" or (proposal.backend == "cupy" and set(ops) & set(PRODUCTS)):
        return 100 * len(ops)
    planar = 0.1 * proposal.layouts.count(None) if {"Conv", "Concat"} & set(ops) else 0
    return (1.05 if proposal.backend == "cudnn" else 1) + planar


def planned(model, precision, folder, device=TARGET.device):
    """With default schedules, Concats in place and branches side by side."""
    files = JobFiles(saved(model, folder), None, folder)
    subject = Subject(Job("job", JobOptions(precision=precision), device, files))
    planner, costs = Planner(subject), {}
    for wave in (planner.first_wave, planner.rival_wave, *[lambda known: planner.closing_wave(known)[0]] * 2):
        costs |= {item.key: Known(Outcome.OK, price(subject.graph, item)) for item in wave(costs).proposals}
    finalist = planner.finalists(costs)[-1]
    picks = tuple(pick.model_copy(update={"schedule": None}) for pick in finalist.partitions)
    return subject, finalist.model_copy(update={"partitions": picks, "in_place": True, "side_by_side": True})
