"""What each of the C backend's levers is worth: a model is tuned again without it, and the two plans are raced.

Jobs run in this process, so that a lever can be patched out. Costs that it does not touch are reused.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import intarsia
from benchmarks.peers import interleave
from benchmarks.suite import DEFAULT_FOLDER, MODELS
from benchmarks.tables import table
from intarsia.backends.c import CBackend
from intarsia.backends.fusion_rule import cpu_fusion_rule
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cpu import cpu_device
from intarsia.frontend.importer import import_model
from intarsia.jobs import JobOptions
from intarsia.measure.samples import first_sample
from intarsia.tasks.driver import tune_in_process
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.cost_store import MemoryStore
from intarsia.tuning.records import JobFiles

_DEFAULTS = {"winograd": 0, "blocked": False, "parts": 1, "strip": 0}


@dataclass(frozen=True)
class Lever:
    name: str
    models: tuple[str, ...]
    overrides: tuple[tuple[str, Any], ...] = ()
    applies_to: str = "rows"  # the overrides are for the schedules that have this option
    keeps_rule: Callable[[dict[str, Any]], bool] = lambda rule: True
    patched: tuple[Any, str, Any] | None = None

    def changed(self, schedule: Schedule) -> Schedule:
        return {**schedule, **dict(self.overrides)} if self.applies_to in schedule else schedule


def _row_major_only(backend: CBackend, *arguments: Any, layouts: Any = CBackend.layouts) -> list[Any]:
    return [offer for offer in layouts(backend, *arguments) if not offer]


LEVERS = [
    Lever("Fusion", ("squeezenet", "minilm"), keeps_rule=lambda rule: rule["rule"] == "pattern"),
    Lever("Channels last", ("squeezenet",), patched=(CBackend, "layouts", _row_major_only)),
    Lever("Tuned tiles", ("resnet50", "minilm"), (("rows", 6), ("vectors", 2), ("block_kb", 256))),
    Lever("Winograd", ("resnet50", "squeezenet"), (("winograd", 0),)),
    Lever("Blocked images", ("resnet50",), (("blocked", False),)),
    Lever("Prefetch", ("resnet50", "minilm"), (("prefetch", False),)),
    Lever("Depth in parts", ("whisper-encoder",), (("parts", 1),)),
    Lever("Attention in strips", ("whisper-encoder",), (("strip", 0),)),
    Lever("Spans of pixels", ("mobilenet-v2",), (("span", 0),), applies_to="span"),
    Lever("Merged Q, K and V", ("minilm",), keeps_rule=lambda rule: rule["rule"] != "siblings"),
    Lever("Prologues", ("densenet121",), keeps_rule=lambda rule: rule.get("anchors") != ["Conv"]),
    Lever(
        "Concat in place",
        ("squeezenet", "densenet121"),
        patched=(PlanBuilder, "with_concats_in_place", lambda *_: None),
    ),
]


def tuned(model: Path, scratch: str, memory: MemoryStore) -> Path:
    files = JobFiles(model, [], Path(tempfile.mkdtemp(dir=scratch)))
    return tune_in_process(files, JobOptions(backends=["c"]), cpu_device(), memory).plan


def tuned_without(lever: Lever, model: Path, scratch: str, memory: MemoryStore) -> Path:
    def schedules(backend: CBackend, *arguments: Any, whole: Any = CBackend.schedules) -> ScheduleSpace:
        space: ScheduleSpace = whole(backend, *arguments)
        distinct = {json.dumps(changed, sort_keys=True): changed for changed in map(lever.changed, space.schedules)}
        return replace(space, schedules=tuple(distinct.values()))

    def untouched(schedule: Schedule) -> bool:
        stated = {**_DEFAULTS, **schedule}
        return lever.changed(stated) == stated

    kept = MemoryStore()
    kept.rows.update(
        {key: rows for key, rows in memory.rows.items() if all(untouched(json.loads(r.schedule)) for r in rows)}
    )
    rule = {"rule": "union", "subs": list(filter(lever.keeps_rule, cpu_fusion_rule()["subs"]))}
    with ExitStack() as patches:
        for target in filter(
            None, [(CBackend, "schedules", schedules), (CBackend, "rule", lambda _: rule), lever.patched]
        ):
            patches.enter_context(patch.object(*target))
        return tuned(model, scratch, kept)


def slowdowns(name: str) -> dict[str, float]:
    model, memory = MODELS[name].ensure(DEFAULT_FOLDER), MemoryStore()
    feeds, found = first_sample(import_model(model, {}), {}), {}
    with tempfile.TemporaryDirectory() as scratch:
        whole = intarsia.load_plan(tuned(model, scratch, memory))
        for lever in (lever for lever in LEVERS if name in lever.models):
            without = intarsia.load_plan(tuned_without(lever, model, scratch, memory))
            times = interleave({"with": partial(whole.run, feeds), "without": partial(without.run, feeds)}, rounds=7)
            found[lever.name] = times["without"] / times["with"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(dict.fromkeys(n for item in LEVERS for n in item.models)))
    found = {name: slowdowns(name) for name in parser.parse_args().models}
    cells = {
        lever.name: {
            name: f"{ratios[lever.name]:.2f}" if lever.name in ratios else "" for name, ratios in found.items()
        }
        for lever in LEVERS
    }
    print(table({"Switched off": name, **row} for name, row in cells.items()))


if __name__ == "__main__":
    main()
