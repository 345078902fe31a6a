"""Products of centred rows. Each thread centres a block that fits its cache, and hands that to BLAS."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from gpuclust.backends.blas import SLOW_VALUES, blas_for_side, interruptibly, single_threaded_blas
from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.linalg.kernel_matrix import kernel_matrix, kernel_operator, kernel_times
from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import kernel
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    parallel_map,
    split,
)
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, item, load, load_wide, put, store
from gpuclust.backends.numpy.tuning import LEAST_WORK_PER_TASK
from gpuclust.backends.protocol import Array

__all__ = [
    "center",
    "eigenpairs",
    "kernel_matrix",
    "kernel_operator",
    "kernel_times",
    "lapack",
    "project",
    "scatter",
    "total",
]

_BLOCK_VALUES = 2**16
_SHARES, _PARTIAL_BYTES = 32, 2**27  # The most partial sums at a time, and the memory that they may always take.


def center(x: Array, mean: Array, dtype: DTypeLike) -> Array:
    out, means = np.empty(x.shape, dtype), _repeated(mean)
    parallel_map(lambda part: _subtract(frozen(x[part]), means, out[part]), split(len(x), 10 * x.shape[1]))
    return out


def scatter(x: Array, mean: Array, dtype: DTypeLike) -> Array:
    return total(lambda rows: rows.T @ rows, (x.shape[1], x.shape[1]), x, mean, dtype)


def project(x: Array, mean: Array, axes: Array) -> Array:
    out, means = np.empty((len(x), axes.shape[1]), axes.dtype), _repeated(mean)
    row_blocks = blocks(len(x), max(_BLOCK_VALUES // x.shape[1], min(4 * axes.shape[1], 512), 1))
    ready = x.dtype == axes.dtype and not mean.any()

    def task(share: slice) -> None:
        buffer = np.empty((row_blocks[0].stop, x.shape[1]), axes.dtype)
        for block in row_blocks[share]:
            np.matmul(x[block] if ready else _centered(x[block], means, buffer), axes, out=out[block])

    with _blas_for(x.size * axes.shape[1]):
        parallel_map(task, split(len(row_blocks), x[row_blocks[0]].size * (axes.shape[1] + 20)))
    return out


lapack = interruptibly


def eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    n, values = len(matrix), np.empty(0)
    with blas_for_side(n):
        # For more, divide and conquer finds them all in less time. SciPy holds the GIL, so it gets no long job.
        if n >= 64 and count <= n // 6 and matrix.size < 3 * SLOW_VALUES:
            unit = abs(matrix).max() or 1.0  # In a tiny matrix, bisection loses digits to underflow.
            values, vectors = scipy.linalg.eigh(matrix / unit, subset_by_index=(n - count, n - 1), check_finite=False)
            values *= unit
        if len(values) < count:  # Bisection can also lose eigenvalues that are equal.
            values, vectors = interruptibly(np.linalg.eigh, matrix)
    return values[::-1][:count].copy(), vectors.T[::-1][:count].copy()


def total(product: Callable[[Array], Array], shape: tuple[int, int], x: Array, mean: Array, dtype: DTypeLike) -> Array:
    """The blocks, and the order of their sum, do not depend on the number of threads."""
    (n, d), means = x.shape, _repeated(mean)
    row_blocks = blocks(n, max(min(_BLOCK_VALUES // d, 4096), min(4 * shape[1], 1024), 128))
    size = shape[0] * shape[1]
    work = row_blocks[0].stop * (size + 20 * d)  # Of a block.
    at_once = max(2, min(_SHARES, max(_PARTIAL_BYTES, x.nbytes // 2) // (8 * size)))
    per_share = min(max(math.ceil(len(row_blocks) / at_once), 4 * LEAST_WORK_PER_TASK / work), 2 * MOST_WORK / work)
    shares, sums = blocks(len(row_blocks), math.ceil(per_share)), np.zeros(shape)

    def task(share: slice) -> Array:
        buffer = np.empty((row_blocks[0].stop, d), dtype)
        products = (product(_centered(x[block], means, buffer)) for block in row_blocks[share])
        return reduce(operator.iadd, products, next(products).astype(np.float64, copy=False))

    with _blas_for(n * size):
        for wave in blocks(len(shares), at_once):
            sums = reduce(operator.iadd, parallel_map(task, shares[wave]), sums)
    return sums


def _blas_for(work: int) -> AbstractContextManager[object]:
    """Hold BLAS to one thread. It starts no others for a tiny product, which takes less time than saying so."""
    return single_threaded_blas() if work > 2**16 else nullcontext()


def _repeated(mean: Array) -> Array:
    """Narrow rows are centred several at a time, to fill the vectors."""
    return mean[None].repeat(WIDE_LANES if len(mean) < 256 else 1, 0).ravel()


def _centered(rows: Array, means: Array, buffer: Array) -> Array:
    _subtract(frozen(rows), means, buffer)
    return buffer[: len(rows)]


@kernel
def _subtract(rows: Array, means: Array, out: Array) -> None:
    for start in range(0, rows.size, len(means)):
        count = min(len(means), rows.size - start)
        whole = count - count % WIDE_LANES
        for f in range(0, whole, WIDE_LANES):
            store(out, start + f, load_wide(rows, start + f) - load(means, f))
        for f in range(whole, count):
            put(out, start + f, item(rows, start + f) - item(means, f))
