"""Lets the ordinary stages of a job work on another model, while the costs and the child process stay the job's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

from intarsia.jobs import JobOptions
from intarsia.tuning.contract import JobContext, JobFiles, Json


def local_files(context: JobContext, name: str) -> JobFiles:
    folder = context.files.scratch / name
    return JobFiles(folder / "model.onnx", folder / "inputs.npz", folder)


@dataclass
class View:
    job: JobContext
    name: str
    options: JobOptions
    files: JobFiles
    state: Json = field(default_factory=dict)
    verdicts: Json = field(default_factory=dict)  # by key; they are stored inside the sharded job's own
    other_keys: Collection[str] = ()  # counted among the candidates, as measured ones are

    @property
    def context(self) -> JobContext:
        return cast(JobContext, self)

    @property
    def job_id(self) -> str:
        return f"{self.job.job_id}/{self.name}"

    def verdict(self, key: str) -> Json | None:
        return self.verdicts.get(key)

    def measured_keys(self) -> set[str]:
        return {*self.job.measured_keys(), *self.other_keys}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.job, name)
