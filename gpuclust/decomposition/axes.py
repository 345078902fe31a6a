"""The principal axes of rows in chunks: the quickest method that resolves the axes asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blas import blas_for_side, single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.decomposition.forecast import Forecast
from gpuclust.decomposition.small_eigenpairs import Split, faint_products, with_faint_axes
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.linalg.lanczos import Accuracy, iterating_pays, leading_eigenpairs

# Products square the spread of the singular values. Below this share of the largest, an eigenvalue of products that
# were rounded to each dtype keeps fewer than three digits for sure.
_RESOLUTION: dict[type, float] = {np.float32: 1e-4, np.float64: 1e-12}
_FREE_DOUBLES = 32  # Up to this many features, float64 products take little longer than float32 ones.
_SLAB_VALUES = 2**21


class Axes(NamedTuple):
    squares: Array  # The rows' sum of squares along each axis, falling, in float64 on the host.
    directions: Array  # As rows.


def principal_axes(job: Job, rows: Rows, count: int, n_kept: Callable[[Array], int] = len, svd: bool = False) -> Axes:
    """Return the first `count` axes. `n_kept(squares)` says how many of them must be accurate."""
    n, d = rows.n_rows, rows.n_features
    rank = min(n - 1, int((rows.variances > 0).sum()))  # Later axes are known to hold nothing.
    svd = svd or (n < d and count > n // 2)
    if svd or (axes := _without_svd(rows, count, lambda squares: min(n_kept(squares), rank))) is None:
        way_out = 'Lower n_components to at most the rank of X, with svd_solver="auto".'
        job.require(32 * min(n, d) * d, f"The singular value decomposition of {n:,} × {d:,} values", way_out)
        axes = by_svd(rows, count)
    axes.squares[rank:] = 0
    return axes


def _without_svd(rows: Rows, count: int, n_kept: Callable[[Array], int]) -> Axes | None:
    """Take products in the least precision that will do. None says that they miss faint axes of wide, distant rows."""
    n, d = rows.n_rows, rows.n_features
    forecast = Forecast(rows, count)

    def resolved(squares: Array, dtype: type = np.float64) -> bool:
        last = n_kept(squares[:count]) - 1
        return last < 0 or squares[last] >= _RESOLUTION[dtype] * squares[0]

    if rows.center_dtype == np.float32 and d > _FREE_DOUBLES and resolved(forecast.squares, np.float32):
        axes = by_products(rows, count, np.float32, forecast.passes_pay(np.float32))
        if resolved(axes.squares, np.float32):
            return axes
    iterate = forecast.passes_pay(np.float64)
    if n >= d or iterate or rows.at_hand() is None:
        axes = by_products(rows, count, np.float64, iterate)
        if resolved(axes.squares):
            return axes
        if n >= d:
            return Axes(*with_faint_axes(rows.backend, partial(rows.total, faint_products, rows.means), *axes))
    whole = rows.at_hand()
    return None if whole is None else _by_row_products(whole, rows.means, count, np.float64, resolved)


def by_products(rows: Rows, count: int, dtype: type, iterate: bool = False) -> Axes:
    """Take the eigenvectors of the products of the columns, or of the rows if they are fewer.

    To `iterate` is to multiply by the rows again and again, with neither matrix.
    """
    backend, d, mean = rows.backend, rows.n_features, rows.means
    if rows.n_rows >= d and not iterate:
        squares, directions = top_eigenpairs(backend, rows.total(_scatter, mean, dtype), count, dtype)
    elif not iterate and (whole := rows.at_hand()) is not None:
        return _by_row_products(whole, mean, count, dtype)
    else:
        times = partial(rows.total, _scatter_times, mean, dtype)
        with single_threaded_blas():  # After the search's small products, its threads would spin through each pass.
            squares, directions = leading_eigenpairs(backend, times, d, count, Accuracy.of(dtype))
    return Axes(np.maximum(squares, 0), directions)


def _by_row_products(
    whole: Chunk, mean: Array, count: int, dtype: type, resolved: Callable[[Array], bool] | None = None
) -> Axes:
    """Find the axes of the transposed rows, each of which mixes the rows into one of their own axes."""
    backend, xp = whole.backend, whole.backend.xp
    centered = backend.linalg.center(whole.x, mean, dtype)
    products = backend.linalg.lapack(xp.matmul, centered, centered.T).astype(np.float64, copy=False)
    squares, mixes = top_eigenpairs(backend, products, count, dtype)
    if resolved and not resolved(squares):
        mixes = with_faint_axes(backend, partial(_faint_row_products, backend, centered), squares, mixes)[1]
    return _decomposed(backend, mixes.astype(dtype) @ centered, count)


def _faint_row_products(backend: Backend, centered: Array, split: Split) -> Array:
    """Transpose a slab of columns at a time, which spares a second copy of them all."""
    n, d = centered.shape
    width = max(2 * n, _SLAB_VALUES // n)
    slabs = (Chunk(backend, backend.asarray(centered[:, i : i + width].T), None) for i in range(0, d, width))
    return sum(faint_products(slab, backend.xp.zeros(n), split) for slab in slabs)


def by_svd(rows: Rows, count: int) -> Axes:
    """Take the singular vectors of the centred rows, which keeps twice the digits of the smallest axes."""
    return _decomposed(rows.backend, rows.backend.asarray(rows.total(_triangle, rows.means).rows), count)


def top_eigenpairs(backend: Backend, matrix: Array, count: int, dtype: type) -> tuple[Array, Array]:
    """Return a stored matrix's largest eigenvalues, on the host, and their vectors, as accurate as `dtype` is."""
    if iterating_pays(len(matrix), count):
        with blas_for_side(len(matrix) // 4):  # Iterating is far less work than factoring.
            return leading_eigenpairs(backend, lambda block: matrix @ block, len(matrix), count, Accuracy.of(dtype))
    values, vectors = backend.linalg.eigenpairs(matrix, count)
    return to_host(values), vectors


def signs(backend: Backend, vectors: Array) -> Array:
    """Return the column of ±1 that makes each row's largest entry positive, as scikit-learn has it."""
    xp = backend.xp
    return xp.where(vectors.max(axis=1) >= -vectors.min(axis=1), 1.0, -1.0)[:, None]


def _decomposed(backend: Backend, matrix: Array, count: int) -> Axes:
    tall = matrix.T.astype(np.float64, copy=False)  # LAPACK is quicker on that than on a wide one.
    with blas_for_side(min(tall.shape)):
        columns, singular, _ = backend.linalg.lapack(backend.xp.linalg.svd, tall, full_matrices=False)
    return Axes(to_host(singular[:count]) ** 2, columns.T[:count])


# Steps that run on one chunk.


class _Triangle(NamedTuple):
    """At most d rows with the same singular values and axes as some centred rows: the R of their QR."""

    rows: Array

    def __add__(self, other: _Triangle) -> _Triangle:  # type: ignore[override]
        return _Triangle(np.linalg.qr(np.concatenate([to_host(self.rows), to_host(other.rows)]), mode="r"))


def _scatter(chunk: Chunk, mean: Array, dtype: type) -> Array:
    return chunk.backend.linalg.scatter(chunk.x, chunk.backend.asarray(mean), dtype)


def _scatter_times(chunk: Chunk, mean: Array, dtype: type, vectors: Array) -> Array:
    backend = chunk.backend
    mean, vectors = backend.asarray(mean), backend.asarray(vectors, dtype)
    return backend.linalg.total(lambda rows: rows.T @ (rows @ vectors), vectors.shape, chunk.x, mean, dtype)


def _triangle(chunk: Chunk, mean: Array) -> _Triangle:
    xp, (n, d), mean = chunk.backend.xp, chunk.x.shape, chunk.backend.asarray(mean)
    height, reduced = max(8 * d, _SLAB_VALUES // d), xp.zeros((0, d))
    for start in range(0, n, height):
        block = chunk.backend.linalg.center(chunk.x[start : start + height], mean, np.float64)
        reduced = xp.concatenate([reduced, block]) if start else block
        if len(reduced) > d:
            reduced = chunk.backend.linalg.lapack(xp.linalg.qr, reduced, mode="r")
    return _Triangle(reduced)
