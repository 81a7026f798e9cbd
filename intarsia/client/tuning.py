"""`intarsia.tune`, and the steps that it shares with the command of that name."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from pydantic import ValidationError

from intarsia.api.jobs import Job, JobState
from intarsia.client.client import Client
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.frontend.files import all_tensors, external_range, read_arrays, write_arrays
from intarsia.jobs import MAX_SAMPLES, JobOptions, Progress
from intarsia.limits import MAX_MODEL_BYTES, MAX_OUTLINE_BYTES

if TYPE_CHECKING:
    from intarsia.runtime.plan import Plan

_MOST_INLINE_BYTES = MAX_MODEL_BYTES - MAX_OUTLINE_BYTES

SampleInputs = str | os.PathLike[str] | Mapping[str, Any]


def tune(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    inputs: SampleInputs | Sequence[SampleInputs] | None = None,
    server: str | None = None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    **options: Any,
) -> Plan:
    """Find the fastest plan for a model, which is a path, an `hf://` address or an ONNX model in memory.

    `options` are the fields of `intarsia.jobs.JobOptions`, such as `dims={"batch": 1}`. `inputs` is an `.npz` file,
    arrays by name, or a list of either. Without a `server`, a service is started for this call, and shares its costs
    with the command.
    """
    from intarsia.runtime.plan import load_plan

    job_options = checked_options(options)
    with tempfile.TemporaryDirectory(prefix="intarsia-") as name:
        folder = Path(name)
        model_file = _model_file(model, folder)
        given = inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]
        samples = [_inputs_file(each, folder / f"inputs-{number}.npz") for number, each in enumerate(given)]
        with _embedded_service(job_options) if server is None else nullcontext(server) as url, Client(url) as client:
            job = submit_model(client, model_file, samples, job_options)
            try:
                job = client.wait(job.id, on_progress)
            except BaseException:  # such as a notebook's interrupt
                with suppress(IntarsiaError):
                    client.cancel(job.id)
                raise
            if job.state is not JobState.SUCCEEDED:
                raise job_failure(job)
            client.download_plan(job.id, folder / "plan")
        return load_plan(folder / "plan")


def submit_model(client: Client, model: Path, samples: Sequence[Path], options: JobOptions) -> Job:
    if len(samples) > MAX_SAMPLES:
        raise BadInputError(f"there are {len(samples)} sample inputs, and the limit is {MAX_SAMPLES}; pass fewer")
    graph = client.upload_graph(model)
    if blobs := list(map(client.upload_blob, samples)):
        options = options.model_copy(update={"inputs": blobs if len(blobs) > 1 else blobs[0]})
    return client.submit(graph.id, options)


def job_failure(job: Job) -> IntarsiaError:
    cancelled = f"job {job.id} was cancelled; its measurements are kept, so tuning again carries on from them"
    return (BadInputError if job.bad_input else IntarsiaError)(job.error or cancelled)


def _embedded_service(options: JobOptions) -> AbstractContextManager[str]:
    """The service lies outside the core, which may not import it."""
    entry_point = entry_points(group="intarsia.services")["embedded"]
    service: AbstractContextManager[str] = entry_point.load()(options)
    return service


def checked_options(options: dict[str, Any]) -> JobOptions:
    if isinstance(specs := options.get("specs"), list | tuple):
        options = options | {"specs": list(map(_spec, specs))}
    if isinstance(state := options.get("state"), str):
        options = options | {"state": [state]}
    if isinstance(dims := options.get("dims"), Mapping):
        options = options | {
            "dims": {name: [*size] if isinstance(size, tuple) else size for name, size in dims.items()}
        }
    try:
        return JobOptions(**options)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise BadInputError(str(first["ctx"]["error"])) from None
        name = first["loc"][0]
        if name not in JobOptions.model_fields:
            raise BadInputError(f"there is no option {name!r}; use {', '.join(JobOptions.model_fields)}") from None
        raise BadInputError(f"{name} has {first['input']!r}: {first['msg'].lower()}") from None


def _spec(spec: Any) -> Any:
    """A file is read here. Any other text names a spec that the service has stored."""
    from intarsia.rules import read_spec

    is_file = isinstance(spec, os.PathLike) or (isinstance(spec, str) and os.path.isfile(spec))
    return read_spec(Path(spec)).to_data() if is_file else spec


def _model_file(model: object, folder: Path) -> Path:
    if isinstance(model, onnx.ModelProto):
        return _save_model(model, folder / "model.onnx")
    if isinstance(model, str) and model.startswith("hf://"):
        from intarsia.client.hub import download_model

        return download_model(model)
    if not isinstance(model, str | os.PathLike):
        raise BadInputError(f"the model is of type {type(model).__name__}; give a path or an onnx.ModelProto")
    if not os.path.isfile(model):
        raise BadInputError(f"the model, {model}, is not a file; check the path")
    return Path(model)


def _save_model(model: onnx.ModelProto, file: Path) -> Path:
    if any(map(external_range, all_tensors(model))):
        raise BadInputError("the model's external weights are not loaded; give its path, or load it with its weights")
    if sum(tensor.ByteSize() for tensor in all_tensors(model)) <= _MOST_INLINE_BYTES:
        onnx.save(model, file)
    else:  # which takes the weights out of the model that it is given
        onnx.save(deepcopy(model), file, save_as_external_data=True, location=f"{file.name}.data")
    return file


def _inputs_file(inputs: object, file: Path) -> Path:
    if isinstance(inputs, Mapping):
        write_arrays(file, {name: np.asarray(value) for name, value in inputs.items()})
        return file
    if not isinstance(inputs, str | os.PathLike):
        raise BadInputError(f"inputs is of type {type(inputs).__name__}; give an .npz file, or arrays by name")
    read_arrays(Path(inputs))  # here, a complaint can name the user's own file
    return Path(inputs)
