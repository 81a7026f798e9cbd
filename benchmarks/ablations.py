"""What each of the C backend's optimisations is worth: a model is tuned again without it, and the two plans are raced.

Jobs run in this process, so that an optimisation can be patched out. Costs that it does not touch are reused.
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
class Optimisation:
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


OPTIMISATIONS = [
    Optimisation("Fusion", ("squeezenet", "minilm"), keeps_rule=lambda rule: rule["rule"] == "pattern"),
    Optimisation("Channels last", ("squeezenet",), patched=(CBackend, "layouts", _row_major_only)),
    Optimisation("Tuned tiles", ("resnet50", "minilm"), (("rows", 6), ("vectors", 2), ("block_kb", 256))),
    Optimisation("Winograd", ("resnet50", "squeezenet"), (("winograd", 0),)),
    Optimisation("Blocked images", ("resnet50",), (("blocked", False),)),
    Optimisation("Prefetch", ("resnet50", "minilm"), (("prefetch", False),)),
    Optimisation("Depth in parts", ("whisper-encoder",), (("parts", 1),)),
    Optimisation("Attention in strips", ("whisper-encoder",), (("strip", 0),)),
    Optimisation("Stencils", ("mobilenet-v2",), (("span", 0),), applies_to="span"),
    Optimisation("Merged Q, K and V", ("minilm",), keeps_rule=lambda rule: rule["rule"] != "siblings"),
    Optimisation("Prologues", ("densenet121",), keeps_rule=lambda rule: rule.get("anchors") != ["Conv"]),
    Optimisation(
        "Concat in place",
        ("squeezenet", "densenet121"),
        patched=(PlanBuilder, "with_concats_in_place", lambda *_: None),
    ),
]


def tuned(model: Path, scratch: str, memory: MemoryStore) -> Path:
    files = JobFiles(model, [], Path(tempfile.mkdtemp(dir=scratch)))
    return tune_in_process(files, JobOptions(backends=["c"]), cpu_device(), memory).plan


def tuned_without(optimisation: Optimisation, model: Path, scratch: str, memory: MemoryStore) -> Path:
    def schedules(backend: CBackend, *arguments: Any, whole: Any = CBackend.schedules) -> ScheduleSpace:
        space: ScheduleSpace = whole(backend, *arguments)
        distinct = {
            json.dumps(changed, sort_keys=True): changed for changed in map(optimisation.changed, space.schedules)
        }
        return replace(space, schedules=tuple(distinct.values()))

    def untouched(schedule: Schedule) -> bool:
        stated = {**_DEFAULTS, **schedule}
        return optimisation.changed(stated) == stated

    kept = MemoryStore()
    kept.rows.update(
        {key: rows for key, rows in memory.rows.items() if all(untouched(json.loads(r.schedule)) for r in rows)}
    )
    rule = {"rule": "union", "subs": list(filter(optimisation.keeps_rule, cpu_fusion_rule()["subs"]))}
    with ExitStack() as patches:
        for target in filter(
            None, [(CBackend, "schedules", schedules), (CBackend, "rule", lambda _: rule), optimisation.patched]
        ):
            patches.enter_context(patch.object(*target))
        return tuned(model, scratch, kept)


def slowdowns(name: str) -> dict[str, float]:
    model, memory = MODELS[name].ensure(DEFAULT_FOLDER), MemoryStore()
    feeds, found = first_sample(import_model(model, {}), {}), {}
    with tempfile.TemporaryDirectory() as scratch:
        whole = intarsia.load_plan(tuned(model, scratch, memory))
        for optimisation in (optimisation for optimisation in OPTIMISATIONS if name in optimisation.models):
            without = intarsia.load_plan(tuned_without(optimisation, model, scratch, memory))
            times = interleave({"with": partial(whole.run, feeds), "without": partial(without.run, feeds)}, rounds=7)
            found[optimisation.name] = times["without"] / times["with"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=list(dict.fromkeys(n for item in OPTIMISATIONS for n in item.models))
    )
    found = {name: slowdowns(name) for name in parser.parse_args().models}
    cells = {
        optimisation.name: {
            name: f"{ratios[optimisation.name]:.2f}" if optimisation.name in ratios else ""
            for name, ratios in found.items()
        }
        for optimisation in OPTIMISATIONS
    }
    print(table({"Switched off": name, **row} for name, row in cells.items()))


if __name__ == "__main__":
    main()
