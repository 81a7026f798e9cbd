"""XLA's layout modes: how one device's shard of a tensor lies in memory. XLA lists axes from fastest to slowest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from intarsia.errors import BadInputError
from intarsia.layout.order import Order, row_major
from intarsia.layout.syntax import Grammar, ParsedText, commas, items

Tile = tuple[int | Literal["*"], ...]

_SUFFIXES = "TLES"
_GRAMMAR = Grammar(
    "layout mode",
    "default, auto or {1,0}",
    r"""
    start: DEFAULT | AUTO | OPEN axes [suffixes] "}"
    axes: [INT ("," INT)*]
    suffixes: ":" suffix*
    suffix: SUFFIX ARGUMENTS+
    DEFAULT: /\Adefault\Z/
    AUTO: /\Aauto\Z/
    OPEN: "{"
    SUFFIX: /[A-Za-z#*]+/
    ARGUMENTS: /\([^()]*\)/
    %ignore /\s+/
    """,
)


@dataclass(frozen=True)
class LayoutMode:
    """`default` is row-major, `auto` leaves the order to the search, and `user` gives it."""

    mode: Literal["default", "auto", "user"]
    minor_to_major: tuple[int, ...] = ()
    tiles: tuple[Tile, ...] = ()
    tail_padding: int = 1
    element_bits: int = 0  # 0 is the natural width
    memory_space: int = 0

    @staticmethod
    def of(order: Order) -> LayoutMode:
        return LayoutMode("user", tuple(reversed(order)))

    @staticmethod
    def parse(text: str) -> LayoutMode:
        parsed = _GRAMMAR.parse(text)
        first, *rest = parsed.parts
        if not rest:
            return AUTO if first == "auto" else DEFAULT
        axes = parsed.numbers(rest[0])
        if sorted(axes) != list(range(len(axes))):
            raise parsed.error(first, f"the axes are not a permutation of 0..{len(axes) - 1}")
        suffixes = _suffixes(parsed, items(rest[1]))
        padding, bits, space = (
            suffixes[name][0][0] if name in suffixes else absent for name, absent in (("L", 1), ("E", 0), ("S", 0))
        )
        return LayoutMode("user", axes, suffixes.get("T", ()), padding, bits, space)

    def check(self, rank: int) -> None:
        if self.mode == "user" and len(self.minor_to_major) != rank:
            raise BadInputError(
                f"the layout {self} lists {len(self.minor_to_major)} axes, but the tensor has {rank}; "
                "list each axis once, from the fastest to the slowest"
            )

    def order(self, rank: int) -> Order | None:
        """The order that a plan must keep for a tensor of this rank, or None if it may choose."""
        self.check(rank)
        if self.mode != "user":
            return None if self.mode == "auto" else row_major(rank)
        features = {
            "tiles": self.tiles,
            "tail padding": self.tail_padding != 1,
            "an element width": self.element_bits,
            "a memory space": self.memory_space,
        }
        if asked := [name for name, present in features.items() if present]:
            raise BadInputError(
                f"the layout {self} asks for {' and '.join(asked)}, but plans hold plain dense arrays; "
                f"use {LayoutMode('user', self.minor_to_major)}"
            )
        return tuple(reversed(self.minor_to_major))

    def describe(self) -> dict[str, Any]:
        if self.mode != "user":
            return {"mode": self.mode}
        return {
            "mode": self.mode,
            "minor_to_major": list(self.minor_to_major),
            "tiles": list(map(list, self.tiles)),
            **({"tail_padding": self.tail_padding} if self.tail_padding != 1 else {}),
            "element_bits": self.element_bits,
            "memory_space": self.memory_space,
        }

    def __str__(self) -> str:
        if self.mode != "user":
            return self.mode
        suffixes = "T" * bool(self.tiles) + "".join(f"({commas(tile)})" for tile in self.tiles)
        suffixes += f"L({self.tail_padding})" * (self.tail_padding != 1)
        suffixes += f"E({self.element_bits})" * bool(self.element_bits)
        suffixes += f"S({self.memory_space})" * bool(self.memory_space)
        return f"{{{commas(self.minor_to_major)}{':' * bool(suffixes)}{suffixes}}}"


DEFAULT = LayoutMode("default")
AUTO = LayoutMode("auto")


def _suffixes(parsed: ParsedText, listed: list[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, *groups in (suffix.children for suffix in listed):
        if name not in tuple(_SUFFIXES):
            raise parsed.error(name, f"the suffix {name}(...) is not supported, only T, L, E and S are")
        if any(_SUFFIXES.index(earlier) >= _SUFFIXES.index(name) for earlier in found):
            raise parsed.error(name, "suffixes come once each, in the order T, L, E, S")
        found[str(name)] = tuple(_arguments(parsed, name, group) for group in groups)
        if name != "T" and list(map(len, found[name])) != [1]:
            raise parsed.error(name, f"{name} takes one number")
    return found


def _arguments(parsed: ParsedText, suffix: str, group: Any) -> Tile:
    values: list[int | Literal["*"]] = []
    for word in map(str.strip, group[1:-1].split(",")):
        if word == "*" and suffix == "T":
            values.append("*")
        elif word.isascii() and word.isdecimal() and (parsed.number(group.update(value=word)) or suffix in "ES"):
            values.append(int(word))
        else:
            raise parsed.error(group, f"{suffix} takes {'numbers' if suffix in 'ES' else 'positive sizes'}")
    return tuple(values)
