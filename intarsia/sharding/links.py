"""What collectives cost: measured where this host has the mesh's devices, and else by a model of each axis's link."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import BadInputError
from intarsia.graph.ir import ValueType
from intarsia.graph.structure import digest
from intarsia.jobs import CostSource, Link, LinkReport, Measurement, Outcome
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Split
from intarsia.measure.keys import cost_key
from intarsia.measure.timing import Timing
from intarsia.runtime.sharded.loading import slowest
from intarsia.runtime.sharded.moves import SILENT, Exchange
from intarsia.runtime.sharded.ranks import LIBRARIES, Ranks, library_version, missing_resources
from intarsia.tuning.records import Costs, schedule_text

_REPEATS = 9
_PAIR = Mesh.of((2,))
_FITTING = [
    Exchange(0, before, REPLICATED, ValueType(np.dtype(np.float32), (size,)))
    for before in (PARTIAL, Split(0))
    for size in (1 << 6, 1 << 12, 1 << 16, 1 << 20)
]
# For a host with one device, where nothing can be measured: shared memory, and PCIe 4.0 x16.
_ASSUMED = {
    "cpu": LinkReport(latency_us=5, gigabytes_per_second=5, origin="assumed"),
    "cuda": LinkReport(latency_us=10, gigabytes_per_second=25, origin="assumed"),
}


def ring_terms(exchange: Exchange, mesh: Mesh) -> tuple[float, float]:
    """The messages that each device sends one after another, and their bytes."""
    if exchange.kind in SILENT:
        return 0, 0
    count, passes = mesh.shape[exchange.mesh_axis], 2 if exchange.kind == "all_reduce" else 1
    block = exchange.group_bytes(mesh) / (count * count if exchange.kind == "all_to_all" else count)
    return passes * (count - 1), passes * (count - 1) * block


def modelled_us(exchange: Exchange, mesh: Mesh, link: Link) -> float:
    messages, nbytes = ring_terms(exchange, mesh)
    return messages * link.latency_us + nbytes / (link.gigabytes_per_second * 1e3)


def fitted(times: Mapping[Exchange, float], mesh: Mesh) -> LinkReport:
    """By least relative error, so that small messages count as much as large ones."""
    rows = np.array([np.divide(ring_terms(exchange, mesh), taken) for exchange, taken in times.items()])
    latency, per_byte = np.linalg.lstsq(rows, np.ones(len(rows)))[0]
    return LinkReport(latency_us=max(latency, 0), gigabytes_per_second=1e-3 / max(per_byte, 1e-9), origin="fitted")


def _check_axes(mesh: Mesh, given: Mapping[str, Link]) -> None:
    for name in given.keys() - set(mesh.names):
        raise BadInputError(f"--link names the axis {name!r}, but the mesh {mesh} has only {', '.join(mesh.names)}")


def unmeasured_collectives(target: Target, mesh: Mesh, given: Mapping[str, Link]) -> CollectiveCosts:
    """For a mesh whose devices are not here."""
    _check_axes(mesh, given)
    links = {name: LinkReport(**dict(link), origin="given") for name, link in given.items()}
    for name in (name for name, count in zip(mesh.names, mesh.shape, strict=True) if count > 1 and name not in given):
        if target.device.kind not in _ASSUMED:
            raise BadInputError(f"nothing is known of what joins these devices; give it, as in --link {name}=5,300")
        links[name] = _ASSUMED[target.device.kind]
    return CollectiveCosts(mesh, links, {})


class CollectiveBench:
    """A link that the user gives is believed, even where it could be measured."""

    def __init__(self, target: Target, mesh: Mesh, given: Mapping[str, Link], exchanges: Sequence[Exchange]) -> None:
        _check_axes(mesh, given)
        self._target, self._mesh, self._given = target, mesh, given
        open_axes = [axis for axis, name in enumerate(mesh.names) if name not in given and mesh.shape[axis] > 1]
        self._direct = bool(open_axes) and not missing_resources(target, mesh.size)
        self._bench = mesh if self._direct else _PAIR
        if self._direct:
            timed = [exchange for exchange in exchanges if exchange.mesh_axis in open_axes]
        else:
            timed = _FITTING if open_axes and not missing_resources(target, _PAIR.size) else []
        self._library, self._version = LIBRARIES[target.device.kind], library_version(target) if timed else ""
        self.keys = {exchange: self._key(exchange) for exchange in timed}

    def _key(self, exchange: Exchange) -> str:
        move = [self._bench.shape, exchange.mesh_axis, str(exchange.before), str(exchange.after), str(exchange.operand)]
        return cost_key(digest(["collective", *move]), (), self._library, self._version, self._target)

    def measure(self, keys: Sequence[str]) -> list[Measurement]:
        ranks, wanted = Ranks(self._target, self._bench), set(keys)
        try:
            return [self._measured(ranks, exchange, key) for exchange, key in self.keys.items() if key in wanted]
        finally:
            ranks.close()

    def _measured(self, ranks: Ranks, exchange: Exchange, key: str) -> Measurement:
        timing, target = Timing.of(slowest(ranks.call("time_exchange", lambda _: (exchange, _REPEATS)))), self._target
        return Measurement(
            key=key,
            schedule=schedule_text({}),
            outcome=Outcome.OK,
            cost_us=timing.median_us,
            spread_us=timing.spread_us,
            samples=timing.samples,
            backend=self._library,
            backend_version=self._version,
            ops=exchange.kind,
            signature=f"{exchange.operand} {exchange.before} -> {exchange.after} along "
            f"{self._bench.names[exchange.mesh_axis]} of {self._bench}",
            shapes=[list(exchange.operand.dims)],
            traffic_bytes=round(ring_terms(exchange, self._bench)[1]),
            device_fingerprint=target.device.fingerprint,
            threads=target.threads,
            precision=target.precision,
        )

    def prices(self, costs: Costs) -> CollectiveCosts:
        known = {exchange: costs[key].cost_us for exchange, key in self.keys.items() if key in costs}
        complete = bool(known) and len(known) == len(self.keys)  # a budget may have cut the measuring short
        default = fitted(known, _PAIR) if complete and not self._direct else _ASSUMED[self._target.device.kind]
        links = {
            name: LinkReport(**dict(self._given[name]), origin="given") if name in self._given else default
            for name, count in zip(self._mesh.names, self._mesh.shape, strict=True)
            if count > 1 and (name in self._given or not (self._direct and complete))
        }
        return CollectiveCosts(self._mesh, links, known)


class CollectiveCosts:
    def __init__(self, mesh: Mesh, links: dict[str, LinkReport], measured: Mapping[Exchange, float]) -> None:
        self._mesh, self.links, self._measured = mesh, links, measured

    def source(self, exchange: Exchange) -> CostSource:
        return "modelled" if self._mesh.names[exchange.mesh_axis] in self.links else "measured"

    def __call__(self, exchange: Exchange) -> float:
        link = self.links.get(self._mesh.names[exchange.mesh_axis])
        return modelled_us(exchange, self._mesh, link) if link else self._measured[exchange]
