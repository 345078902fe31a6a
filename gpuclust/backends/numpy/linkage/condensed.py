"""Passes over distances that were given: the entries `values[starts[i] + j]` for i < j."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import kernel
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    parallel_map,
    split,
)
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, bits, fill, item, load, load_wide, lowest, put
from gpuclust.backends.protocol import Array

_BAND = 64  # Rows that are unfolded side by side.


def unfold(values: Array, starts: Array, squared: bool) -> Array:
    n, matrix = len(starts), np.empty((len(starts), len(starts)))
    parallel_for(_unfold, n, 30 * n, frozen(values), starts, squared, matrix, multiple=_BAND)
    return matrix


def nearest_outside(values: Array, starts: Array, groups: Array) -> tuple[Array, Array]:
    n, values, groups = len(starts), frozen(values), groups.astype(np.float64)

    def task(part: slice) -> tuple[Array, Array]:
        # A part is a range of the triangle's area, from its tip.
        first, end = (n - math.isqrt(n * edge) for edge in (part.stop, part.start))
        nearest, least = np.zeros(n, np.int32), np.full(n, math.inf)
        _nearest_outside(values, starts, groups, nearest, least, first, end)
        return nearest, least

    nearest, least = map(np.array, zip(*parallel_map(task, split(n, 8 * n)[::-1]), strict=True))
    best = least.argmin(axis=0), np.arange(n)  # On a tie, the first part has the lowest row.
    return nearest[best], least[best]


@kernel
def _nearest_outside(
    values: Array, starts: Array, groups: Array, nearest: Array, least: Array, start: int, stop: int
) -> None:
    """An entry is read once, for its row and its column. Either seldom improves, so whole vectors are only compared."""
    n = len(starts)
    for i in range(start, stop):
        at, group, best = starts[i], groups[i], fill(least, least[i])
        for first in range(i + 1, n, WIDE_LANES):
            better = (1 << (n - first)) - 1 if first + WIDE_LANES > n else 0
            if not better:
                some = load_wide(values, at + first)
                better = bits((some < max(load(least, first), best)) & (load(groups, first) != group))
            while better:
                j = first + lowest(better)
                better &= better - 1
                value = np.float64(item(values, at + j)) if item(groups, j) != group else math.inf
                if value < item(least, j):
                    put(least, j, value)
                    put(nearest, j, i)
                if value < best[0]:
                    nearest[i], least[i], best = j, value, fill(least, value)


@parallel_kernel
def _unfold(span: Range, values: Array, starts: Array, squared: bool, matrix: Array) -> None:
    n = len(matrix)
    for first in range(span.start, span.stop, _BAND):
        end = min(first + _BAND, span.stop)
        for j in range(end):
            for i in range(np.uint64(max(first, j + 1)), np.uint64(end)):
                value = np.float64(item(values, starts[j] + np.int64(i)))
                matrix[i, j] = value * value if squared else value
        for i in range(first, end):
            row, source = matrix[i, i + 1 :], values[starts[i] + i + 1 :]
            matrix[i, i] = 0.0
            for j in range(n - i - 1):
                value = np.float64(source[j])
                row[j] = value * value if squared else value
