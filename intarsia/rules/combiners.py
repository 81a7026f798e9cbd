"""Builds larger candidates from smaller ones, in rounds.

The *leads* of a round are the candidates that the previous round added, or all of them when the rule is exhaustive.
Each combiner pairs each lead with *partners* from the list as it stood when the round began.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from intarsia.rules.candidate import Candidate, Composite
from intarsia.rules.dataflow import Dataflow, Subgraph
from intarsia.rules.documents import StrictDocument
from intarsia.rules.kinds import FusionKind
from intarsia.rules.limits import EnumerationBudget

KindName = Literal["elemwise", "broadcast", "injective", "reduce", "out_fusable", "tuple", "opaque"]
_Identity = tuple[int, int, tuple[str, ...], tuple[Composite, ...]]


class CandidatePool:
    """The growing list, indexed so that a lead meets only the partners next to it. Positions index the list."""

    def __init__(self, flow: Dataflow, max_depth: int, allowance: EnumerationBudget) -> None:
        self.flow = flow
        self.max_depth = max_depth
        self.allowance = allowance
        self.candidates: list[Candidate] = []
        self.subgraphs: list[Subgraph] = []  # of the candidates listed before this round
        self.newest = 0  # the first position that the previous round added
        self.reading: dict[int, list[int]] = defaultdict(list)  # positions that read each node from outside it
        self.holding: dict[int, list[int]] = defaultdict(list)  # injective positions that hold a Concat's producer
        self._concat_producers = {
            producer
            for node, producers in zip(flow.graph.nodes, flow.producers, strict=True)
            if node.kind == "Concat"
            for producer in producers
        }
        self._seen: set[_Identity] = set()

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            identity = (candidate.nodes.bit_length(), candidate.nodes, candidate.constants, candidate.composite)
            if identity not in self._seen:
                self._seen.add(identity)
                self.candidates.append(candidate)
                self.allowance.hold(len(self.candidates))

    def has_plain(self, nodes: int) -> bool:
        """Whether these nodes are listed with no weights and no groups."""
        return (nodes.bit_length(), nodes, (), ()) in self._seen

    def start_round(self) -> bool:
        """Makes the last round's results available as partners. False if there were none."""
        self.newest = len(self.subgraphs)
        for position in range(self.newest, len(self.candidates)):
            subgraph = self.flow.subgraph(self.candidates[position].nodes)
            self.subgraphs.append(subgraph)
            for source in subgraph.sources:
                self.reading[source].append(position)
            if subgraph.kind <= FusionKind.INJECTIVE:
                for index in self._concat_producers.intersection(subgraph.indices):
                    self.holding[index].append(position)
        return self.newest < len(self.subgraphs)


class AllSimple(StrictDocument):
    """Merges a lead with each candidate that it touches, if some pair bounds their two kinds."""

    combiner: Literal["all_simple"] = "all_simple"
    pairs: tuple[tuple[KindName, KindName], ...]

    @cached_property
    def _highest_partner(self) -> list[int]:
        """For each kind of lead."""
        pairs = [(FusionKind[up.upper()], FusionKind[down.upper()]) for up, down in self.pairs]
        return [max((down for up, down in pairs if kind <= up), default=-1) for kind in FusionKind]

    def results(self, pool: CandidatePool, position: int) -> Iterator[Candidate]:
        lead, upstream = pool.candidates[position], pool.subgraphs[position]
        highest = self._highest_partner[upstream.kind]
        deepest = pool.max_depth - upstream.depth if pool.max_depth else len(pool.flow.graph.nodes)
        if highest < 0 or deepest < 1:
            return
        # An old lead has met the old partners already.
        earliest = pool.newest if position < pool.newest else 0
        partners: set[int] = set()
        for index in upstream.exits:
            readers = pool.reading[index]
            partners.update(readers[bisect_left(readers, earliest) :])
        pool.allowance.spend(len(partners))
        plain = not (lead.constants or lead.composite)
        for other in sorted(partners):
            downstream = pool.subgraphs[other]
            if downstream.depth > deepest or downstream.kind > highest:
                continue
            partner = pool.candidates[other]
            # Most merges are repeats, and looking one up is cheaper than building it.
            if plain and not (partner.constants or partner.composite) and pool.has_plain(lead.nodes | partner.nodes):
                continue
            if upstream.touches(downstream):
                yield lead.merged(partner)


class TupleArg(StrictDocument):
    """Merges a lead that holds a Concat with one injective candidate for each of the Concat's producers."""

    combiner: Literal["tuple_arg"] = "tuple_arg"

    def results(self, pool: CandidatePool, position: int) -> Iterator[Candidate]:
        lead, subgraph, graph = pool.candidates[position], pool.subgraphs[position], pool.flow.graph
        if subgraph.kind > FusionKind.INJECTIVE:
            return
        for index in subgraph.indices:
            node = graph.nodes[index]
            if node.kind == "Concat" and all(graph.producer.get(name) in subgraph.sources for name in node.reads):
                merges = [lead]
                for producer in pool.flow.producers[index]:
                    merges = _extend(pool, merges, [pool.candidates[other] for other in pool.holding[producer]])
                yield from merges


def _extend(pool: CandidatePool, merges: list[Candidate], partners: list[Candidate]) -> list[Candidate]:
    pool.allowance.spend(len(merges) * len(partners))
    extended: list[Candidate] = []
    for merge in merges:
        extended.extend(merge.merged(partner) for partner in partners if not merge.nodes & partner.nodes)
        pool.allowance.hold(len(extended))
    return extended


class TupleProj(StrictDocument):
    """Adds nothing, since an ONNX node includes its projections. It lets recipes from TVM be used as they are."""

    combiner: Literal["tuple_proj"] = "tuple_proj"

    def results(self, pool: CandidatePool, position: int) -> Iterator[Candidate]:
        return iter(())


class BindConstants(StrictDocument):
    """Binds all the weights that a lead reads."""

    combiner: Literal["constant"] = "constant"

    def results(self, pool: CandidatePool, position: int) -> Iterator[Candidate]:
        graph = pool.flow.graph
        weights = {name for index in pool.subgraphs[position].indices for name in graph.weights(graph.nodes[index])}
        if weights:
            yield replace(pool.candidates[position], constants=tuple(sorted(weights)))


Combiner = Annotated[AllSimple | TupleArg | TupleProj | BindConstants, Field(discriminator="combiner")]


def combine(pool: CandidatePool, combiners: Sequence[Combiner], exhaustive: bool) -> list[Candidate]:
    while pool.start_round():
        leads = range(0 if exhaustive else pool.newest, len(pool.subgraphs))
        for combiner in combiners:
            pool.allowance.spend(len(leads))
            for position in leads:
                pool.add(combiner.results(pool, position))
    return pool.candidates
