"""Writes out the kernels that would be generated for a model, with no device and no measuring."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from intarsia.backends.protocol import Generator
from intarsia.backends.registry import FALLBACK, GENERATORS, get_backend
from intarsia.devices.cpu import cpu_device
from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.devices.device import DeviceKind, Target
from intarsia.graph.importer import import_model
from intarsia.plan.assembly import conversion_region
from intarsia.search import Cover, solve
from intarsia.tuning.catalog import Catalog, copy_estimate

_FALLBACK_SURCHARGE = 1e7


class KernelFile(BaseModel):
    file: str
    nodes: list[str]  # of every partition that uses it


class KernelListing(BaseModel):
    kernels: list[KernelFile]
    unsupported: list[str]


def write_kernel_sources(model: Path, device: DeviceKind, dims: Mapping[str, int], folder: Path) -> KernelListing:
    graph = import_model(model, dims)
    target = Target(device=REFERENCE_GPU if device == "cuda" else cpu_device(), threads=cpu_device().cores)
    backend = get_backend(GENERATORS[device])
    assert isinstance(backend, Generator)
    entries = list(Catalog(graph, target, {backend.name: "", FALLBACK: ""}, [backend.name]))
    choices = [e.choice(e.estimate_us + _FALLBACK_SURCHARGE * (e.proposal.backend == FALLBACK)) for e in entries]
    cover = solve(graph, choices, lambda tensor, *_: copy_estimate(2 * graph.types[tensor].nbytes))
    assert isinstance(cover, Cover), "the fallback takes any node"
    work, unsupported = [], []
    for entry in (entries[index] for index in cover.chosen):
        region = graph.extract(entry.proposal.nodes)
        names = [node.name for node in region.nodes]
        if entry.proposal.backend == FALLBACK:
            unsupported += names
        else:
            work.append((region, entry.layouts, names))
    work += [(*conversion_region(graph, item.tensor, item.source, item.target), []) for item in cover.conversions]
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, KernelFile] = {}
    for region, layouts, names in work:
        text = backend.source(region, layouts, backend.schedules(region, layouts, target).schedules[0], target)
        if text not in files:
            files[text] = KernelFile(file=f"kernel_{len(files):03d}{backend.suffix}", nodes=[])
            (folder / files[text].file).write_text(text)
        files[text].nodes += names
    return KernelListing(kernels=list(files.values()), unsupported=unsupported)
