"""A module as plain values, free of MLIR's bindings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from intarsia.graph.ir import DType, Shape


@dataclass(frozen=True, eq=False)
class Value:
    name: str  # as MLIR prints it, such as "%3"
    spelling: str  # of its type
    dtype: DType | None  # None unless it is a tensor with a fixed shape and a plain element type
    shape: Shape


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]  # numbers, arrays, lists and dictionaries; any other kind is its text
    blocks: tuple[Block, ...]


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[Value, ...]
    ops: tuple[Op, ...]  # the last returns

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(frozen=True)
class Function:
    body: Block
    argument_attributes: tuple[Mapping[str, Any], ...]
    result_attributes: tuple[Mapping[str, Any], ...]


@dataclass(frozen=True)
class Program:
    functions: Mapping[str, Function]
    meshes: Mapping[str, str]  # Shardy's, from "@mesh" to '<["x"=2]>'

    @property
    def main(self) -> Function:
        return self.functions["main"]


class UnsupportedOpError(Exception):
    """Its message completes the op's name, as in "with batch groups"."""
