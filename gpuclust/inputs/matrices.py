"""Checks of the distance matrices that hierarchies take."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends import numpy_backend
from gpuclust.backends.protocol import Array
from gpuclust.execution.job import Job
from gpuclust.inputs.precomputed import is_distance_matrix, place_precomputed, without_negatives
from gpuclust.warn import warn

NOT_POINTS = (
    'X looks like a distance matrix, but its rows are being taken as points. Pass metric="precomputed" if it is one'
)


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
    return without_negatives(job, job.place(values, "X")[0])


def place_square(job: Job, matrix: Array) -> Array:
    """Check and place a matrix of distances, which must be symmetric, with zeros on its diagonal."""
    return place_precomputed(job, matrix, square=True, symmetric=True)


def warn_if_distances(name: str, x: Array) -> None:
    """An estimator cannot tell its default metric from a chosen one, so it only warns."""
    if name == "euclidean" and looks_like_distances(x):
        warn(f"{NOT_POINTS}.")


def looks_like_distances(x: Array) -> bool:
    """Tell whether rows that are about to be taken as points form a distance matrix."""
    return is_distance_matrix(x, numpy_backend().block_side)
