"""Axes that a steep spectrum, dependent columns or a far outlier leave too faint for products of the rows to resolve.

One more pass multiplies only the rows' faint parts, which then round about as they would in an SVD. The first pass left
a trace of the clear axes in those parts, which is measured and taken out (a Schur complement).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blas import blas_for_side
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.execution.rows import Chunk

_CLEAR = 1e-8  # Axes with this share of the largest one's squares keep eight digits in float64 products.
_ROUNDING = 1e-14  # Parts that are all fainter than this keep their digits in any basis.


class Split(NamedTuple):
    basis: Array  # Orthonormal columns: first the clear axes, and then the faint ones.
    n_clear: int
    graded: bool  # Whether the faint axes stand out from rounding, so that their products must be kept apart.


def with_faint_axes(
    backend: Backend, measure: Callable[[Split], Array], squares: Array, directions: Array, floor: float = 0.0
) -> tuple[Array, Array]:
    """Find again the faint ones among the leading eigenpairs of float64 products, and return them all.

    `measure` returns `basis.T @ products @ basis[:, n_clear:]`. Squares under `floor` are the first pass's rounding.
    """
    xp, (count, d), floor = backend.xp, directions.shape, floor or _ROUNDING * squares[0]
    n_clear = int((squares > _CLEAR * squares[0]).sum())
    if n_clear == count or squares[0] <= floor:
        return squares, directions
    with blas_for_side(d):
        if count < d:
            complete = backend.linalg.lapack(xp.linalg.qr, directions.T, mode="complete")[0]
            directions = xp.concatenate([directions, complete.T[count:]])
        clear, faint = directions[:n_clear], directions[n_clear:]
        products = backend.asarray(measure(Split(directions.T, n_clear, bool(squares[n_clear] > floor))))
        traces = products[:n_clear] / backend.asarray(squares[:n_clear, None])
        rest = products[n_clear:] - products[:n_clear].T @ traces
        # Its rows fall in size, and each kept its own digits. So the same step on this matrix needs no further pass.
        values, mixes = backend.linalg.eigenpairs(rest, count - n_clear)
        values, mixes = with_faint_axes(backend, partial(_of_matrix, rest), to_host(values), mixes, floor)
        directions = xp.concatenate([clear + traces @ faint, mixes @ faint - (mixes @ traces.T) @ clear])
    # Rounding may swap two equal values at the seam.
    return np.minimum.accumulate(np.concatenate([squares[:n_clear], np.maximum(values, 0)])), directions


def _of_matrix(matrix: Array, split: Split) -> Array:
    return split.basis.T @ (matrix @ split.basis[:, split.n_clear :])


# A step that runs on one chunk.


def faint_products(chunk: Chunk, mean: Array, split: Split) -> Array:
    """Measure the rows for `with_faint_axes`. Where the clear axes are few, subtracting them is the quicker way."""
    backend, xp, (basis, n_clear, graded) = chunk.backend, chunk.backend.xp, split
    mean, clear, faint = map(backend.asarray, (mean, basis[:, :n_clear], basis[:, n_clear:]))
    d, n_faint = faint.shape

    def of_parts(rows: Array) -> Array:
        parts = rows @ faint
        coupling = (rows @ clear).T @ parts if n_clear < n_faint else clear.T @ (rows.T @ parts)
        return xp.concatenate([coupling, parts.T @ parts])

    def of_remainders(rows: Array) -> Array:
        coordinates = rows @ clear
        rows -= coordinates @ clear.T
        return xp.concatenate([coordinates.T @ rows, rows.T @ rows])

    if graded or 4 * n_clear > d:
        return backend.linalg.total(of_parts, (d, n_faint), chunk.x, mean, np.float64)
    products = backend.linalg.total(of_remainders, (n_clear + d, d), chunk.x, mean, np.float64) @ faint
    return xp.concatenate([products[:n_clear], faint.T @ products[n_clear:]])
