"""Three ways to find the principal components in a kernel's feature space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.decomposition.axes import principal_axes, top_eigenpairs
from gpuclust.decomposition.kernels import Kernel
from gpuclust.execution.rows import Rows
from gpuclust.inputs.arrays import result_dtype
from gpuclust.linalg.lanczos import Accuracy, iterating_pays, leading_eigenpairs

_FEATURE_VALUES = 2**22  # Of a block of Nyström features.


class Embedding(NamedTuple):
    """A row's coordinates are `(features - origin) @ weights`, where its features are its kernel values with the
    training rows or the landmarks, or under a dot product the row itself. All is float64."""

    eigenvalues: Array  # On the host, and exactly 0 where only rounding is left. Perhaps fewer than were asked for.
    eigenvectors: Array  # (n, components)
    origin: Array
    weights: Array


def exact(kernel: Kernel, x: Array, y: Array, count: int, accuracy: Accuracy, dense: bool) -> Embedding:
    """Take the eigenvectors of the centred kernel matrix. `x` and `y` are the same rows, from `Kernel.place`."""
    job, backend, n = kernel.job, kernel.job.backend, len(x)
    if dense or not iterating_pays(n, count):
        way_out = 'Lower n_components with eigen_solver="auto", which works in tiles, or set n_landmarks.'
        job.require(4 * 8 * n * n, f"Decomposing the whole {n:,} × {n:,} kernel matrix", way_out)
        matrix = kernel.matrix(x, y).astype(np.float64, copy=False)
        origin = matrix.mean(axis=0)
        matrix -= origin
        matrix -= matrix.mean(axis=1)[:, None]
        values, vectors = backend.linalg.eigenpairs(matrix, count)
        values, norm = to_host(values), n * float(abs(origin).max())
    else:
        job.require(160 * n * (count + 8), f"Finding {count:,} components of {n:,} rows", "Lower n_components.")
        with kernel.operator(x) as times:
            origin = times(backend.xp.full((n, 1), 1 / n))[:, 0]
            norm = n * float(abs(origin).max())

            def centered_times(block: Array) -> Array:
                images = times(block - block.mean(axis=0))
                return images - images.mean(axis=0)

            values, vectors = leading_eigenpairs(backend, centered_times, n, count, accuracy._replace(norm=norm))
    values = _above_rounding(values, result_dtype(x), norm)
    # With weights that add up to zero, a new row's own mean drops out of the centring.
    weights = (vectors - vectors.mean(axis=1)[:, None]).T * job.move(_inverse_roots(values))
    return Embedding(values, vectors.T, origin, weights)


def linear(kernel: Kernel, x: Array, count: int) -> Embedding:
    """Under a dot product, kernel PCA is PCA: no n × n matrix is needed, and a large mean costs no digits."""
    job = kernel.job
    rows = Rows.place(job, x)
    squares, directions = principal_axes(job, rows, min(count, *x.shape))
    values, weights = _above_rounding(squares, np.float64), job.move(directions.T, np.float64)
    coordinates = job.backend.linalg.project(x, rows.means, weights)
    return Embedding(values, coordinates * job.move(_inverse_roots(values)), rows.means, weights * job.move(values > 0))


def nystroem(kernel: Kernel, x: Array, landmarks: Array, count: int) -> Embedding:
    """Take the PCA of the rows' projections on the landmarks' span in feature space (Williams and Seeger, 2001)."""
    job, backend, m, dtype = kernel.job, kernel.job.backend, len(landmarks), result_dtype(x)
    job.require(4 * 8 * m * m, f"Decomposing the kernel matrix of {m:,} landmarks", "Lower n_landmarks.")
    among = kernel.matrix(landmarks, landmarks).astype(np.float64, copy=False)
    spectrum, basis = backend.linalg.eigenpairs(among, m)
    roots = _inverse_roots(_above_rounding(to_host(spectrum), dtype))
    rank = max(1, int(np.count_nonzero(roots)))
    whitening, pivot = job.move(basis[:rank].T * job.move(roots[:rank])), among.mean(axis=0)

    sums, scatter = backend.xp.zeros(m), backend.xp.zeros((rank, rank))
    height, zeros = max(1, _FEATURE_VALUES // m), backend.xp.zeros(rank)
    for start in range(0, len(x), height):
        block = kernel.matrix(x[start : start + height], landmarks)
        sums += backend.linalg.column_moments(block, pivot)[0]
        features = backend.linalg.project(block, pivot, whitening.astype(dtype))
        scatter += backend.linalg.scatter(features, zeros, dtype)
    shift = sums @ whitening
    scatter -= backend.xp.outer(shift, shift) / len(x)

    values, directions = top_eigenpairs(backend, scatter, min(count, rank), dtype)
    values, origin = _above_rounding(values, dtype, len(x) * float(abs(pivot).max())), pivot + sums / len(x)
    weights = whitening @ directions.T * job.move(values > 0)
    coordinates = kernel.times(x, landmarks, weights) - origin @ weights
    return Embedding(values, coordinates * job.move(_inverse_roots(values)), origin, weights)


def _above_rounding(values: Array, dtype: type, norm: float = 0.0) -> Array:
    """Zero the eigenvalues that are negative or that rounding explains. `norm` is the matrix's before centring."""
    roundoff = float(np.finfo(dtype).eps)
    return np.where(values > max(max(2 * roundoff, 1e-12) * values[0], 2 * roundoff * norm), values, 0.0)


def _inverse_roots(values: Array) -> Array:
    return np.divide(1, np.sqrt(values), out=np.zeros_like(values), where=values > 0)
