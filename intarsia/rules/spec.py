"""A spec names one backend and holds the rule that finds its candidates. It is data, and never carries code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool, model_validator

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.rules.bits import members
from intarsia.rules.candidate import Candidate
from intarsia.rules.dataflow import Dataflow
from intarsia.rules.documents import DocumentFieldError, StrictDocument, check_size, parse_document, read_document
from intarsia.rules.language import Limit, Rule, RuleScope, Unmatched
from intarsia.rules.limits import default_limit
from intarsia.rules.names import check_dtype, dtype_name

MAX_SPEC_VALUES = 100_000


class Validation(StrictDocument):
    """A candidate that fails stays in the list, refused."""

    max_nodes: Limit = 0
    max_inputs: Limit = 0
    dtypes: tuple[Annotated[str, AfterValidator(check_dtype)], ...] | None = None

    def refusal(self, graph: Graph, nodes: int) -> str | None:
        indices = members(nodes)
        if 0 < self.max_nodes < len(indices):
            return f"it has {len(indices)} nodes, and max_nodes is {self.max_nodes}"
        inputs, _ = graph.boundary(indices)
        if 0 < self.max_inputs < len(inputs):
            return f"it has {len(inputs)} inputs, and max_inputs is {self.max_inputs}"
        if self.dtypes is not None:
            for name in (*inputs, *(name for index in indices for name in graph.nodes[index].writes)):
                dtype = dtype_name(graph.types[name].dtype)
                if dtype not in self.dtypes:
                    return f"{name!r} is {dtype or 'of no known dtype'}, and dtypes allows {', '.join(self.dtypes)}"
        return None


class Spec(StrictDocument):
    """Describes the sets of nodes that one backend could run as a unit."""

    name: Annotated[str, Field(min_length=1)]
    rule: Rule
    external: StrictBool = False
    validation: Validation | None = Field(default=None, alias="validate")
    backend: str | None = Field(default=None, description="The backend that runs the candidates; by default, the name")
    device: str | None = Field(default=None, description="`cpu` or `cuda`; with reported costs, any kind")
    costs: Literal["measured", "reported"] | None = Field(
        default=None, description="`reported` if the client times the candidates itself, and no installed backend does"
    )

    @model_validator(mode="after")
    def _check_device(self) -> Spec:
        if self.device not in (None, "cpu", "cuda") and self.costs != "reported":
            raise DocumentFieldError(
                f"{self.device!r} is not 'cpu' or 'cuda'; other kinds need `costs: reported`", "device"
            )
        return self

    @property
    def backend_name(self) -> str:
        return self.backend or self.name

    def to_data(self) -> dict[str, Any]:
        """The JSON form, which `parse_spec` reads back."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


@dataclass(frozen=True)
class Enumeration:
    candidates: list[Candidate]
    unmatched: list[Unmatched]


def parse_spec(data: Mapping[str, Any]) -> Spec:
    check_size(data, "spec", MAX_SPEC_VALUES)
    return parse_document(Spec, data, "spec")


def read_spec(path: Path) -> Spec:
    data = read_document(path)
    try:
        return parse_spec(data)
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error


def spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec."""
    schema = Spec.model_json_schema()
    # A tag has a default for the sake of Python callers, but a document must give it.
    for definition in schema["$defs"].values():
        for name, field in definition["properties"].items():
            if "const" in field:
                definition["required"] = [name, *definition.get("required", [])]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def apply_spec(graph: Graph, spec: Spec, limit: int | None = None) -> Enumeration:
    """The candidates, and the patterns that matched nothing. `limit` bounds the candidates of any one rule."""
    scope = RuleScope(Dataflow(graph), spec.name, default_limit(graph) if limit is None else limit, [])
    candidates = []
    for found in spec.rule.candidates(scope):
        candidate = found.nested_in(spec.name)
        if spec.external and candidate.primitive:
            candidate = replace(candidate, compiler=spec.name)
        if spec.validation and (reason := spec.validation.refusal(graph, candidate.nodes)):
            candidate = replace(candidate, refused=reason)
        candidates.append(candidate)
    return Enumeration(candidates, scope.unmatched)


def enumerate_candidates(graph: Graph, spec: Spec, limit: int | None = None) -> list[Candidate]:
    return apply_spec(graph, spec, limit).candidates
