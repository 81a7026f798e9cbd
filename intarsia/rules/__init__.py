"""The partition rule language: specs as data, and the candidates that they find in a graph."""

from intarsia.rules.bits import bits_of, members
from intarsia.rules.candidate import Candidate, describe_candidates, node_names
from intarsia.rules.combiners import AllSimple, BindConstants, TupleArg, TupleProj
from intarsia.rules.language import (
    AsComposite,
    ByKind,
    Combine,
    Grow,
    Host,
    OnlyValid,
    Pattern,
    Primitive,
    Rule,
    Siblings,
    Union,
    Widen,
)
from intarsia.rules.limits import EnumerationLimitError
from intarsia.rules.spec import Spec, Validation, apply_spec, enumerate_candidates, parse_spec, read_spec, spec_schema
from intarsia.rules.where import Where

__all__ = [
    "AllSimple",
    "AsComposite",
    "BindConstants",
    "ByKind",
    "Candidate",
    "Combine",
    "EnumerationLimitError",
    "Grow",
    "Host",
    "OnlyValid",
    "Pattern",
    "Primitive",
    "Rule",
    "Siblings",
    "Spec",
    "TupleArg",
    "TupleProj",
    "Union",
    "Validation",
    "Where",
    "Widen",
    "apply_spec",
    "bits_of",
    "describe_candidates",
    "enumerate_candidates",
    "members",
    "node_names",
    "parse_spec",
    "read_spec",
    "spec_schema",
]
