"""Shardy's lists of axes, such as `[{"x", ?}, {}], unreduced={"y"}`. HLO's named form has them in single quotes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from intarsia.layout.mesh import MAX_AXES
from intarsia.layout.sharding import AxisSharding, DimSharding, MeshAxis
from intarsia.layout.syntax import ParsedText, items

RULES = r"""
    axis_lists: "[" [dim ("," dim)*] "]" tail
    tail: ("," role)*
    role: (REPLICATED | UNREDUCED) "=" [REDUCTION] "{" axis ("," axis)* "}"
    dim: "{" [(axis ",")* (axis | OPEN)] "}" [PRIORITY]
    axis: STRING [":" "(" INT ")" INT]
    named_sizes: "[" [named_size ("," named_size)*] "]"
    named_size: STRING "=" INT
    REPLICATED: "replicated"
    UNREDUCED: "unreduced"
    REDUCTION: /max|min|prod(uct)?/
    OPEN: "?"
    PRIORITY: /p(0|[1-9][0-9]{0,17})/
    %ignore /\s+/
"""
_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_MOST_AXES = 16 * MAX_AXES


def unquote(token: str) -> str:
    def unescaped(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else _ESCAPES.get(match[1], match[1])

    return re.sub(rb"\\([0-9a-fA-F]{2}|.)", unescaped, token[1:-1].encode(errors="replace")).decode(errors="replace")


def quote(name: str, mark: str = '"') -> str:
    """As MLIR prints a string."""

    def escaped(byte: int) -> str:
        return "\\\\" if byte == ord("\\") else chr(byte) if 32 <= byte < 127 and byte != ord(mark) else f"\\{byte:02X}"

    return mark + "".join(map(escaped, name.encode())) + mark


def read_sizes(parsed: ParsedText, tree: Any) -> tuple[tuple[str, ...], tuple[int, ...]]:
    pairs = [each.children for each in items(tree)]
    return tuple(unquote(name) for name, _ in pairs), tuple(parsed.number(size) for _, size in pairs)


def read_axes(parsed: ParsedText, tree: Any) -> AxisSharding:
    def axis(tree: Any) -> MeshAxis:
        name, pre_size, size = tree.children
        return (
            MeshAxis(unquote(name), parsed.number(pre_size), parsed.number(size)) if size else MeshAxis(unquote(name))
        )

    def dim(tree: Any) -> DimSharding:
        priority = tree.children[-1]
        listed = [each for each in tree.children[:-1] if each is not None]
        if priority and not listed:
            raise parsed.error(priority, "a closed axis with no mesh axes cannot have a priority")
        axes = tuple(axis(each) for each in listed if not isinstance(each, str))
        return DimSharding(axes, len(axes) < len(listed), priority and int(priority[1:]))

    *dims, tail = items(tree)
    roles: dict[str, tuple[MeshAxis, ...]] = {}
    for role, reduction, *listed in (each.children for each in tail.children):
        if reduction:
            raise parsed.error(reduction, f"a partial {reduction} is not supported, only a partial sum is")
        if role in roles or "unreduced" in roles:
            raise parsed.error(role, "replicated and unreduced come once each, in that order")
        roles[str(role)] = tuple(map(axis, listed))
    axes = AxisSharding(tuple(map(dim, dims)), **roles)
    if len(axes.used) > _MOST_AXES or len(axes.dims) > MAX_AXES:
        raise parsed.grammar.error(parsed.text, 0, "it lists too many axes")
    axes.check_alone()
    return axes


def axes_text(axes: AxisSharding, mark: str = '"') -> str:
    def braces(listed: Iterable[MeshAxis], is_open: bool = False) -> str:
        words = [quote(axis.name, mark) + (f":({axis.pre_size}){axis.size}" if axis.size else "") for axis in listed]
        return f"{{{', '.join(words + ['?'] * is_open)}}}"

    dims = (braces(dim.axes, dim.open) + ("" if dim.priority is None else f"p{dim.priority}") for dim in axes.dims)
    roles = (("replicated", axes.replicated), ("unreduced", axes.unreduced))
    return f"[{', '.join(dims)}]" + "".join(f", {role}={braces(listed)}" for role, listed in roles if listed)


def describe_axes(axes: AxisSharding) -> dict[str, Any]:
    def described(listed: Iterable[MeshAxis]) -> list[Any]:
        return [dict(vars(axis)) if axis.size else axis.name for axis in listed]

    dims = [{"axes": described(dim.axes), "open": dim.open, "priority": dim.priority} for dim in axes.dims]
    return {"dims": dims, "replicated": described(axes.replicated), "unreduced": described(axes.unreduced)}
