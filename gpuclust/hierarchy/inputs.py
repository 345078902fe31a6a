"""Checks of the distance matrices that hierarchies take."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends import numpy_backend, to_host
from gpuclust.backends.protocol import Array
from gpuclust.data.job import Job
from gpuclust.data.metrics import place_precomputed
from gpuclust.warn import warn

NOT_POINTS = (
    'X looks like a distance matrix, but its rows are being taken as points. Pass metric="precomputed" if it is one'
)
_SKEW = 1e-4  # Of the largest distance. Float32 arithmetic can leave this much between a distance and its mirror.


def as_stored(limit: float, dtype: DTypeLike) -> float:
    """Return a limit on distances of this dtype that admits the limit itself: in float32, 0.1 is 0.1000000015."""
    with np.errstate(over="ignore"):
        stored = float(np.array(limit, dtype))
    return stored if limit < stored < math.inf else limit


def condensed_rows(length: int) -> int:
    """Return the number of rows that have this many pairs."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if length == 0 or n * (n - 1) // 2 != length:
        raise ValueError(
            f"A 1D X is a condensed distance matrix, of n(n − 1)/2 values for n >= 2, but X has {length}. "
            "If it holds points with a single feature, use X.reshape(-1, 1)."
        )
    return n


def place_condensed(job: Job, values: Array) -> Array:
    values = job.place(values, "X")[0]
    if float(values.min()) < 0:
        raise ValueError(f"Negative values in data: distance {int(values.argmin())} of the condensed X is below zero.")
    return values


def place_square(job: Job, matrix: Array) -> Array:
    """Check and place a matrix of distances, which must be symmetric, with zeros on its diagonal."""
    matrix = place_precomputed(job, matrix, square=True)
    if place := _first_fault(matrix, job.backend.block_side):
        i, j = place
        if i == j:
            raise ValueError(
                f"A distance matrix has zeros on its diagonal, but X[{i}, {i}] is {float(matrix[i, i]):g}."
            )
        found = f"X[{i}, {j}] is {float(matrix[i, j]):g} and X[{j}, {i}] is {float(matrix[j, i]):g}"
        raise ValueError(f"A distance matrix is symmetric, but {found}. Use (X + X.T) / 2 for the mean of the two.")
    return matrix


def warn_if_distances(name: str, x: Array) -> None:
    """An estimator cannot tell its default metric from a chosen one, so it only warns."""
    if name == "euclidean" and looks_like_distances(x):
        warn(f"{NOT_POINTS}.")


def looks_like_distances(x: Array) -> bool:
    """Tell whether rows that are about to be taken as points form a distance matrix."""
    if x.shape[0] != x.shape[1] or not 0 <= float(x.min()) < float(x.max()) < math.inf:
        return False
    return _first_fault(x, numpy_backend().block_side) is None


def _first_fault(matrix: Array, block: int) -> tuple[int, int] | None:
    n, diagonal = len(matrix), to_host(matrix.diagonal())
    tolerance = _SKEW * float(matrix[0].max())  # By the triangle inequality, at least half of the largest.
    if diagonal.max() > tolerance:
        return (int(diagonal.argmax()),) * 2
    for i in range(0, n, block):
        for j in range(i, n, block):
            skew = abs(matrix[i : i + block, j : j + block] - matrix[j : j + block, i : i + block].T)
            if float(skew.max()) > tolerance:
                down, across = divmod(int(skew.argmax()), skew.shape[1])
                return i + down, j + across
    return None
