"""A set of nodes is an int whose bit i stands for `Graph.nodes[i]`."""

from collections.abc import Iterable


def bits_of(indices: Iterable[int]) -> int:
    bits = 0
    for index in indices:
        bits |= 1 << index
    return bits


def members(bits: int) -> list[int]:
    """The indices in a set, lowest first."""
    if not bits:
        return []
    # Most sets are narrow, so shifting first keeps the loop on small ints. Many have no gaps either.
    first = first_member(bits)
    bits >>= first
    if not bits & (bits + 1):
        return list(range(first, first + bits.bit_length()))
    found = []
    while bits:
        top = bits.bit_length() - 1
        found.append(first + top)
        bits ^= 1 << top
    found.reverse()
    return found


def first_member(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def set_key(bits: int) -> tuple[int, int]:
    """A dictionary key for a set. Python hashes ints modulo 2**61 - 1, so bare sets 61 nodes apart collide."""
    return bits.bit_length(), bits
