"""Making a list of the nearest rows from a pool of candidates, whose sums are known."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.simd.atomics import count_bits
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, bits, fill, item, load, put, store
from gpuclust.backends.protocol import Array

_PIECE = 48  # Up to here, comparing all pairs is quicker than parting them.


class Pool(NamedTuple):
    """One thread's candidates. They go in order of sum, and then of rank."""

    rows: Array
    sums: Array
    ranks: Array  # By row.
    ends: Array  # A stack of the ends of the pieces that wait.

    @classmethod
    def of(cls, stacked: tuple[int, ...], room: int, ranks: Array) -> Pool:
        """Make one pool, or several that are `stacked` along a first axis."""
        shape = *stacked, room + WIDE_LANES
        return cls(np.empty(shape, np.int32), np.empty(shape), ranks, np.empty(shape, np.int32))


@inline
def offer(pool: Pool, place: int, row: int, total: float) -> None:
    put(pool.rows, place, row)
    put(pool.sums, place, total)


@inline
def reopen(pool: Pool, count: int, found: Array, sums: Array, line: int) -> None:
    """Start the pool with the first rows of a list."""
    for place in range(count):
        offer(pool, place, found[line, place], sums[line, place])


@routine
def write_best(pool: Pool, size: int, found: Array, sums: Array, line: int) -> None:
    """Fill a list from the first `size` candidates: by quicksort, which drops the pieces past the list's end."""
    store(pool.sums, size, fill(pool.sums, math.inf))
    k, begin, end, height = found.shape[1], 0, size, 0
    while True:
        while end - begin > _PIECE:
            put(pool.ends, height, end)
            end, height = _part(pool, begin, end), height + 1
        for c in range(begin, end):
            place = _place(pool, c, begin, end)
            if place < k:
                put(found, line * k + place, item(pool.rows, c))
                put(sums, line * k + place, item(pool.sums, c))
        if end >= k or not height:
            return
        begin, end, height = end, int(item(pool.ends, height - 1)), height - 1


@inline
def _part(pool: Pool, begin: int, end: int) -> int:
    """Move to the front of a piece all that precede the median of three of them, and return where the rest begin."""
    a, b, c = begin + (end - begin) // 4, (begin + end) // 2, end - (end - begin) // 4
    a, b = (a, b) if _precedes(pool, a, b) else (b, a)
    pivot = b if _precedes(pool, b, c) else c if _precedes(pool, a, c) else a
    bound, rank, cut = item(pool.sums, pivot), item(pool.ranks, item(pool.rows, pivot)), begin
    for c in range(begin, end):
        row, total = item(pool.rows, c), item(pool.sums, c)
        offer(pool, c, item(pool.rows, cut), item(pool.sums, cut))
        offer(pool, cut, row, total)
        cut += (total < bound) | ((total == bound) & (item(pool.ranks, row) < rank))
    return cut


@inline
def _place(pool: Pool, c: int, begin: int, end: int) -> int:
    """Count those that precede a candidate, which takes no branch. No sum after its piece is less than its own."""
    total, place, same = item(pool.sums, c), begin, 0
    for at in range(begin, end, WIDE_LANES):
        others = load(pool.sums, at)
        place, same = place + count_bits(bits(others < total)), same + count_bits(bits(others == total))
    if same > 1:
        place = begin
        for other in range(begin, end):
            place += _precedes(pool, other, c)
    return place


@inline
def _precedes(pool: Pool, a: int, b: int) -> bool:
    ours, theirs = item(pool.sums, a), item(pool.sums, b)
    earlier = item(pool.ranks, item(pool.rows, a)) < item(pool.ranks, item(pool.rows, b))
    return (ours < theirs) | ((ours == theirs) & earlier)
