"""What the parsers of all notations share: one way to read a grammar, and errors that give their column."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from intarsia.errors import BadInputError

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

MAX_TEXT = 1 << 20
_MAX_DIGITS = 18
_EXCERPT = 30
_TERMINAL_WORDS = {"INT": "a number", "NAME": "a name", "STRING": "a quoted name", "$END": "the end"}


class NotationError(BadInputError):
    """Text that its notation does not allow. Columns count characters from 1."""

    def __init__(self, message: str, column: int | None = None) -> None:
        super().__init__(message)
        self.column = column


class InexpressibleError(BadInputError):
    """A valid layout has a feature that another notation lacks."""

    def __init__(self, notation: str, feature: str, remedy: str = "convert to sdy instead") -> None:
        super().__init__(notation, feature, remedy)

    def __str__(self) -> str:
        return "{} cannot express {}; {}".format(*self.args)


@dataclass(frozen=True)
class Grammar:
    title: str  # what the text is, as in "the {title}"
    example: str
    rules: str

    @cached_property
    def _parser(self) -> Lark:
        from lark import Lark  # slow to import, and a plan runs without it

        return Lark(self.rules + "\nINT: /[0-9]+/", parser="lalr", maybe_placeholders=True)

    def check_length(self, text: str) -> None:
        if len(text) > MAX_TEXT:
            raise NotationError(f"the {self.title} is longer than {MAX_TEXT} characters; shorten it")

    def parse(self, text: str) -> ParsedText:
        from lark import UnexpectedCharacters, UnexpectedToken

        self.check_length(text)
        try:
            return ParsedText(self, text, self._parser.parse(text))
        except UnexpectedCharacters as error:
            position, expected = error.pos_in_stream or 0, error.allowed
        except UnexpectedToken as error:
            position = len(text) if error.token.type == "$END" else error.token.start_pos or 0
            expected = error.accepts or error.expected
        found = repr(text[position]) if position < len(text) else "the end"
        raise self.error(text, position, f"expected {self._spell(expected)}, but found {found}")

    def error(self, text: str, position: int, problem: str) -> NotationError:
        start, stop = max(0, position - _EXCERPT), position + _EXCERPT
        excerpt = ("..." if start else "") + text[start:stop] + ("..." if stop < len(text) else "")
        return NotationError(
            f"bad {self.title} {excerpt!r} at column {position + 1}: {problem}; write it like {self.example}",
            position + 1,
        )

    def _spell(self, terminals: Iterable[str]) -> str:
        literals = {
            each.name: repr(each.pattern.value) for each in self._parser.terminals if each.pattern.type == "str"
        }
        words = literals | _TERMINAL_WORDS
        return " or ".join(sorted({words.get(name, name.lower().strip("_").replace("_", " ")) for name in terminals}))


@dataclass(frozen=True)
class ParsedText:
    grammar: Grammar
    text: str
    tree: Tree[Any]

    @property
    def parts(self) -> list[Any]:
        return self.tree.children

    def error(self, token: Token, problem: str) -> NotationError:
        return self.grammar.error(self.text, token.start_pos or 0, problem)

    def number(self, token: Token) -> int:
        if len(token) > _MAX_DIGITS:
            raise self.error(token, "the number is too large")
        return int(token)

    def numbers(self, tree: Tree[Any] | None) -> tuple[int, ...]:
        return tuple(self.number(token) for token in items(tree))


def items(tree: Tree[Any] | None) -> list[Any]:
    """The children of an optional list."""
    return [] if tree is None else [child for child in tree.children if child is not None]


def repeated(values: Iterable[Any]) -> Any:
    """The first value that was seen before, or None."""
    seen = set()
    for value in values:
        if value in seen:
            return value
        seen.add(value)
    return None


def commas(values: Iterable[object]) -> str:
    return ",".join(map(str, values))
