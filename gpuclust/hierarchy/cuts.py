"""Flat clusters from a linkage matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends import cuda_backend, is_on_device, to_host
from gpuclust.backends.protocol import Array
from gpuclust.inputs.arrays import as_floats
from gpuclust.inputs.parameters import check_n_clusters, check_number
from gpuclust.inputs.precomputed import as_stored
from gpuclust.sequential.dendrogram import FlatClusters, flat_clusters


def cut(Z: Any, n_clusters: int | None = None, *, distance: float | None = None) -> Array:
    """Cut a hierarchy into flat clusters.

    Parameters
    ----------
    Z : array of shape (n − 1, 4)
        A linkage matrix.
    n_clusters : int
        Undo the last `n_clusters − 1` merges. That leaves exactly so many, even where heights tie or fall.
    distance : float
        Or else keep the largest clusters within which no merge is higher than this.

    Returns
    -------
    array of shape (n,)
        Each row's cluster, numbered from 0 in the order of the clusters' first rows.

    Examples
    --------
    >>> Z = [[0, 1, 1.0, 2], [2, 3, 4.0, 3]]
    >>> cut(Z, n_clusters=2), cut(Z, distance=4)
    (array([0, 0, 1]), array([0, 0, 0]))
    """
    if (n_clusters is None) == (distance is None):
        raise ValueError("Give exactly one of n_clusters and distance.")
    given = as_floats(Z, "Z")
    matrix = _checked(given)
    if distance is None:
        labels = first_merges(matrix, check_n_clusters(n_clusters, len(matrix) + 1)).labels
    else:
        highest = as_stored(check_number(distance, "distance", finite=False), given.dtype)
        labels = flat_clusters(matrix[:, :2], matrix[:, 2] <= highest).labels
    return cuda_backend().asarray(labels) if is_on_device(Z) else labels


def first_merges(matrix: Array, n_clusters: int) -> FlatClusters:
    """Make the first merges of a linkage matrix, until this many clusters are left."""
    n_merges = len(matrix) + 1 - n_clusters
    return flat_clusters(matrix[:, :2], np.arange(len(matrix)) < n_merges)


def check_stop(n_clusters: Any, distance_threshold: Any, n_rows: int) -> tuple[int, float]:
    """Check an estimator's two ways to stop. Return the most clusters, and the least height that parts two."""
    if (n_clusters is None) == (distance_threshold is None):
        raise ValueError("Exactly one of n_clusters and distance_threshold has to be set, and the other must be None.")
    if n_clusters is None:
        return n_rows, check_number(distance_threshold, "distance_threshold", finite=False)
    return check_n_clusters(n_clusters, n_rows), 0.0


def _checked(given: Array) -> Array:
    matrix = np.asarray(to_host(given), np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise ValueError(f"Z must be a linkage matrix, of shape (n − 1, 4); got shape {matrix.shape}.")
    n = len(matrix) + 1
    children, heights = matrix[:, :2], matrix[:, 2]

    unions = np.arange(n, 2 * n - 1)
    exists = (children >= 0) & (children < unions[:, None]) & (children == np.floor(children))
    if not exists.all():
        row, side = np.argwhere(~exists)[0]
        raise ValueError(f"Row {row} of Z merges cluster {children[row, side]:g}, which does not exist by then.")

    is_repeated = np.bincount(children.astype(np.intp).ravel()) > 1
    if is_repeated.any():
        raise ValueError(f"Z merges cluster {is_repeated.argmax()} more than once.")

    is_valid = heights >= 0  # False for NaN.
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(f"Row {row} of Z has the height {heights[row]:g}.")
    return matrix
