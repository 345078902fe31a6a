"""LAPACK's solvers."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from gpuclust.backends.blas import SLOW_VALUES, blas_for_side, interruptibly
from gpuclust.backends.numpy import tuning
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import QrMode


def solve(a: Array, b: Array) -> Array:
    return interruptibly(np.linalg.solve, a, b)


def qr(matrix: Array, mode: QrMode) -> Array:
    return interruptibly(np.linalg.qr, matrix, mode=mode)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    return interruptibly(np.linalg.svd, matrix, full_matrices=False)


def eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    n = len(matrix)
    few = n >= tuning.EIGH_SUBSET_LEAST_ROWS and count <= n // tuning.EIGH_SUBSET_ROWS_PER_PAIR
    brief = matrix.size < 3 * SLOW_VALUES  # SciPy holds the GIL, which would keep Ctrl-C waiting.
    values = np.empty(0)
    with blas_for_side(n):
        if few and brief:
            values, vectors = _by_bisection(matrix, count)
        if len(values) < count:  # Bisection can lose eigenvalues that are equal.
            values, vectors = interruptibly(np.linalg.eigh, matrix)
    return values[::-1][:count].copy(), vectors.T[::-1][:count].copy()


def _by_bisection(matrix: Array, count: int) -> tuple[Array, Array]:
    n = len(matrix)
    unit = abs(matrix).max() or 1.0  # In a tiny matrix, bisection loses digits to underflow.
    values, vectors = scipy.linalg.eigh(matrix / unit, subset_by_index=(n - count, n - 1), check_finite=False)
    return values * unit, vectors
