"""Every candidate that the competing backends propose for a graph, at each layout that they take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from intarsia.backends.protocol import Runtime, WeightPacker, plans_each_size, takes_ranges
from intarsia.backends.registry import FALLBACK, GENERATORS, get_backend
from intarsia.devices.device import Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import Symbol
from intarsia.graph.structure import digest, region_digest, structure_digest
from intarsia.layout.images import ImageTensors
from intarsia.layout.order import Layouts, Order
from intarsia.measure.keys import cost_key
from intarsia.measure.work import multiplies_of
from intarsia.rules import Candidate, Spec, bits_of, enumerate_candidates, members, parse_spec
from intarsia.search import Choice, coalesce
from intarsia.tuning.boundary import Boundary
from intarsia.tuning.constraints import BackendConstraints
from intarsia.tuning.packing import Packings, required_packing
from intarsia.tuning.records import Implementation
from intarsia.tuning.regression import roofline_us

_EPILOGUE_BONUS_US = 0.05


def is_runtime(backend: str) -> bool:
    return isinstance(get_backend(backend), Runtime)


def spec_refusal(specs: Sequence[Spec], graph: Graph, backend: str, bits: int) -> str | None:
    """Why a backend's specs would not let it run these nodes as one span, if it has specs and all refuse."""
    reasons = [s.validation.refusal(graph, bits) if s.validation else None for s in specs if s.backend_name == backend]
    return f"its spec refuses it: {reasons[0]}" if reasons and all(reasons) else None


def copy_estimate(nbytes: int) -> float:
    return roofline_us({"input_bytes": nbytes})


class Catalog:
    """`versions` has every usable backend. The fallback's single nodes are always listed, competitor or not.

    A backend that has `specs` proposes their candidates in place of its own rule's. The sizes in `stepping` are new in
    every run of a session.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target,
        versions: Mapping[str, str],
        competitors: Sequence[str],
        specs: Sequence[Spec] = (),
        constraints: BackendConstraints | None = None,
        boundary: Boundary | None = None,
        packings: Packings | None = None,
        stepping: Sequence[Symbol] = (),
    ) -> None:
        self._stepping = frozenset(stepping)
        self._graph, self._target, self._versions = graph, target, versions
        self._specs, self._constraints, self._boundary = specs, constraints, boundary
        self._structure = structure_digest(graph)
        self._packings = packings or {}
        self._images = ImageTensors(graph)
        self._regions: dict[int, tuple[Graph, str]] = {}
        self._answers: dict[object, list[int] | str] = {}
        self._listed: dict[tuple[str, int], list[Implementation]] = {}
        self.choices: dict[Implementation, Choice] = {}  # as the search sees each, at its estimated cost
        self.refusals: dict[str, tuple[Implementation, str]] = {}  # a backend's own, by key; they hold for any job
        self.rejected: list[tuple[Implementation, str]] = []  # by a backend, a spec or a constraint
        self.competitors = competitors
        self._unsized = bits_of(_unsized(graph))
        for spec in specs:
            for candidate in enumerate_candidates(graph, spec):
                self.add(spec.backend_name, candidate.nodes, candidate.rule_name, candidate.refused)
        found: dict[str, list[Candidate]] = {}
        for backend in (name for name in competitors if all(spec.backend_name != name for spec in specs)):
            rule = get_backend(backend).rule()
            if repr(rule) not in found:
                found[repr(rule)] = enumerate_candidates(graph, parse_spec({"name": "_", "rule": rule}))
            for candidate in found[repr(rule)]:
                self.add(backend, candidate.nodes, backend + candidate.rule_name.removeprefix("_"))
        for index, node in enumerate(graph.nodes):
            self.add(FALLBACK, 1 << index, f"{FALLBACK}.{node.op}")
        unsized = coalesce(graph, [(1 << index, FALLBACK) for index in members(self._unsized)], self.may_merge)
        for bits in (*_inseparable(graph), *(bits for bits, _ in unsized if bits.bit_count() > 1)):
            self.add(FALLBACK, bits, f"{FALLBACK}.merged")

    def __iter__(self) -> Iterator[Implementation]:
        return iter(self.choices)

    def at(self, backend: str, bits: int) -> list[Implementation]:
        return self._listed.get((backend, bits), [])

    def add(self, backend: str, bits: int, rule_name: str, refusal: str | None = None) -> list[Implementation]:
        if refusal:  # another spec of the backend may still take these nodes
            return self._implementations(backend, bits, rule_name, refusal)
        if (backend, bits) not in self._listed:
            objection = self._constraints.objection(backend, bits) if self._constraints else None
            self._listed[backend, bits] = self._implementations(backend, bits, rule_name, objection)
        return self._listed[backend, bits]

    def may_merge(self, bits: int, backend: object) -> bool:
        region = self._graph.extract(members(bits)) if self._graph.computed_symbols else None
        if region and not set(region.computed_symbols).isdisjoint(region.symbols):
            return False
        return not spec_refusal(self._specs, self._graph, str(backend), bits)

    def _fuses_freely(self, backend: str, region: Graph, nodes: Sequence[int]) -> bool:
        """The C generator fuses any fixed-size nodes that it takes alone. Asking it would take seconds."""
        return backend == GENERATORS["cpu"] and not region.symbols and all(self.at(backend, 1 << n) for n in nodes)

    def _implementations(self, backend: str, bits: int, rule_name: str, refusal: str | None) -> list[Implementation]:
        nodes = tuple(members(bits))
        if bits not in self._regions:
            region = self._graph.extract(nodes)
            self._regions[bits] = region, region_digest(region, self._structure, nodes)
        region, structure = self._regions[bits]
        if not all(region.types[name].exchangeable for name in region.inputs + region.outputs):
            refusal = "a tensor of 4-bit integers or 8-bit floats cannot cross a partition's boundary"
        if any(node.random for node in region.nodes) and (backend != FALLBACK or len(nodes) > 1):
            refusal = "a random op stays alone, in the fallback"
        if backend not in GENERATORS.values() and any(node.assumption for node in region.nodes):
            generated = GENERATORS[self._target.device.kind] in self.competitors
            refusal = "only a generated kernel can hand the run to the fallback" if generated else refusal
        if bits & self._unsized and backend == GENERATORS["cpu"] and all(map(region.is_static, region.nodes)):
            refusal = "it is arithmetic on a shape that is not known until the model runs"
        if not set(region.computed_symbols).isdisjoint(region.symbols):
            refusal = "it uses a length that it computes"
        if region.symbols and not takes_ranges(get_backend(backend)):
            refusal = "it takes no sizes at run time"
        if plans_each_size(get_backend(backend)) and not self._stepping.isdisjoint(region.symbols):
            refusal = "it would be planned again at every step, as the state grows"
        try:
            packs = bool(self._packings) and isinstance(get_backend(backend), WeightPacker)
            packing = required_packing(self._packings, region, packs)
            structure = structure if packing is None else digest([structure, packing])
        except UnsupportedError as error:
            # The fallback's single nodes stay, so that there is always a cover.
            refusal = refusal if backend == FALLBACK and len(nodes) == 1 else str(error)

        def propose(orders: tuple[Order | None, ...]) -> Implementation:
            key = cost_key(structure, orders, backend, self._versions[backend], self._target)
            return Implementation("partition", backend, rule_name, nodes, orders, key)

        usual = self._images.offers(region)
        offered = self._boundary.widen(region, usual) if self._boundary else usual
        orders = tuple(tuple(layouts.get(name) for name in region.inputs + region.outputs) for layouts in offered)
        if refusal:
            self.rejected.append((propose(orders[0]), refusal))
            return []
        question = (backend, structure, orders)
        if question not in self._answers and self._fuses_freely(backend, region, nodes):
            self._answers[question] = list(range(len(offered)))
        if question not in self._answers:
            try:
                taken = get_backend(backend).layouts(region, offered, self._target)
                self._answers[question] = [offered.index(layouts) for layouts in taken]
            except UnsupportedError as error:
                self._answers[question] = str(error)
        answer = self._answers[question]
        if isinstance(answer, str):
            refused = propose(orders[0])
            self.refusals.setdefault(refused.key, (refused, answer))
            self.rejected.append((refused, answer))
            return []
        images = max(usual, key=len)
        found = {propose(orders[i]): Choice(bits, estimate_us(region, offered[i], images), offered[i]) for i in answer}
        self.choices |= found
        return list(found)


def _inseparable(graph: Graph) -> list[int]:
    """The sets of nodes that are tied together by tensors that cannot leave a runtime."""
    groups: list[int] = []
    for name, index in graph.producer.items():
        if not graph.types[name].exchangeable:
            bits = bits_of([index, *graph.consumers.get(name, ())])
            joined = bits | sum(group for group in groups if group & bits)
            groups = [*(group for group in groups if not group & bits), joined]
    return groups


def _unsized(graph: Graph) -> list[int]:
    """The nodes of unknown shapes, and the arithmetic on those. Measuring each alone would take minutes."""
    found, shapes = [], set[str]()
    for index, node in enumerate(graph.nodes):
        computed = {name for name in node.reads if name not in graph.constants}
        if node.kind in ("Shape", "Size") or (computed and computed <= shapes):
            shapes.update(node.writes)
        if not (node.random or node.bodies) and (not graph.is_static(node) or shapes.issuperset(node.writes)):
            found.append(index)
    return found


def estimate_us(region: Graph, layouts: Layouts, images: Layouts) -> float:
    """By the cost model before it has learnt anything, so that every job on a model starts from the same covers."""
    sizes = {name: region.types[name].nbytes for name in region.inputs + region.outputs if region.types[name].static}
    traffic = sum(sizes.values())
    if any(node.kind in ("Conv", "ConvTranspose") for node in region.nodes):
        # Convolutions usually favour channels last, by more than a conversion costs unless the channels are few.
        planar = [name for name in images if name not in layouts]
        traffic += sum(sizes[name] * (4 if region.types[name].dims[1] > 4 else 1) for name in planar)
    multiplies = [multiplies_of(region, node) for node in region.nodes]
    # Between covers that move as many bytes, prefer light ops done on a product's tiles, which hides their cost.
    epilogue = next((len(multiplies) - position for position, count in enumerate(multiplies) if count), 0)
    return roofline_us({"input_bytes": traffic, "flops": 2 * sum(multiplies)}) - _EPILOGUE_BONUS_US * epilogue
