"""Sorting edges by height, on either backend.

Plain integers sort several times faster than `argsort` does, and floats that are not negative are ordered as their
bits are. So we sort *keys*, which hold a height's leading bits, and its index in place of the last ones.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.protocol import Array

_ALL_BUT_SIGN = 2**63 - 1


def by_height(xp: Any, heights: Array) -> tuple[Array, Array]:
    """Return the stable order of some heights, none below zero, and the heights in that order, as float64."""
    heights = heights.astype(np.float64, copy=False)
    n_index_bits = len(heights).bit_length()
    index_mask = (1 << n_index_bits) - 1
    keys = _sorted_keys(xp, heights.view(np.int64), index_mask)
    order = keys & index_mask
    heights = heights.take(order)

    # Heights that differ only in their last bits may still be out of order. Their runs are sorted again.
    descents = xp.flatnonzero(heights[1:] < heights[:-1])
    if len(descents):
        prefixes = xp.unique(keys.take(descents) & ~index_mask)
        places = _places_with_prefixes(xp, keys, prefixes, index_mask)
        sources = places.take(_radix_order(xp, heights.take(places).view(np.int64), n_index_bits))
        order[places] = order.take(sources)
        heights[places] = heights.take(sources)
    return order, heights


def sorted_edges(xp: Any, a: Array, b: Array, heights: Array) -> tuple[Array, Array, Array]:
    """Sort edges by height and then by their rows, of which the lower comes first."""
    order, heights = by_height(xp, heights)
    lower = xp.minimum(a, b).take(order)
    higher = xp.maximum(a, b).take(order)

    equals_next = heights[1:] == heights[:-1]
    is_tied = xp.zeros(len(heights), np.bool_)
    is_tied[1:] = equals_next
    is_tied[:-1] |= equals_next
    tied = xp.flatnonzero(is_tied)
    if len(tied):
        both_rows = (lower.take(tied).astype(np.int64) << 32) | higher.take(tied)
        by_rows = tied.take(xp.argsort(both_rows))
        then_by_height, _ = by_height(xp, heights.take(by_rows))
        sources = by_rows.take(then_by_height)
        lower[tied] = lower.take(sources)
        higher[tied] = higher.take(sources)
    return lower, higher, heights


def _sorted_keys(xp: Any, bits: Array, index_mask: int) -> Array:
    keys = bits & (_ALL_BUT_SIGN - index_mask)  # Dropping the sign turns −0 into 0.
    keys |= xp.arange(len(bits), dtype=np.int32)
    keys.sort()
    return keys


def _radix_order(xp: Any, bits: Array, n_index_bits: int) -> Array:
    """Return the stable order by all the bits, in two passes: by the last ones, and then by the leading ones."""
    index_mask = (1 << n_index_bits) - 1
    last_bits = (bits & index_mask) << n_index_bits
    first_pass = _sorted_keys(xp, last_bits, index_mask) & index_mask
    second_pass = _sorted_keys(xp, bits.take(first_pass), index_mask) & index_mask
    return first_pass.take(second_pass)


def _places_with_prefixes(xp: Any, keys: Array, prefixes: Array, index_mask: int) -> Array:
    """Return the places of the sorted keys that begin with any of these rising prefixes."""
    starts = xp.searchsorted(keys, prefixes)
    ends = xp.searchsorted(keys, prefixes | index_mask)
    # This concatenates the ranges from each start to its end.
    totals = (ends - starts).cumsum()
    counter = xp.arange(int(totals[-1]))
    which_range = xp.searchsorted(totals, counter, side="right")
    return counter + (ends - totals).take(which_range)
