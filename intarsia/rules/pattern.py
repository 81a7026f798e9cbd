"""The syntax of patterns. A pattern is a tree of terms, and each term matches a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from intarsia.rules.names import check_op, onnx_ops, unknown_name

MAX_TERMS = 200  # matching recurses once for each

_GRAMMAR = r"""
?either: term ("|" term)*
?term: "_"                          -> anything
     | "const"                      -> constant
     | NAME [":" term]              -> named
     | (OP | STAR) [MAYBE] "(" operands ")" -> call
     | "(" either ")"
operands: (either ("," either)* ("," MORE)? | MORE)?

NAME: /\$\w+/
OP: /[A-Za-z]\w*(\.\w+)*/
STAR: "*"
MAYBE: "?"
MORE: "..."
%ignore /\s+/
"""
_TOKEN_WORDS = {"NAME": "a $name", "OP": "an op", "$END": "the end"}


@dataclass(frozen=True)
class WildcardTerm:
    pass


@dataclass(frozen=True)
class ConstantTerm:
    pass


@dataclass(frozen=True)
class NamedTerm:
    name: str
    term: Term


@dataclass(frozen=True)
class OpTerm:
    op: str  # "*" for any
    operands: tuple[Term, ...]
    open_ended: bool
    optional: bool


@dataclass(frozen=True)
class AlternativeTerm:
    options: tuple[Term, ...]


Term = WildcardTerm | ConstantTerm | NamedTerm | OpTerm | AlternativeTerm


def terms_within(root: Term) -> Iterator[Term]:
    pending = [root]
    while pending:
        term = pending.pop()
        yield term
        match term:
            case NamedTerm(_, inner):
                pending.append(inner)
            case OpTerm(_, parts) | AlternativeTerm(parts):
                pending.extend(parts)


class _TokenError(ValueError):
    def __init__(self, token: Token, message: str) -> None:
        super().__init__(message)
        self.token = token


@v_args(inline=True)
class _TermBuilder(Transformer[Token, Term]):
    def anything(self) -> Term:
        return WildcardTerm()

    def constant(self) -> Term:
        return ConstantTerm()

    def named(self, name: Token, term: Term | None) -> Term:
        return NamedTerm(name[1:], term or WildcardTerm())

    def either(self, *options: Term) -> Term:
        return AlternativeTerm(options)

    def operands(self, *items: Term | Token) -> tuple[Term | Token, ...]:
        return items

    def call(self, op: Token, maybe: Token | None, items: tuple[Term | Token, ...]) -> Term:
        operands = tuple(item for item in items if not isinstance(item, Token))
        if op != "*":
            try:
                check_op(str(op))
            except ValueError as error:
                raise _TokenError(op, str(error)) from error
        if maybe and not operands:
            raise _TokenError(maybe, "an optional op needs a first operand, to match in its place")
        return OpTerm(str(op), operands, len(operands) < len(items), maybe is not None)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="either", parser="lalr", transformer=_TermBuilder())


@lru_cache(maxsize=1024)
def parse_pattern(text: str) -> Term:
    """Raises `ValueError` with the column of the fault."""
    try:
        root = _parser().parse(text)
    except _TokenError as error:
        raise _fault(text, error.token.start_pos or 0, str(error)) from error
    except UnexpectedCharacters as error:
        raise _fault(text, error.pos_in_stream or 0, f"unexpected {error.char!r}") from error
    except UnexpectedToken as error:
        raise _unexpected(text, error) from error
    assert isinstance(root, Term)
    if sum(1 for _ in terms_within(root)) > MAX_TERMS:
        raise ValueError(f"a pattern may have {MAX_TERMS} terms; split this one into a union of patterns")
    return root


def _unexpected(text: str, error: UnexpectedToken) -> ValueError:
    previous = error.token_history[-1] if error.token_history else None
    if previous is not None and previous.type == "OP" and previous not in onnx_ops() and "." not in previous:
        return _fault(text, previous.start_pos, unknown_name("term", str(previous), ["const", *onnx_ops()]))
    words = [_TOKEN_WORDS.get(name) or repr(_parser().get_terminal(name).pattern.value) for name in error.accepts]
    expected = " or ".join(sorted(words))
    if error.token.type == "$END":
        return _fault(text, len(text.rstrip()), f"the pattern ends early; expected {expected}")
    return _fault(text, error.token.start_pos, f"unexpected {str(error.token)!r}; expected {expected}")


def _fault(text: str, offset: int, message: str) -> ValueError:
    before = text[:offset].split("\n")
    line, column = text.split("\n")[len(before) - 1], len(before[-1]) + 1
    place = f"line {len(before)}, column {column}" if len(before) > 1 else f"column {column}"
    return ValueError(f"{place}: {message}\n    {line}\n    {'^':>{column}}")
