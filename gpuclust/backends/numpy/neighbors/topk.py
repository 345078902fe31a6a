"""Selecting a kNN list from candidates whose sums are known."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.simd.masks import count_bits
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, fill, item, load, mask_bits, put, store
from gpuclust.backends.protocol import Array


class KnnLists(NamedTuple):
    """Both have shape (queries, k)."""

    neighbors: Array
    sums: Array


class TopK(NamedTuple):
    """A buffer of candidates for one list. They rank by sum, and then by tie order."""

    rows: Array
    sums: Array
    pending_ends: Array  # Quicksort's stack: where the partitions end that are still to be sorted.
    tie_order: Array  # By row.

    @classmethod
    def stacked(cls, workers: int, capacity: int, tie_order: Array) -> TopK:
        """Make a buffer for each worker, for `buffer_of` to pick from."""
        shape = workers, capacity + WIDE_LANES
        return cls(np.empty(shape, np.int32), np.empty(shape), np.empty(shape, np.int32), tie_order)


@inline
def buffer_of(stacked: TopK, worker: int) -> TopK:
    return TopK(stacked.rows[worker], stacked.sums[worker], stacked.pending_ends[worker], stacked.tie_order)


@inline
def put_candidate(buffer: TopK, place: int, row: int, total: float) -> None:
    put(buffer.rows, place, row)
    put(buffer.sums, place, total)


@inline
def read_list(buffer: TopK, count: int, lists: KnnLists, query: int) -> None:
    """Start the buffer with the first `count` entries of a query's list."""
    for place in range(count):
        put_candidate(buffer, place, lists.neighbors[query, place], lists.sums[query, place])


@routine
def write_list(buffer: TopK, count: int, lists: KnnLists, query: int) -> None:
    """Fill a query's list from the first `count` candidates: by a quicksort that drops the partitions past k."""
    store(buffer.sums, count, fill(buffer.sums, math.inf))  # `_rank` reads whole vectors.
    k = lists.neighbors.shape[1]
    begin = 0
    end = count
    n_pending = 0
    while True:
        while end - begin > tuning.TOPK_MOST_RANKED:
            put(buffer.pending_ends, n_pending, end)
            n_pending += 1
            end = _partition(buffer, begin, end)
        for candidate in range(begin, end):
            rank = _rank(buffer, candidate, begin, end)
            if rank < k:
                put(lists.neighbors, query * k + rank, item(buffer.rows, candidate))
                put(lists.sums, query * k + rank, item(buffer.sums, candidate))
        if end >= k or not n_pending:
            return
        n_pending -= 1
        begin = end
        end = int(item(buffer.pending_ends, n_pending))


@inline
def _partition(buffer: TopK, begin: int, end: int) -> int:
    """Move to the front all that precede a pivot, and return where the rest begin. The loop has no branch."""
    quarter = (end - begin) // 4
    pivot = _median(buffer, begin + quarter, (begin + end) // 2, end - quarter)
    pivot_sum = item(buffer.sums, pivot)
    pivot_tie = item(buffer.tie_order, item(buffer.rows, pivot))
    cut = begin
    for candidate in range(begin, end):
        row = item(buffer.rows, candidate)
        total = item(buffer.sums, candidate)
        put_candidate(buffer, candidate, item(buffer.rows, cut), item(buffer.sums, cut))
        put_candidate(buffer, cut, row, total)
        cut += (total < pivot_sum) | ((total == pivot_sum) & (item(buffer.tie_order, row) < pivot_tie))
    return cut


@inline
def _median(buffer: TopK, a: int, b: int, c: int) -> int:
    if not _precedes(buffer, a, b):
        a, b = b, a
    if _precedes(buffer, b, c):
        return b
    return c if _precedes(buffer, a, c) else a


@inline
def _rank(buffer: TopK, candidate: int, begin: int, end: int) -> int:
    """Count those that precede a candidate. A vector may overrun the partition, since no later sum is less."""
    total = item(buffer.sums, candidate)
    rank = begin
    n_equal = 0
    for at in range(begin, end, WIDE_LANES):
        others = load(buffer.sums, at)
        rank += count_bits(mask_bits(others < total))
        n_equal += count_bits(mask_bits(others == total))
    if n_equal > 1:
        rank = begin
        for other in range(begin, end):
            rank += _precedes(buffer, other, candidate)
    return rank


@inline
def _precedes(buffer: TopK, a: int, b: int) -> bool:
    sum_a, sum_b = item(buffer.sums, a), item(buffer.sums, b)
    wins_tie = item(buffer.tie_order, item(buffer.rows, a)) < item(buffer.tie_order, item(buffer.rows, b))
    return (sum_a < sum_b) | ((sum_a == sum_b) & wins_tie)
