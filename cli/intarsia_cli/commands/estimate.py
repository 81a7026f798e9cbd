"""`intarsia estimate`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia.errors import IntarsiaError
from intarsia_cli.arguments import JsonOption, ModelArgument, model_file
from intarsia_cli.job_flags import JobFlags, with_job_flags
from intarsia_cli.listing import ServerOption
from intarsia_cli.terminal import errors_as_json, printable

if TYPE_CHECKING:
    from intarsia.api.estimates import Estimate, EstimateOptions, SizeEstimate

_AnyDevice = Annotated[
    str | None, typer.Option(metavar="KIND", help="Or a fingerprint. Default: the one with the newest costs.")
]


@dataclass(frozen=True)
class EstimateFlags(JobFlags):
    device: _AnyDevice = None  # type: ignore[assignment]
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: the most that have costs.")] = None


@with_job_flags
def estimate(
    model: ModelArgument, flags: EstimateFlags, server: ServerOption = None, as_json: JsonOption = False
) -> None:
    """Say how long a model would take once tuned, from stored costs. Nothing runs."""
    from intarsia.api.estimates import EstimateOptions

    with errors_as_json(as_json):
        options, samples, file = flags.options(EstimateOptions), flags.samples(), model_file(model)
        found = _here(file, samples, options) if server is None else _served(file, samples, options, server)
    if as_json:
        print(found.model_dump_json())
    sizes = found.sizes or [found]
    if found.device and not as_json and any(size.latency_us is not None for size in sizes):
        threads = f"{found.threads} thread{'s' * (found.threads != 1)}"
        print(
            printable(f"{file.name} on {found.device.model} ({found.device.fingerprint}): {threads}, {found.precision}")
        )
        for size in sizes:
            print(printable("\n".join(_lines(size))))
    if reason := next((size.reason for size in sizes if size.reason), None):
        raise IntarsiaError(f"there is too little data for an estimate: {reason}")


def _here(file: Path, samples: list[Path], options: EstimateOptions) -> Estimate:
    from intarsia.estimating.estimator import estimate
    from intarsia.frontend.files import read_model
    from intarsia.frontend.weightless import files_beside, write_without_weights
    from intarsia_store.settings import Settings
    from intarsia_store.store import open_store

    with open_store(Settings.from_environment()) as store, TemporaryDirectory() as folder:
        structure = write_without_weights(read_model(file), files_beside(file), Path(folder))
        return estimate(structure, samples, options, store.costs, store.verdicts.newest)


def _served(file: Path, samples: list[Path], options: EstimateOptions, server: str) -> Estimate:
    from intarsia.client.client import Client

    with Client(server) as client:
        blobs = list(map(client.upload_blob, samples))
        return client.estimate(client.upload_structure(file).id, options.model_copy(update={"inputs": blobs or None}))


def _lines(size: SizeEstimate) -> list[str]:
    from intarsia_cli.report import duration

    facts = {"Sizes": ", ".join(f"{name}={value}" for name, value in size.dims.items())}
    if size.latency_us is None:
        facts["Latency"] = "unknown"
    else:
        facts["Latency"] = f"{duration(size.latency_us)} ({size.source})"
        facts["Interval"] = f"{duration(size.low_us)} to {duration(size.high_us)}, right four times in five"
        facts["Exact costs"] = f"{size.exact_share:.0%} of the time"
    times: dict[str, list[float]] = defaultdict(list)
    for step in size.cover:
        times[step.backend].append(step.cost_us)
    facts["Cover"] = "; ".join(f"{len(each)} in {name} ({duration(sum(each))} alone)" for name, each in times.items())
    if sharding := size.sharding:
        split = (f"{name}={text}" for name, text in sharding.placements.items() if set(text) - set("R, "))
        facts["Mesh"] = f"{sharding.mesh}, with {duration(sharding.communication_us)} of communication"
        facts["Memory"] = f"{sharding.memory_bytes:,} bytes on each device"
        facts["Placements"] = "; ".join(split) or "all replicated"
    return ["", *(f"{label + ':':<15}{text}" for label, text in facts.items() if text)]
