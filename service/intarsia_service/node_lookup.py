"""Looks costs up by a graph's nodes, outside the API's process.

A worker keys a partition of the imported graph, at each layout that it is offered. A compiler that reports its own
costs keys one of the graph as written. A key hides its parts, so a miss is explained by making the keys that the same
partition has on every other device and backend version, and looking for those.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic_core import to_json

from intarsia.api.costs import CostSource, CostTarget, NodeCost, NodeLookup, NodeLookupResults
from intarsia.devices.device import Device, Target
from intarsia.frontend.files import weight_files
from intarsia.jobs import Outcome
from intarsia.measure.features import family_of
from intarsia.measure.work import flops_of, shapes_of
from intarsia.tuning.cost_model import CostModel
from intarsia_service.compiler_regions import Region, imported_regions
from intarsia_service.graph_work import compiler_view, structure_file
from intarsia_service.store_location import StoreLocation
from intarsia_store.store import Store

_OTHERS_NAMED = 3


def look_up_nodes(location: StoreLocation, lookup: NodeLookup) -> bytes:
    with location.opened() as (store, folder):
        known = [target for target in store.costs.targets() if target.backend == lookup.backend]
        sources = sorted({target.source for target in known}) or ["reported"]
        finder = _Finder(store, lookup, known)
        readings = [_regions(store, folder, lookup, source, lookup.device.kind) for source in sources]
        answers = [finder.answer(dict(zip(sources, regions, strict=True))) for regions in zip(*readings, strict=True)]
    return to_json(NodeLookupResults(results=[cost for cost, _ in answers], reasons=[reason for _, reason in answers]))


def _regions(store: Store, folder: Path, lookup: NodeLookup, source: CostSource, device: str) -> Sequence[Region | str]:
    """For each partition, its region, or else why it has none."""
    partitions = [[nodes] if isinstance(nodes, str) else nodes for nodes in lookup.nodes]
    if source == "measured":
        model = _copy_graph(store, folder, lookup.graph_id)
        return imported_regions(model, lookup.dims, lookup.precision, partitions, device)
    return compiler_view(store, folder, lookup.graph_id, lookup.dims, lookup.folded).regions(partitions)


def _copy_graph(store: Store, folder: Path, graph_id: str) -> Path:
    graph = store.graphs.get(graph_id)
    store.blobs.copy_to(graph.model, folder / graph.model)
    if graph.weights.keys() < set(weight_files(folder / graph.model)):  # some were omitted
        return structure_file(store, folder, graph_id)
    for location, digest in graph.weights.items():
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        store.blobs.copy_to(digest, folder / location)
    return folder / graph.model


class _Finder:
    def __init__(self, store: Store, lookup: NodeLookup, known: Sequence[CostTarget]) -> None:
        self._costs, self._lookup = store.costs, lookup
        self._devices = store.costs.devices() | {lookup.device.fingerprint: lookup.device}
        self._model = cache(lambda place: CostModel(store.costs.samples(self._ours[place])))
        self._ours = [target for target in known if not self._differences(target)]
        others = [target for target in known if target not in self._ours and target.device_fingerprint in self._devices]
        self._others = sorted(others, key=lambda target: len(self._differences(target)))

    def answer(self, readings: dict[CostSource, Region | str]) -> tuple[NodeCost | None, str | None]:
        regions = {source: each for source, each in readings.items() if isinstance(each, Region)}
        if not regions:
            return None, str(next(iter(readings.values())))
        rows = self._costs.under(self._keys(regions, self._ours), self._lookup.graph_id)
        if correct := [row for row in rows if row.outcome is Outcome.OK]:
            return NodeCost(**dict(min(correct, key=lambda row: (row.source, row.cost_us))), exact=True), None
        if rows:
            return None, f"its outcome is {rows[0].outcome}: {rows[0].detail}"
        wanted = self._lookup.predict or self._lookup.nearest
        return self._predicted(regions) if wanted else None, self._why_missing(regions)

    def _predicted(self, regions: dict[CostSource, Region]) -> NodeCost | None:
        """At its best layout. None unless the backend has costs of the same family of kernels."""
        for place, target in enumerate(self._ours):
            if not (region := regions.get(target.source)):
                continue
            model, graph = self._model(place), region.graph
            features = [model.describe(graph, layouts) for layouts in region.offered]
            if model.support(features[0]):
                return NodeCost(
                    **target.model_dump(exclude={"source", "device_model"}),
                    key=self._keys(regions, [target])[0],
                    schedule="null",
                    outcome=Outcome.OK,
                    cost_us=min(model.predict(features)),
                    ops=region.ops,
                    signature=" -> ".join(
                        ", ".join(str(graph.types[n]) for n in s) for s in (graph.inputs, graph.outputs)
                    ),
                    family=family_of(features[0]),
                    shapes=shapes_of(graph),
                    flops=flops_of(graph),
                    source="modelled",
                    exact=False,
                    graph_id=None,
                    job_id=None,
                    created_at=datetime.now(UTC),
                    expires_at=None,
                )
        return None

    def _why_missing(self, regions: dict[CostSource, Region]) -> str:
        owners = {key: target for target in self._others for key in self._keys(regions, [target])}
        found = [target for target, cost in zip(owners.values(), self._costs.best(list(owners)), strict=True) if cost]
        elsewhere = list(dict.fromkeys(", ".join(self._differences(target)) for target in found))
        if not elsewhere:
            return f"it has no cost in backend {self._lookup.backend!r} at these shapes"
        return f"it has a cost only for {'; or for '.join(elsewhere[:_OTHERS_NAMED])}"

    def _keys(self, regions: dict[CostSource, Region], targets: Sequence[CostTarget]) -> list[str]:
        keys = []
        for each in (each for each in targets if each.source in regions):
            target = Target(
                device=self._devices[each.device_fingerprint], threads=each.threads, precision=each.precision
            )
            keys += regions[each.source].keys(each.backend, each.backend_version, target)
        return keys

    def _differences(self, target: CostTarget) -> list[str]:
        lookup = self._lookup
        device = f"another device, {target.device_model} ({target.device_fingerprint})"
        if target.device_model == lookup.device.model:
            device += f", which has {_facts_apart(self._devices[target.device_fingerprint], lookup.device)}"
        facts = [
            (target.device_fingerprint == lookup.device.fingerprint, device),
            (target.backend_version == lookup.backend_version, f"backend version {target.backend_version!r}"),
            (target.threads == lookup.threads, f"{target.threads} thread(s)"),
            (target.precision == lookup.precision, f"precision {target.precision}"),
        ]
        return [text for same, text in facts if not same]


def _facts_apart(stored: Device, asked: Device) -> str:
    """Two devices of one model look alike in a message, as after a new driver, or when `details` was left out."""
    return " and ".join(
        f"{name} {getattr(stored, name)!r}"
        for name in ("kind", "isa", "details")
        if getattr(stored, name) != getattr(asked, name)
    )
