"""The part of linking that is particular to generated C: its packed weights and its launches' arguments.

`intarsia.runtime.kernel` gives the convention. Loading a kernel and exporting it both go through here.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from intarsia.graph.types import Array


class WeightPack(NamedTuple):
    key: tuple[object, ...]  # equal for packs that can share their buffers, for as long as `sources` live
    sources: list[Array]
    buffers: dict[int, int]  # the bytes of each, by its number among the kernel's prepared buffers
    setup: list[int]  # the functions that fill them


def weight_packs(settings: Mapping[str, Any], constants: Sequence[Array]) -> Iterator[WeightPack]:
    sizes = [end - start for start, end in itertools.pairwise(settings["prepared"])]
    for pack in settings["packs"]:
        sources, buffers = [constants[n] for n in pack["constants"]], {n: sizes[n] for n in pack["prepared"]}
        yield WeightPack((pack["digest"], *buffers.values(), *map(id, sources)), sources, buffers, pack["setup"])


def weight_arguments(constants: Sequence[int], prepared: Mapping[int, int]) -> list[int]:
    """A setup function gets these, after a null status."""
    return [*constants, *(prepared[number] for number in range(len(prepared)))]


def stage_arguments(
    settings: Mapping[str, Any],
    weights: Sequence[int],
    inputs: Sequence[int],
    outputs: Sequence[int],
    workspace: int,
    status: int,
) -> list[int]:
    return [status, *weights, *inputs, *outputs, *(workspace + offset for offset in settings["scratch"][:-1])]
