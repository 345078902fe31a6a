"""Passes over the values of the rows: their range of magnitudes, and their sums by column."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import (
    fill,
    item,
    lane_max,
    lane_sum,
    lanes,
    load,
    put,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent


def extent(values: Array) -> Extent:
    if values.dtype.kind != "f":
        largest = max(float(values.max()), -float(values.min()))
        return Extent(largest, 1.0 if largest else math.inf)
    flat, work = frozen(values.reshape(-1)), 2 * values.itemsize
    found = np.zeros((workers := workers_for(len(flat) * work), 2))
    found[:, 1] = math.inf
    parallel_for(_extent, len(flat), work, flat, found, workers=workers)
    highs, lows = found.T.tolist()
    return Extent(max(highs), min(lows))


def column_moments(x: Array, pivot: Array) -> tuple[Array, Array]:
    (n, d), x = x.shape, frozen(x)
    fold = max(1, 64 // d)  # Narrow rows are read several at a time, to fill the vectors.
    height = max(64, 2**16 // d, n // 256)
    totals, pivots = np.zeros((-(-n // height), 2, fold * d)), pivot[None].repeat(fold, 0).reshape(-1)
    parallel_for(_moments, len(totals), min(n, height) * d * 10, x.reshape(-1), height * d, pivots, totals)
    first, second = totals.reshape(-1, 2, fold, d).sum((0, 2))
    return first, second


@parallel_kernel
def _extent(part: Range, everything: Array, found: Array) -> None:
    values = everything[part.start : part.stop]
    whole = len(values) - len(values) % lanes(values)
    highs, lows, zeros = fill(values, 0), fill(values, math.inf), fill(values, 0)
    for start in range(0, whole, lanes(values)):
        sizes = abs(load(values, start))
        highs, lows = max(sizes, highs), min(where(sizes > 0, sizes, math.inf), lows)
        zeros += sizes * 0  # NaN from here on if a value is not finite.
    high, low, zero = np.float64(lane_max(highs)), np.float64(-lane_max(-lows)), np.float64(lane_sum(zeros))
    for start in range(whole, len(values)):
        size = np.float64(abs(values[start]))
        high, low, zero = max(high, size), min(low, where(size > 0, size, math.inf)), zero + size * 0
    put(found, 2 * part.worker, max(item(found, 2 * part.worker), where(zero == 0, high, math.inf)))
    put(found, 2 * part.worker + 1, min(item(found, 2 * part.worker + 1), low))


@parallel_kernel
def _moments(part: Range, values: Array, block_size: int, pivots: Array, totals: Array) -> None:
    for block in range(part.start, part.stop):
        first, second, stop = totals[block, 0], totals[block, 1], min(len(values), (block + 1) * block_size)
        for start in range(block * block_size, stop, len(pivots)):
            for f in range(min(len(pivots), stop - start)):
                gap = item(values, start + f) - pivots[f]
                first[f] += gap
                second[f] += gap * gap
