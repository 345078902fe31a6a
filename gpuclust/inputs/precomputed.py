"""The one check of distances that the user has computed.

Arithmetic leaves a matrix a little off: `1 - cosine_similarity(X)` has −4e-16 on its diagonal, and a float32 product
leaves far more. Such entries are set to zero, in a copy. Anything larger is a fault, and is named.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from gpuclust.backends import numpy_backend, to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.job import Job, describe
from gpuclust.inputs.arrays import result_dtype

NOT_POINTS = (
    'X looks like a distance matrix, but its rows are being taken as points. Pass metric="precomputed" if it is one'
)
_SAMPLED_ROWS = 16
_SAMPLED_VALUES = 4096
_FLOAT32_ERROR = 2e-6  # Of 1 − similarity, however small the result.


class Rounding(NamedTuple):
    """What float32 arithmetic can leave in a matrix. It may have been used whatever the dtype is now."""

    entry: float  # Below zero.
    diagonal: float  # Larger, since it is often the square root of an error.

    @classmethod
    def of(cls, distances: Array) -> Rounding:
        """Judge by the median of a sample, which a large stand-in for "far" does not move as it would the maximum."""
        wanted = _SAMPLED_ROWS if distances.ndim == 2 else _SAMPLED_VALUES
        sample = to_host(distances[:: max(1, len(distances) // wanted)]).astype(np.float64)
        if sample.ndim == 2 and distances.shape[0] == distances.shape[1]:
            sample[np.arange(len(sample)), _sampled_rows(len(distances))] = 0
        sample = sample[(sample > 0) & (sample < np.inf)]
        usual = float(np.median(sample)) if len(sample) else 0.0
        least = 8 * float(np.finfo(distances.dtype).eps)  # Where most rows are equal, the median is an error too.
        entry = max(least, 1e-4 * usual, min(_FLOAT32_ERROR, 1e-2 * usual))
        return cls(entry, max(entry, 2e-3 * usual))


def as_stored(limit: float, dtype: DTypeLike) -> float:
    """Return a limit on distances of this dtype that admits the limit itself: in float32, 0.1 is 0.1000000015."""
    with np.errstate(over="ignore"):
        stored = float(np.array(limit, dtype))
    return stored if limit < stored < math.inf else limit


def filled_in(graph: Any) -> Array:
    """Return a canonical CSR matrix as a dense one, for a method that needs the distance between every two rows."""
    if unknown := _unknown_pair(graph):
        raise ValueError(
            f"X is a sparse matrix with no distance at {describe(unknown)}, and this method needs every distance. "
            "What a graph of neighbours leaves out is far, not zero. Pass the rows themselves and their metric, or "
            "X.toarray() if the entries left out are zeros."
        )
    return graph.toarray()


def place_matrix(job: Job, matrix: Array, *, square: bool, symmetric: bool = False) -> Array:
    """Check and place a dense matrix of finite distances. A `square` one is from some rows to those same rows."""
    if square:
        check_square(matrix)
    matrix = job.place(matrix, "X")[0]
    if off_zero := square and bool(matrix.diagonal().any()):
        refuse_similarities(matrix)
        _check_diagonal(matrix)
    placed = without_negatives(job, matrix)
    if off_zero:
        placed = _copy(job, matrix) if placed is matrix else placed
        job.backend.xp.fill_diagonal(placed, 0)
    if symmetric:
        check_symmetric(placed, job.backend.block_side)
    return placed


def place_graph(job: Job, matrix: Array, *, square: bool) -> Array:
    """Do the same for a search of neighbours, where infinity means "not linked" and the diagonal is taken as given."""
    matrix = job.move(matrix, result_dtype(matrix))
    if square:
        check_square(matrix)
        refuse_similarities(matrix)
    return without_negatives(job, matrix)


def place_sparse_graph(graph: Any, *, square: bool) -> Any:
    """Do the same for a CSR matrix. A square one gains a diagonal where it has none."""
    if square:
        check_square(graph)
    entries = graph.tocoo()
    if entries.data.min(initial=0) < 0 and (negative := entries.data < -Rounding.of(entries.data).entry).any():
        where = describe((entries.row[negative.argmax()], entries.col[negative.argmax()]))
        raise ValueError(f"Negative values in data: the precomputed distance at {where} is below zero.")
    diagonal = np.arange(graph.shape[0] if square else 0, dtype=entries.row.dtype)
    values = np.append(entries.data.clip(0), np.zeros(len(diagonal)))
    places = np.append(entries.row, diagonal), np.append(entries.col, diagonal)
    return csr_array((values, places), graph.shape)


def check_square(matrix: Any) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f'With metric="precomputed", X must be a square matrix; got shape {matrix.shape}.')


def refuse_similarities(matrix: Array) -> None:
    """A similarity matrix is one whose rows are greatest on the diagonal."""
    picked = _sampled_rows(len(matrix))
    diagonal = to_host(matrix.diagonal())[picked]
    if not (np.isfinite(diagonal) & (diagonal > 0)).all():
        return
    rows = to_host(matrix[:: picked.step]).astype(np.float64)
    if (diagonal >= 0.999 * rows.max(axis=1)).all() and (0.999 * diagonal > rows.min(axis=1)).any():
        raise ValueError(
            f"X looks like a similarity matrix: it has a non-zero diagonal (X[0, 0] is {diagonal[0]:g}), and no "
            "greater values. A distance matrix has zeros on its diagonal. Convert it first, as in 1 - X."
        )


def without_negatives(job: Job, distances: Array) -> Array:
    """Return placed distances, of one or two dimensions, with zero in the place of what was rounded below it."""
    if (least := float(distances.min())) >= 0:
        return distances
    if np.isnan(least):
        raise ValueError(f"X contains NaN at {job.locate(distances != distances)}. Drop or fill such values.")
    if least < -(allowed := Rounding.of(distances).entry):
        where = job.first_true(distances < -allowed)
        which = f"the precomputed distance at {describe(where)}"
        if distances.ndim == 1:
            which = f"distance {where[0]} of the condensed X"
        raise ValueError(f"Negative values in data: {which} is below zero ({float(distances[where]):g}).")
    copy = _copy(job, distances)
    return job.backend.xp.maximum(copy, 0, out=copy)


def check_symmetric(matrix: Any, block_side: int) -> None:
    if issparse(matrix):
        mirror = matrix.T.tocsr()
        same = np.array_equal(matrix.indptr, mirror.indptr) and np.array_equal(matrix.indices, mirror.indices)
        if not (same and np.allclose(matrix.data, mirror.data, 1e-4, Rounding.of(matrix.data).diagonal)):
            raise ValueError("HDBSCAN needs a symmetric matrix of distances. For a sparse graph, pass X.maximum(X.T).")
    elif place := _first_asymmetry(matrix, block_side):
        i, j = place
        found = f"X[{i}, {j}] is {float(matrix[i, j]):g} and X[{j}, {i}] is {float(matrix[j, i]):g}"
        raise ValueError(f"A distance matrix is symmetric, but {found}. Use (X + X.T) / 2 for the mean of the two.")


def is_distance_matrix(x: Array) -> bool:
    """Tell whether rows would pass as a symmetric matrix of distances, not all of them zero."""
    if x.shape[0] != x.shape[1] or not (largest := float(x.max())) < np.inf:
        return False
    rounding = Rounding.of(x)
    if largest <= 10 * rounding.diagonal:
        return False
    if float(x.min()) < -rounding.entry or float(x.diagonal().max()) > rounding.diagonal:
        return False
    return _first_asymmetry(x, numpy_backend().block_side) is None


def _check_diagonal(matrix: Array) -> None:
    diagonal = to_host(matrix.diagonal())
    if diagonal[i := int(diagonal.argmax())] > Rounding.of(matrix).diagonal:
        raise ValueError(
            f"X has a non-zero diagonal: X[{i}, {i}] is {diagonal[i]:g}. A distance matrix has zeros on its diagonal. "
            "If X holds similarities or a kernel, convert them to distances first."
        )


def _first_asymmetry(matrix: Array, block_side: int) -> tuple[int, int] | None:
    allowed = Rounding.of(matrix).diagonal  # Equal rows get the same error as a row and itself.
    for i in range(0, len(matrix), block_side):
        for j in range(i, len(matrix), block_side):
            block = matrix[i : i + block_side, j : j + block_side]
            mirror = matrix[j : j + block_side, i : i + block_side].T
            if not bool((block != mirror).any()):
                continue
            with np.errstate(invalid="ignore"):  # Two infinities agree, and their difference fails both tests.
                gaps = abs(block - mirror)
                skewed = (gaps > allowed) & (gaps >= 1e-4 * block)
            if bool(skewed.any()):
                down, across = divmod(int(skewed.argmax()), skewed.shape[1])
                return i + down, j + across
    return None


def _sampled_rows(n: int) -> range:
    return range(0, n, max(1, n // _SAMPLED_ROWS))


def _copy(job: Job, distances: Array) -> Array:
    what = "A copy of X with its rounding errors set to zero"
    job.require(distances.nbytes, what, "Set its diagonal and its negative values to zero first.")
    return distances.copy()


def _unknown_pair(rows: Any) -> tuple[int, int] | None:
    """Return a place that a sparse matrix leaves out, unless it is a zero: one between two equal rows."""
    n, m = rows.shape
    # Equal rows have equal products with any vector, and others as good as never do.
    fingerprints = rows @ np.random.default_rng(0).random(m)
    for i in np.flatnonzero(np.diff(rows.indptr) < m):
        absent = np.setdiff1d(np.arange(m), rows.indices[rows.indptr[i] : rows.indptr[i + 1]])
        unknown = absent[~np.isclose(fingerprints[absent], fingerprints[i], rtol=1e-12, atol=0)] if n == m else absent
        if len(unknown):
            return int(i), int(unknown[0])
    return None
