"""Writes out the kernels that would be generated for a model, with no device and no measuring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from pydantic import BaseModel

from intarsia.backends.protocol import Generator
from intarsia.backends.registry import FALLBACK, GENERATORS, get_backend
from intarsia.devices.cpu import cpu_device
from intarsia.devices.cuda import REFERENCE_GPU
from intarsia.devices.device import DeviceKind, Precision, Target
from intarsia.frontend.dimensions import Dimension
from intarsia.frontend.files import read_arrays
from intarsia.frontend.model import read_sized_model
from intarsia.frontend.precision import with_precision
from intarsia.graph.ir import Graph
from intarsia.graph.structure import structure_digest
from intarsia.jobs import OutsideOps
from intarsia.layout.order import Layouts
from intarsia.search import Cover, solve
from intarsia.tuning.assembly import conversion_region
from intarsia.tuning.catalog import Catalog, copy_estimate
from intarsia.tuning.outside import outside_ops
from intarsia.tuning.request import with_lengths_of_sample


class KernelFile(BaseModel):
    file: str
    nodes: list[str]  # of every partition that uses it


class KernelListing(BaseModel):
    kernels: list[KernelFile]
    unsupported: list[str]
    outside: list[OutsideOps]  # the same nodes by op type, with estimated shares


def write_kernel_sources(
    model: Path,
    device: DeviceKind,
    dims: Mapping[str, Dimension],
    folder: Path,
    precision: Precision | None = None,
    inputs: Sequence[Path] = (),
) -> KernelListing:
    sized = read_sized_model(model, dims, list(map(read_arrays, inputs)), (), None)
    graph = with_lengths_of_sample(sized, device).graph
    sources, unsupported, outside = kernel_sources(
        with_precision(graph, precision, device) if precision else graph, device
    )
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for number, (text, nodes) in enumerate(sources.items()):
        files.append(KernelFile(file=f"kernel_{number:03d}{_generator(device).suffix}", nodes=nodes))
        (folder / files[-1].file).write_text(text)
    return KernelListing(kernels=files, unsupported=unsupported, outside=outside)


def _generator(device: DeviceKind) -> Generator:
    backend = get_backend(GENERATORS[device])
    assert isinstance(backend, Generator)
    return backend


def kernel_sources(graph: Graph, device: DeviceKind) -> tuple[dict[str, list[str]], list[str], list[OutsideOps]]:
    """The text of each distinct kernel with the nodes that it runs, and the nodes that are left to the fallback."""
    target = Target(device=REFERENCE_GPU if device == "cuda" else cpu_device(), threads=cpu_device().cores)
    backend = get_backend(GENERATORS[device])
    catalog = Catalog(graph, target, {backend.name: "", FALLBACK: ""}, [backend.name])
    items, total = list(catalog), sum(choice.cost for choice in catalog.choices.values())
    # The fallback costs more than all else together, so it gets only the nodes that no kernel takes.
    choices = [replace(c, cost=c.cost + total * (item.backend == FALLBACK)) for item, c in catalog.choices.items()]
    cover = solve(graph, choices, lambda tensor, *_: copy_estimate(2 * graph.types[tensor].nbytes))
    assert isinstance(cover, Cover), "the fallback takes any node"
    work, unsupported = [], []
    for index in cover.chosen:
        region = graph.extract(items[index].nodes)
        names = [node.name for node in region.nodes]
        if items[index].backend == FALLBACK:
            unsupported += names
        else:
            work.append((region, cast(Layouts, choices[index].layouts), names))
    work += [(*conversion_region(graph, item.tensor, item.source, item.target), []) for item in cover.conversions]
    texts: dict[object, str] = {}  # by structure, since layers repeat
    sources: dict[str, list[str]] = {}
    for region, layouts, names in work:
        key = structure_digest(region), *(layouts.get(name) for name in region.inputs + region.outputs)
        if key not in texts:
            schedule = backend.schedules(region, layouts, target).schedules[0]
            texts[key] = _generator(device).source(region, layouts, schedule, target)
        sources.setdefault(texts[key], []).extend(names)
    spent = sum(catalog.choices[items[index]].cost for index in cover.chosen)
    sized = all(map(graph.is_static, graph.nodes))  # otherwise nothing says how much work some nodes are
    left = [
        (item.nodes, catalog.choices[item].cost / spent if sized else None)
        for item in (items[index] for index in cover.chosen)
        if item.backend == FALLBACK
    ]
    return sources, unsupported, outside_ops(graph, catalog, backend.name, left, {})
