"""Unfolding given distances, the entries `values[starts[i] + j]` for i < j, into a square matrix."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.runtime.jit import read_only
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel
from gpuclust.backends.numpy.simd.vector import item
from gpuclust.backends.protocol import Array

_BLOCK_ROWS = 64


def unfold(values: Array, starts: Array, squared: bool) -> Array:
    n = len(starts)
    matrix = np.empty((n, n))
    parallel_for(_unfold, n, 30 * n, read_only(values), starts, squared, matrix, multiple=_BLOCK_ROWS)
    return matrix


@parallel_kernel
def _unfold(part: Range, values: Array, starts: Array, squared: bool, matrix: Array) -> None:
    n = len(matrix)
    for first in range(part.start, part.stop, _BLOCK_ROWS):
        end = min(first + _BLOCK_ROWS, part.stop)
        # Below the diagonal, a block of rows is filled column by column, so that the values are read in runs.
        for j in range(end):
            for i in range(np.uint64(max(first, j + 1)), np.uint64(end)):
                value = np.float64(item(values, starts[j] + np.int64(i)))
                matrix[i, j] = value * value if squared else value
        for i in range(first, end):
            matrix[i, i] = 0.0
            above_diagonal = matrix[i, i + 1 :]
            source = values[starts[i] + i + 1 :]
            for j in range(n - i - 1):
                value = np.float64(source[j])
                above_diagonal[j] = value * value if squared else value
