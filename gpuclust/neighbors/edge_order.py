"""Sorting edges by height, on either backend. Plain integers sort several times faster than `argsort` does."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.protocol import Array


def by_height(xp: Any, heights: Array) -> tuple[Array, Array]:
    """Return the stable order of some heights, none below zero, and the heights in that order, as float64.

    Such floats are ordered as their bits are. A key holds a height's leading bits, and its place in the last ones.
    """
    heights = heights.astype(np.float64, copy=False)
    n_place_bits = len(heights).bit_length()
    place_bits = (1 << n_place_bits) - 1
    keys = _sorted_keys(xp, heights.view(np.int64), place_bits)
    order = keys & place_bits
    heights = heights.take(order)
    falls = xp.flatnonzero(heights[1:] < heights[:-1])
    if len(falls):  # Some heights differ only in the bits that gave way. Their runs take a radix sort of two digits.
        places = _runs(xp, keys, xp.unique(keys.take(falls) & ~place_bits), place_bits)
        bits = heights.take(places).view(np.int64)
        by_last_bits = _sorted_keys(xp, (bits & place_bits) << n_place_bits, place_bits) & place_bits
        by_all_bits = by_last_bits.take(_sorted_keys(xp, bits.take(by_last_bits), place_bits) & place_bits)
        sources = places.take(by_all_bits)
        order[places] = order.take(sources)
        heights[places] = heights.take(sources)
    return order, heights


def sorted_edges(xp: Any, a: Array, b: Array, heights: Array) -> tuple[Array, Array, Array]:
    """Sort edges by height and then by their rows, of which the lower comes first."""
    order, heights = by_height(xp, heights)
    a, b = xp.minimum(a, b).take(order), xp.maximum(a, b).take(order)
    same = heights[1:] == heights[:-1]
    is_tied = xp.zeros(len(heights), np.bool_)
    is_tied[1:] = same
    is_tied[:-1] |= same
    tied = xp.flatnonzero(is_tied)
    if len(tied):
        by_rows = tied.take(xp.argsort(a.take(tied).astype(np.int64) << 32 | b.take(tied)))
        sources = by_rows.take(by_height(xp, heights.take(by_rows))[0])
        a[tied] = a.take(sources)
        b[tied] = b.take(sources)
    return a, b, heights


def _sorted_keys(xp: Any, bits: Array, place_bits: int) -> Array:
    keys = bits & (2**63 - 1 - place_bits)  # Dropping the sign turns −0 into 0.
    keys |= xp.arange(len(bits), dtype=np.int32)
    keys.sort()
    return keys


def _runs(xp: Any, keys: Array, prefixes: Array, place_bits: int) -> Array:
    """Return the places of the sorted keys that begin with any of these rising prefixes."""
    starts, ends = xp.searchsorted(keys, prefixes), xp.searchsorted(keys, prefixes | place_bits)
    totals = (ends - starts).cumsum()
    counter = xp.arange(int(totals[-1]))
    return counter + (ends - totals).take(xp.searchsorted(totals, counter, side="right"))
