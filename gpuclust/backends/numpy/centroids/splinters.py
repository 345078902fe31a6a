"""The inner loop of DIANA."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, Vector, bits, fill, lane_max, load, store, where
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Splinter


@kernel
def grow_splinter(splinter: Splinter, size: int, candidates: Array, distances: Array) -> tuple[int, bool]:
    sums, toward, gains = splinter
    m, mover = len(sums), int(np.argmax(gains))
    whole = m - m % WIDE_LANES
    while True:
        c = 0
        while c < len(candidates) and candidates[c] != mover:
            c += 1
        if c == len(candidates):
            return size, False
        gains[mover], row = -math.inf, distances[c]
        size += 1

        greatest = fill(gains, -math.inf)
        for i in range(0, whole, WIDE_LANES):
            totals = load(toward, i) + load(row, i)
            some = _gain(load(gains, i), load(sums, i), totals, size, m)
            store(toward, i, totals)
            store(gains, i, some)
            greatest = max(some, greatest)
        best = lane_max(greatest)
        for i in range(whole, m):
            toward[i] += row[i]
            gains[i] = _gain(gains[i], sums[i], toward[i], size, m)
            best = max(best, gains[i])
        if best <= 0 or size == m - 1:
            return size, True

        mover = 0
        while mover < whole and not bits(load(gains, mover) == best):
            mover += WIDE_LANES
        while gains[mover] != best:
            mover += 1


@inline
def _gain(before: Vector, sums: Vector, toward: Vector, size: int, m: int) -> Vector:
    return where(before > -math.inf, (sums - toward) * size - toward * (m - size - 1), before)
