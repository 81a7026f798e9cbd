"""The partition rules. Each maps a graph to a list of candidates, and nests its name over theirs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from intarsia.graph.ir import Graph
from intarsia.rules.candidate import Candidate, Composite, nest, node_names
from intarsia.rules.combiners import CandidatePool, Combiner, combine
from intarsia.rules.dataflow import Dataflow
from intarsia.rules.documents import DocumentFieldError, StrictDocument
from intarsia.rules.growth import Growth
from intarsia.rules.kinds import FusionKind, host_nodes
from intarsia.rules.limits import EnumerationBudget
from intarsia.rules.matching import Matcher, PatternMiss
from intarsia.rules.names import check_op, onnx_ops, unknown_name
from intarsia.rules.pattern import NamedTerm, OpTerm, parse_pattern, terms_within
from intarsia.rules.siblings import sibling_sets
from intarsia.rules.where import Where
from intarsia.rules.widening import widened

Limit = Annotated[StrictInt, Field(ge=0, description="0 means no limit")]
Op = Annotated[str, AfterValidator(check_op)]


@dataclass(frozen=True)
class Unmatched:
    """A pattern that matched nothing."""

    path: str
    pattern: str
    nearest: PatternMiss | None

    def explain(self, graph: Graph) -> str:
        heading = f"The pattern at {self.path} matches nothing: {self.pattern}"
        if self.nearest is None:
            return f"{heading}\n  The graph has no nodes."
        if not self.nearest.nodes:
            ops = ", ".join(sorted({node.kind for node in graph.nodes}))
            return f"{heading}\n  No match got past its first op: {self.nearest.reason}.\n  The graph has {ops}."
        root, matched = graph.nodes[self.nearest.root].name, ", ".join(node_names(graph, self.nearest.nodes))
        return f"{heading}\n  Nearest miss, at {root!r}: it matched {matched}, but {self.nearest.reason}."


@dataclass(frozen=True)
class RuleScope:
    """The graph, and the place in the spec at which a rule is applied to it."""

    flow: Dataflow
    spec: str
    limit: int
    unmatched: list[Unmatched]
    path: str = "rule"

    def below(self, field: str) -> RuleScope:
        return replace(self, path=f"{self.path}.{field}")

    def allowance(self, rule: Rule, remedy: str) -> EnumerationBudget:
        name = f" {rule.name!r}" if rule.name else ""
        return EnumerationBudget(f"spec {self.spec!r}: the {rule.rule} rule{name} at {self.path}", self.limit, remedy)


class _Rule(StrictDocument):
    rule: str
    name: str = ""

    def _labelled(self, scope: RuleScope, sets: Iterable[int]) -> list[Candidate]:
        return [Candidate(nodes, nest(self.name, scope.flow.label(nodes))) for nodes in sets]

    def _nested(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return [candidate.nested_in(self.name) for candidate in candidates]


class Pattern(_Rule):
    """One candidate for each node whose first result matches. It is not checked for validity."""

    rule: Literal["pattern"] = "pattern"
    pattern: str
    where: tuple[Where, ...] = ()

    @field_validator("pattern")
    @classmethod
    def _check_syntax(cls, text: str) -> str:
        parse_pattern(text)
        return text

    @model_validator(mode="after")
    def _check_tested_names(self) -> Self:
        named = [term for term in terms_within(parse_pattern(self.pattern)) if isinstance(term, NamedTerm)]
        for position, test in enumerate(self.where):
            terms = [term.term for term in named if term.name == test.of]
            if not terms:
                raise DocumentFieldError(
                    unknown_name("name", test.of, [term.name for term in named]), "where", position, "of"
                )
            calls = [term for term in terms if isinstance(term, OpTerm) and not term.optional and term.op in onnx_ops()]
            attributes = {name for call in calls for name in onnx_ops()[call.op]}
            if test.attr is not None and len(calls) == len(terms) and test.attr not in attributes:
                raise DocumentFieldError(unknown_name("attribute", test.attr, attributes), "where", position, "attr")
        return self

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        allowance = scope.allowance(self, "give the pattern fewer optional ops and alternatives")
        matcher = Matcher(scope.flow.graph, parse_pattern(self.pattern), self.where, allowance)
        found = [
            Candidate(match.nodes, self.name or scope.flow.label(match.nodes), tuple(sorted(match.weights)))
            for match in matcher.matches()
        ]
        if not found:
            scope.unmatched.append(Unmatched(scope.path, self.pattern, matcher.nearest_miss))
        return found


class ByKind(_Rule):
    """One candidate for each node of kind `out_fusable` or lower."""

    rule: Literal["by_kind"] = "by_kind"

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        fusable = (index for index, kind in enumerate(scope.flow.kinds) if kind <= FusionKind.OUT_FUSABLE)
        return self._labelled(scope, (1 << index for index in fusable))


class Host(_Rule):
    """One candidate for each shape node, If, Loop, Scan, and op on sequences or optionals."""

    rule: Literal["host"] = "host"

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        return self._labelled(scope, (1 << index for index in host_nodes(scope.flow.graph)))


class Grow(_Rule):
    """Single-exit candidates with static shapes and at most one anchor, grown backwards from each node."""

    rule: Literal["grow"] = "grow"
    through: tuple[Op, ...] = ()
    anchors: tuple[Op, ...] = ()
    feeders: tuple[Op, ...] = ()
    max_nodes: Annotated[StrictInt, Field(ge=1)] = 24

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        allowance = scope.allowance(self, "lower its max_nodes")
        sets = []
        for nodes in Growth(scope.flow, self.through, self.anchors, self.feeders, self.max_nodes).sets():
            sets.append(nodes)
            allowance.hold(len(sets))
        return self._labelled(scope, sets)


class Union(_Rule):
    """The candidates of each sub-rule in turn, repeats included."""

    rule: Literal["union"] = "union"
    subs: tuple[Rule, ...]

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        allowance = scope.allowance(self, "give it fewer or narrower sub-rules")
        found: list[Candidate] = []
        for position, sub in enumerate(self.subs):
            found += sub.candidates(scope.below(f"subs[{position}]"))
            allowance.hold(len(found))
        return self._nested(found)


class Siblings(_Rule):
    """Joins the sub-rule's candidates that read one and the same tensor, and each give one result of equal size."""

    rule: Literal["siblings"] = "siblings"
    sub: Rule

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        sets = (candidate.nodes for candidate in self.sub.candidates(scope.below("sub")))
        return self._labelled(scope, sibling_sets(scope.flow.graph, sets))


class Widen(_Rule):
    """Adds to each candidate the chains of `through` ops with one operand that lead into it and out of it."""

    rule: Literal["widen"] = "widen"
    sub: Rule
    through: tuple[Op, ...]

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        inner = self.sub.candidates(scope.below("sub"))
        return self._nested(replace(each, nodes=widened(scope.flow, each.nodes, self.through)) for each in inner)


class AsComposite(_Rule):
    """Makes each candidate one composite group, which tells the backend what kernel the nodes stand for."""

    rule: Literal["composite"] = "composite"
    name: Annotated[str, Field(min_length=1)]
    sub: Rule

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        inner = self.sub.candidates(scope.below("sub"))
        return self._nested(replace(each, composite=(Composite(self.name, each.nodes),)) for each in inner)


class Primitive(_Rule):
    """Marks each candidate as one compilation unit."""

    rule: Literal["primitive"] = "primitive"
    sub: Rule

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        return self._nested(replace(each, primitive=True) for each in self.sub.candidates(scope.below("sub")))


class OnlyValid(_Rule):
    """Keeps the candidates that are convex and within the limits."""

    rule: Literal["only_valid"] = "only_valid"
    sub: Rule
    max_exits: Limit = 0
    allow_taps: StrictBool = False
    max_depth: Limit = 0

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        return self._nested(
            candidate
            for candidate in self.sub.candidates(scope.below("sub"))
            if scope.flow.subgraph(candidate.nodes).is_valid(self.max_exits, self.allow_taps, self.max_depth)
        )


class Combine(_Rule):
    """The sub-rule's candidates, then all that the combiners build from them, without repeats."""

    rule: Literal["combine"] = "combine"
    sub: Rule
    combiners: tuple[Combiner, ...]
    max_depth: Limit = 0
    exhaustive: StrictBool = False

    def candidates(self, scope: RuleScope) -> list[Candidate]:
        allowance = scope.allowance(self, "set a lower max_depth, use fewer combiners, or use a grow rule")
        pool = CandidatePool(scope.flow, self.max_depth, allowance)
        pool.add(self.sub.candidates(scope.below("sub")))
        return self._nested(combine(pool, self.combiners, self.exhaustive))


Rule = Annotated[
    Pattern | ByKind | Host | Grow | Union | Siblings | Widen | AsComposite | Primitive | OnlyValid | Combine,
    Field(discriminator="rule"),
]
