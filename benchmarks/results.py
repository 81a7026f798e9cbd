"""What `make bench` finds for one model, the tables of it, and its targets."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from benchmarks.suite import SUITE
from benchmarks.tables import table

_NARROW_RATIOS = {"int8-dynamic": 1.5, "int8-static": 1.15, "bf16": 1.15, "int4-token": 1.6, "int4-prompt": 1.2}
_BF16_ERROR_RATIO = 1.5
LEAST_RATIO = 0.97
MEAN_RATIO = 1.2
TIMED_TUNES = ("resnet50", "bert-base")  # at two threads
_TIMED_REPEATS = (*TIMED_TUNES, "densenet121")
_COLD_SECONDS, _REPEAT_SECONDS, _SECOND_GAP = 300, 8, 0.03
_LOAD_RATIO, _MEMORY_RATIO, _PREDICTION_GAP = 2, 1.5, 0.1


class Footprint(BaseModel):
    seconds: float
    bytes: int


class Row(BaseModel):
    model: str
    threads: int
    plan_us: float
    onnxruntime_us: float
    openvino_us: float
    second_us: float | None  # of a second cold tune's plan
    error: float
    generated_share: float
    predicted_ratio: float
    alone_ratio: float
    tune_seconds: float
    repeat_seconds: float
    worker_bytes: int
    allowed_bytes: int
    plan_footprint: Footprint
    onnxruntime_footprint: Footprint
    openvino_error: float | None = None

    @property
    def ratio(self) -> float:
        return min(self.onnxruntime_us, self.openvino_us) / self.plan_us

    @property
    def second_gap(self) -> float:
        return max(self.plan_us, self.second_us) / min(self.plan_us, self.second_us) - 1 if self.second_us else 0

    def misses(self) -> list[str]:
        ours, theirs = self.plan_footprint, self.onnxruntime_footprint
        timed = self.model in TIMED_TUNES and self.threads == 2
        least = next((ratio for ending, ratio in _NARROW_RATIOS.items() if self.model.endswith(ending)), LEAST_RATIO)
        coarser = self.model.endswith("bf16") and self.error > _BF16_ERROR_RATIO * (self.openvino_error or self.error)
        missed = {
            "is further from the float model than OpenVINO's bfloat16 allows": coarser,
            f"runs at {self.ratio:.2f} of the faster peer's speed": self.ratio
            < (least if self.threads == 2 else LEAST_RATIO),
            f"is predicted at {self.predicted_ratio:.2f} of its time": abs(self.predicted_ratio - 1) > _PREDICTION_GAP,
            "took too much of a worker's memory": self.worker_bytes >= self.allowed_bytes,
            "took too long to tune": timed and self.tune_seconds >= _COLD_SECONDS,
            "took too long to repeat": self.model in _TIMED_REPEATS and self.repeat_seconds >= _REPEAT_SECONDS,
            f"differs by {self.second_gap:.1%} between two cold tunes": self.second_gap > _SECOND_GAP,
            f"loads in {ours.seconds / theirs.seconds:.1f} times the time": ours.seconds
            >= _LOAD_RATIO * theirs.seconds,
            f"runs in {ours.bytes / theirs.bytes:.1f} times the memory": ours.bytes > _MEMORY_RATIO * theirs.bytes,
        }
        return [f"{self.model} at {self.threads} thread(s) {text}" for text, holds in missed.items() if holds]


_ROWS = TypeAdapter(list[Row])


def read_rows(path: Path) -> list[Row]:
    return _ROWS.validate_json(path.read_bytes()) if path.exists() else []


def write_rows(rows: list[Row], path: Path) -> None:
    path.write_bytes(_ROWS.dump_json(rows, indent=1))


def suite_means(rows: Sequence[Row]) -> dict[int, float]:
    """By threads, where the whole suite has run."""
    names = {model.name for model in SUITE}
    groups = {
        n: [row.ratio for row in rows if row.threads == n and row.model in names] for n in {r.threads for r in rows}
    }
    return {n: statistics.geometric_mean(ratios) for n, ratios in sorted(groups.items()) if len(ratios) == len(names)}


def misses(rows: Sequence[Row]) -> list[str]:
    low = [f"the mean at {n} thread(s) is {mean:.2f}" for n, mean in suite_means(rows).items() if mean < MEAN_RATIO]
    return low + [text for row in rows for text in row.misses()]


def speed_table(rows: Sequence[Row]) -> str:
    return table(
        {
            "Model": row.model,
            "Threads": row.threads,
            "Plan, ms": f"{row.plan_us / 1000:.2f}",
            "ONNX Runtime, ms": f"{row.onnxruntime_us / 1000:.2f}",
            "OpenVINO, ms": f"{row.openvino_us / 1000:.2f}",
            "Speed-up": f"**{row.ratio:.2f}**",
            "Generated": f"{row.generated_share:.0%}",
            "Error": f"{row.error:.0e}",
            "Predicted": f"{row.predicted_ratio:.2f}",
            "Timed alone": f"{row.alone_ratio:.2f}",
        }
        for row in rows
    )


def overhead_table(rows: Sequence[Row]) -> str:
    return table(
        {
            "Model": row.model,
            "Threads": row.threads,
            "Cold tune, s": f"{row.tune_seconds:.0f}",
            "Repeat, s": f"{row.repeat_seconds:.0f}",
            "Second plan": f"{row.second_gap:.1%}" if row.second_us else "",
            "Worker, GB": f"{row.worker_bytes / 1e9:.2f} of {row.allowed_bytes / 1e9:.2f}",
            "Load, ms": f"{row.plan_footprint.seconds * 1e3:.0f} / {row.onnxruntime_footprint.seconds * 1e3:.0f}",
            "Memory, MB": f"{row.plan_footprint.bytes / 1e6:.0f} / {row.onnxruntime_footprint.bytes / 1e6:.0f}",
        }
        for row in rows
    )
