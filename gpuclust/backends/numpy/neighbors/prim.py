"""Prim's method, for rows so few that meeting every pair once takes less time than building an index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    bits,
    fill,
    item,
    lane_max,
    lane_numbers,
    load,
    lowest,
    put,
    store,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric


def span(x: Array, metric: Metric) -> tuple[Array, Array, Array]:
    n, x = len(x), np.asarray(x, np.float64)
    edges = np.empty(n - 1, np.int32), np.empty(n - 1, np.int32), np.empty(n - 1)
    scratch = np.full((3, n + WIDE_LANES), math.inf)
    _span(direct(x, x, metric), x.T.copy(), np.arange(n, dtype=np.int32), scratch, *edges)
    return edges


@kernel
def _span(loop: Any, columns: Array, rows: Array, scratch: Array, a: Array, b: Array, weights: Array) -> None:
    """The rows outside the tree hold the first places of `rows`, `columns` and `scratch`, and infinity follows them."""
    sums, least, nearest, place = scratch[0], scratch[1], scratch[2], 0
    for left in range(len(rows) - 1, 0, -1):
        newest = rows[place]
        rows[place], least[place], nearest[place] = rows[left], least[left], nearest[left]
        sums[left] = least[left] = math.inf
        _reference_sums(loop, columns, place, left, sums)
        for j in range(left):
            put(sums, j, loop.close_pair(item(sums, j), item(rows, j), newest))

        best, places = fill(sums, math.inf), fill(sums, 0)
        for j in range(0, left, WIDE_LANES):
            new, old = load(sums, j), load(least, j)
            store(nearest, j, where(new < old, newest, load(nearest, j)))
            new = min(new, old)
            store(least, j, new)
            best, places = min(new, best), where(new < best, j, places)
        place = int((places + lane_numbers(sums))[lowest(bits(best == -lane_max(-best)))])
        a[left - 1], b[left - 1], weights[left - 1] = nearest[place], rows[place], least[place]


@inline
def _reference_sums(loop: Any, columns: Array, place: int, left: int, sums: Array) -> None:
    """Take the row at `place` out, and meet the others. Vectors would fuse the terms, so LLVM widens this loop."""
    for f in range(len(columns)):
        column = columns[f]
        value, column[place] = column[place], column[left]
        for j in range(left):
            put(sums, j, loop.term(item(sums, j) if f else 0.0, item(column, j), value))
