"""The principal axes of rows in chunks: the quickest method that resolves the axes asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blas import blas_for_side, interruptibly, single_threaded_blas
from gpuclust.backends.protocol import Array, Backend
from gpuclust.data.rows import Chunk, Rows
from gpuclust.decomposition.eigen import Accuracy, block_size, iterating_pays, leading_eigenpairs

# Products square the spread of the singular values. Below this share of the largest, an eigenvalue of products that
# were rounded to each dtype keeps fewer than three digits for sure.
_RESOLUTION: dict[type, float] = {np.float32: 1e-4, np.float64: 1e-12}
_FREE_DOUBLES = 32  # Up to this many features, float64 products take little longer than float32 ones.
# Shares of the largest eigenvalue. With none between these two, the faint axes can be found by themselves.
_CLEAR, _FAINT = 1e-6, 1e-10
_ROUNDING = 1e-24  # Products with axes that are fainter than this round about as an SVD of the rows would.
_ALIKE = 1e-4  # So do those with axes that are all within this share of each other.
_QR_VALUES = 2**21


class Axes(NamedTuple):
    squares: Array  # The rows' sum of squares along each axis, falling, in float64 on the host.
    directions: Array  # As rows.


def principal_axes(rows: Rows, count: int, n_kept: Callable[[Array], int] = len) -> Axes:
    """Return the first `count` axes. `n_kept(squares)` says how many of them must be accurate."""
    rank = min(rows.n_rows - 1, int((rows.variances > 0).sum()))  # Later axes are known to hold nothing.

    def resolved(squares: Array, dtype: type, first: int = 0) -> bool:
        """Judge products of the whole rows with their parts along the axes from `first` on."""
        last = min(n_kept(squares), rank) - 1
        floor = _RESOLUTION[dtype] * squares[0] ** 0.5 * squares[first] ** 0.5
        return last < first or squares[last] >= min(floor, _ALIKE * squares[first])

    if rows.n_rows >= rows.n_features or count <= rows.n_rows // 2:
        single = rows.center_dtype == np.float32 and rows.n_features > _FREE_DOUBLES
        for dtype in (np.float32, np.float64) if single else (np.float64,):
            axes = by_products(rows, count, dtype)
            if resolved(axes.squares, dtype):
                return axes
        top, n_clear = axes.squares[0], int((axes.squares > _CLEAR * axes.squares[0]).sum())
        if rows.n_rows >= rows.n_features and axes.squares[n_clear] < _FAINT * top:
            axes = _with_faint_axes(rows, Axes(axes.squares[:n_clear], axes.directions[:n_clear]), count)
            if axes.squares[n_clear] < _ROUNDING * top or resolved(axes.squares, np.float64, n_clear):
                return axes
    return by_svd(rows, count)


def by_products(rows: Rows, count: int, dtype: type) -> Axes:
    """Take the eigenvectors of the products of the columns, or of the rows if they are fewer."""
    backend, n, d, mean = rows.backend, rows.n_rows, rows.n_features, rows.means
    whole = rows.at_hand()
    # The matrix of products would cost more than the usual dozen passes, or need rows that are not at hand.
    if min(n, d) > 200 * block_size(count) or (n < d and whole is None):

        def times(vectors: Array) -> Array:
            return rows.total(_scatter_times, mean, vectors, dtype)

        squares, directions = leading_eigenpairs(backend, times, d, count, Accuracy.of(dtype))
    elif n >= d or whole is None:
        squares, directions = top_eigenpairs(backend, rows.total(_scatter, mean, dtype), count, dtype)
    else:
        centered = backend.decomposition.center(whole.x, mean, dtype)
        products = backend.decomposition.lapack(backend.xp.matmul, centered, centered.T).astype(np.float64, copy=False)
        mixes = top_eigenpairs(backend, products, count, dtype)[1]
        return _decomposed(backend, mixes.astype(dtype) @ centered, count)
    return Axes(np.maximum(squares, 0), directions)


def _with_faint_axes(rows: Rows, clear: Axes, count: int) -> Axes:
    """Add the axes that dependent columns or a far outlier leave far below the `clear` ones, in one more pass.

    One factor of each product is a projected row, so rounding shrinks by the root of the faint axes' share.
    Rounding leaves a trace of the clear axes in the rest, which is measured and taken out (a Schur complement).
    """
    backend, known = rows.backend, to_host(clear.directions)
    with single_threaded_blas():
        rest = interruptibly(np.linalg.qr, known.T, mode="complete").Q[:, len(known) :]
        images = to_host(rows.total(_scatter_times, rows.means, rest, np.float64))
        coupling = known @ images
        traces = coupling / clear.squares[:, None]
        faint = backend.asarray(rest.T @ images - coupling.T @ traces)
        squares, mixes = map(to_host, backend.decomposition.eigenpairs(faint, count - len(known)))
        directions = np.concatenate([known + traces @ rest.T, mixes @ (rest.T - traces.T @ known)])
    return Axes(np.concatenate([clear.squares, np.maximum(squares, 0)]), backend.asarray(directions))


def by_svd(rows: Rows, count: int) -> Axes:
    """Take the singular vectors of the centred rows, which keeps twice the digits of the smallest axes."""
    return _decomposed(rows.backend, rows.backend.asarray(rows.total(_triangle, rows.means).rows), count)


def top_eigenpairs(backend: Backend, matrix: Array, count: int, dtype: type) -> tuple[Array, Array]:
    """Return a stored matrix's largest eigenvalues, on the host, and their vectors, as accurate as `dtype` is."""
    if iterating_pays(len(matrix), count):
        return leading_eigenpairs(backend, lambda block: matrix @ block, len(matrix), count, Accuracy.of(dtype))
    values, vectors = backend.decomposition.eigenpairs(matrix, count)
    return to_host(values), vectors


def signs(backend: Backend, vectors: Array) -> Array:
    """Return the column of ±1 that makes each row's largest entry positive, as scikit-learn has it."""
    xp = backend.xp
    return xp.where(vectors.max(axis=1) >= -vectors.min(axis=1), 1.0, -1.0)[:, None]


def _decomposed(backend: Backend, matrix: Array, count: int) -> Axes:
    tall = matrix.T.astype(np.float64, copy=False)  # LAPACK is quicker on that than on a wide one.
    with blas_for_side(min(tall.shape)):
        columns, singular, _ = backend.decomposition.lapack(backend.xp.linalg.svd, tall, full_matrices=False)
    return Axes(to_host(singular[:count]) ** 2, columns.T[:count])


# Steps that run on one chunk.


class _Triangle(NamedTuple):
    """At most d rows with the same singular values and axes as some centred rows: the R of their QR."""

    rows: Array

    def __add__(self, other: _Triangle) -> _Triangle:  # type: ignore[override]
        return _Triangle(np.linalg.qr(np.concatenate([to_host(self.rows), to_host(other.rows)]), mode="r"))


def _scatter(chunk: Chunk, mean: Array, dtype: type) -> Array:
    return chunk.backend.decomposition.scatter(chunk.x, chunk.backend.asarray(mean), dtype)


def _scatter_times(chunk: Chunk, mean: Array, vectors: Array, dtype: type) -> Array:
    backend = chunk.backend
    return backend.decomposition.scatter_times(chunk.x, backend.asarray(mean), backend.asarray(vectors), dtype)


def _triangle(chunk: Chunk, mean: Array) -> _Triangle:
    xp, (n, d), mean = chunk.backend.xp, chunk.x.shape, chunk.backend.asarray(mean)
    height, reduced = max(8 * d, _QR_VALUES // d), xp.zeros((0, d))
    for start in range(0, n, height):
        block = chunk.backend.decomposition.center(chunk.x[start : start + height], mean, np.float64)
        reduced = xp.concatenate([reduced, block]) if start else block
        if len(reduced) > d:
            reduced = chunk.backend.decomposition.lapack(xp.linalg.qr, reduced, mode="r")
    return _Triangle(reduced)
