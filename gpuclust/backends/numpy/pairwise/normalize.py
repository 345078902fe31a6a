"""Rows as unit vectors, for the cosine and correlation metrics, in one pass."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, read_only
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, fill, item, lane_sum, load_wide, put, store, tail_start
from gpuclust.backends.protocol import Array


def normalize(x: Array, centered: bool) -> tuple[Array, Array]:
    out = np.empty(x.shape)
    lengths = np.empty(len(x))
    parallel_for(_normalize, len(x), 200 + 25 * x.shape[1], read_only(x), centered, out, lengths)
    return out, lengths


@parallel_kernel
def _normalize(part: Range, x: Array, centered: bool, out: Array, lengths: Array) -> None:
    d = x.shape[1]
    tail = tail_start(d, WIDE_LANES)
    for i in range(part.start, part.stop):
        pivot = 0.0
        mean = 0.0
        if centered:
            pivot = np.float64(item(x, i * d))
            total, _ = _sums(x, i, pivot, 0.0)
            mean = total / d
        _, squares = _sums(x, i, pivot, mean)
        length = math.sqrt(squares)
        lengths[i] = length
        for at in range(i * d, i * d + tail, WIDE_LANES):
            store(out, at, (load_wide(x, at) - pivot - mean) / length)
        for at in range(i * d + tail, (i + 1) * d):
            put(out, at, (item(x, at) - pivot - mean) / length)


@inline
def _sums(x: Array, i: int, pivot: float, mean: float) -> tuple[float, float]:
    """Return the sums of `x[i] - pivot - mean` and of its square."""
    d = x.shape[1]
    tail = tail_start(d, WIDE_LANES)
    lane_totals = lane_squares = fill(mean, 0)
    for at in range(i * d, i * d + tail, WIDE_LANES):
        gaps = load_wide(x, at) - pivot - mean
        lane_totals += gaps
        lane_squares += gaps * gaps
    total = lane_sum(lane_totals)
    squares = lane_sum(lane_squares)
    for at in range(i * d + tail, (i + 1) * d):
        gap = item(x, at) - pivot - mean
        total += gap
        squares += gap * gap
    return total, squares
