"""Tunes a model's file with whichever tuner it needs."""

from __future__ import annotations

from pydantic import BaseModel

from intarsia.devices.device import Device
from intarsia.jobs import JobOptions, Progress
from intarsia.sharding.tuner import ShardedState, ShardedTuner
from intarsia.tuning.cost_store import CostStore
from intarsia.tuning.records import JobFiles, SavedPlan, SizeChoice
from intarsia.tuning.request import ModelRequest, Opener, WorkloadCache
from intarsia.tuning.scheduler import InProcess, Scheduler
from intarsia.tuning.sizes import SizesState, SizesTuner
from intarsia.tuning.survey import Surveyor


class Checkpoint(BaseModel):
    """One of the two is set, once the model has been read."""

    sizes: SizesState | None = None
    sharded: ShardedState | None = None


def tuner_for(
    request: ModelRequest, opener: Opener, store: CostStore, scheduler: Scheduler, checkpoint: Checkpoint
) -> SizesTuner | ShardedTuner:
    if not (checkpoint.sizes or checkpoint.sharded):
        scheduler.report(Progress(stage="prepare", message="importing the model"))
        if opener(request).open(Surveyor).has_mesh():
            checkpoint.sharded = ShardedState()
    if checkpoint.sharded:
        return ShardedTuner(request, opener, store, scheduler, checkpoint.sharded)
    checkpoint.sizes = checkpoint.sizes or SizesState()
    return SizesTuner(request, opener, store, scheduler, checkpoint.sizes)


def first_request(files: JobFiles, options: JobOptions, device: Device) -> ModelRequest:
    return ModelRequest(files, options, device, SizeChoice(dims=dict(options.variants[-1])))


def tune_in_process(files: JobFiles, options: JobOptions, device: Device, store: CostStore) -> SavedPlan:
    """With no service and no child process, so a kernel that crashes ends the caller."""
    return tuner_for(first_request(files, options, device), WorkloadCache(), store, InProcess(), Checkpoint()).tune()
