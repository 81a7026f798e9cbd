"""Seeded inputs that hold the edge values: masks, constant rows, ties, zeros, far tails, NaN and the types' limits."""

import ml_dtypes
import numpy as np

LEAST = np.finfo(np.float32).min
NO_DATA = (np.nan, np.inf, -np.inf, -9999, -1e30)


def scalars(dtype, random):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        sizes = [0, 1, 2, 7, 60, 2**24 + 1, 1700000001, 2**31, 2**53 + 1]
        listed = {low, low + 1, high - 1, high, *sizes, *(-size for size in sizes)}
        chosen = np.array(sorted(value for value in listed if low <= value <= high), dtype)
        return np.concatenate([chosen, random.integers(low, high, 3, dtype)])
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal * 9, 1e-20, 1e-6, 0.5, 1, 1.5, 2.5, 3, 5, 10, 20, 87, 88.5, 95, 103, 1e9]
    sizes = np.array([*sizes, limits.max, np.inf, *random.uniform(0, 4, 2)], np.float64)
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def pairs(dtype, random):
    """Two vectors, in which every edge value meets every other."""
    return [side.reshape(-1) for side in np.meshgrid(*[scalars(dtype, random)] * 2)]


def _with(row, place, value):
    row = row.copy()
    row[place] = value
    return row


def score_rows(length, random):
    """Rows masked whole, on the left and on the right; tied peaks; far tails; a NaN and an infinity."""
    row, half = random.standard_normal(length), length // 2
    places = (slice(None), slice(half), slice(half, None))
    masked = [_with(row, place, row[place] + mask) for mask in (-1e4, -1e9, LEAST, -np.inf) for place in places]
    special = [_with(row, place, value) for value in (np.nan, np.inf) for place in (0, half, -1)]
    others = [row, row * 1e9, np.round(row), np.zeros(length), np.linspace(0, -110, length), row - 95]
    return np.float32([*masked, *special, *others])


def feature_rows(length, random):
    """Constant rows, nearly constant ones, sparse ones, outliers, a NaN and an infinity."""
    row, half = random.standard_normal(length), length // 2
    constant = [np.full(length, value) for value in (0, 0.1, -7.3, 2000.3, -1e9, 1e-30, *random.uniform(1, 99, 2))]
    outliers = [_with(row, place, value) for value in (1e6, np.nan, np.inf) for place in (0, half, -1)]
    sparse = [_with(np.zeros(length), place, 0.3) for place in (0, [0, half])]
    return np.float32([row, row + 10, row * 1e-20, np.round(row), -np.abs(row), *constant, *outliers, *sparse])


def integer_rows(dtype, length, random):
    edges = scalars(dtype, random)
    return np.stack([*(np.full(length, value) for value in edges), *random.choice(edges, (4, length))])


def image(shape, random):
    """Its top left is zero in every channel, and a few pixels elsewhere hold no data."""
    pixels = random.standard_normal(shape).astype(np.float32)
    height, width = shape[2:]
    pixels[..., : height // 2, : width // 2] = 0
    places = [(0, -1), (-1, 0), (-1, -1), (height // 2, width // 2 + 1), (-1, width // 2)]
    for (down, across), value in zip(places, random.permutation(NO_DATA), strict=True):
        pixels[0, random.integers(shape[1]), down, across] = value
    return pixels


def matrix(shape, random):
    """Its first row is zero, the next is constant, and a few later ones hold a value that means no data."""
    values = random.standard_normal(shape).astype(np.float32)
    rows = values.reshape(-1, shape[-1])
    rows[:1], rows[1:2] = 0, 0.3
    for row, value in zip(rows[2:], NO_DATA, strict=False):
        row[random.integers(shape[-1])] = value
    return values
