"""Rows as unit vectors, for the cosine and correlation metrics, in one pass."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, fill, item, lane_sum, load_wide, put, store
from gpuclust.backends.protocol import Array


def normalize(x: Array, centered: bool) -> tuple[Array, Array]:
    out, lengths = np.empty(x.shape), np.empty(len(x))
    parallel_for(_directions, len(x), 200 + 25 * x.shape[1], frozen(x), centered, out, lengths)
    return out, lengths


@parallel_kernel
def _directions(part: Range, x: Array, centered: bool, out: Array, lengths: Array) -> None:
    d = x.shape[1]
    whole = d - d % WIDE_LANES
    for i in range(part.start, part.stop):
        pivot = np.float64(item(x, i * d)) if centered else 0.0
        mean = _sums(x, i, pivot, 0.0)[0] / d if centered else 0.0
        lengths[i] = length = math.sqrt(_sums(x, i, pivot, mean)[1])
        for at in range(i * d, i * d + whole, WIDE_LANES):
            store(out, at, (load_wide(x, at) - pivot - mean) / length)
        for at in range(i * d + whole, (i + 1) * d):
            put(out, at, (item(x, at) - pivot - mean) / length)


@inline
def _sums(x: Array, i: int, pivot: float, mean: float) -> tuple[float, float]:
    """Return the sums of `x[i] - pivot - mean` and of its square."""
    d = x.shape[1]
    whole, firsts, seconds = d - d % WIDE_LANES, fill(mean, 0), fill(mean, 0)
    for at in range(i * d, i * d + whole, WIDE_LANES):
        gaps = load_wide(x, at) - pivot - mean
        firsts, seconds = firsts + gaps, seconds + gaps * gaps
    first, second = lane_sum(firsts), lane_sum(seconds)
    for at in range(i * d + whole, (i + 1) * d):
        gap = item(x, at) - pivot - mean
        first, second = first + gap, second + gap * gap
    return first, second
