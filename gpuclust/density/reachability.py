"""The mutual reachability of two rows is the greatest of their distance over alpha and their core distances."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.backends import numpy_backend, to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Finish, Metric
from gpuclust.backends.protocol.neighbors import Candidates, Queries
from gpuclust.inputs import precomputed
from gpuclust.neighbors.edge_order import by_height
from gpuclust.neighbors.index import distances_of
from gpuclust.neighbors.points import Meeting, Points
from gpuclust.neighbors.search import kth_sums
from gpuclust.neighbors.spanning_tree import boruvka, list_length
from gpuclust.progress import Report

_ALWAYS_LISTED, _MOST_LISTED = 32, 2**23  # Neighbours of one row, and of all of them.


def reachability_tree(
    points: Points, min_samples: int, alpha: float, farthest: float, report: Report
) -> tuple[Array, ...]:
    """Return host arrays: the rows and heights of the spanning tree's edges, and each row's floor for `reach`.

    The edges are sorted by height. `farthest` stands in for an infinite one.
    """
    indexed, metric, xp = points.indexed, points.space.metric, points.job.backend.xp
    # Some rows beyond the core distance settle most of the first rounds. Short lists are right too, only slower.
    k = list_length(indexed.index.x.shape[1])
    if min_samples <= max(_ALWAYS_LISTED, _MOST_LISTED // len(indexed)):
        k = max(k, min_samples + 2)
    points.job.require(12 * len(indexed) * k, f"Listing {k:,} neighbours of each row", "Cluster a sample of the rows.")
    report("Core distances", 0, 1)
    lists = indexed.nearest(k)
    cores = indexed.kth_sums(lists, min_samples) if k >= min_samples else kth_sums(points, [min_samples]).ravel()
    floors = _stretched(xp, cores, metric, alpha)
    a, b, weights = boruvka(indexed, lists, floors, report)
    del lists
    heights = _heights(xp, weights, metric, alpha)
    if farthest < np.inf:
        heights[heights == np.inf] = farthest
    order, heights = by_height(xp, heights)
    return tuple(map(to_host, (a.take(order), b.take(order), heights, indexed.by_row(floors))))


def reach(meeting: Meeting, floors: Array, min_samples: int, alpha: float) -> tuple[Array, Array]:
    """Return the old row that each new one reaches at the least height, or −1, and that height."""
    (job, space, indexed, _), x, rows = meeting
    xp, n = job.backend.xp, len(rows)
    step = max(1024, _MOST_LISTED // min_samples)
    blocks = (indexed.nearest(min_samples, x, rows[start : start + step]) for start in range(0, n, step))
    own = _stretched(
        xp, xp.concatenate([indexed.kth_sums(lists, min_samples) for lists in blocks]), space.metric, alpha
    )
    seekers = Queries(x, rows, xp.arange(n, dtype=np.int32), own, xp.full(n, np.inf))
    found, weights = indexed.index.nearest_other_component(
        seekers, Candidates(indexed.index.order, None, job.move(floors)[indexed.rows])
    )
    return xp.where(found < 0, -1, indexed.rows.take(found)), _heights(xp, weights, space.metric, alpha)


def _stretched(xp: Any, sums: Array, metric: Metric, alpha: float) -> Array:
    """Return the sums of distances alpha times as long. Sums above 4 stand for arcs of more than half a circle."""
    if alpha == 1:
        return sums
    if metric.finish == Finish.ARC:
        arcs = distances_of(xp, sums, metric) * alpha
        return xp.where(arcs < np.pi, 4 * xp.sin(arcs / 2) ** 2, 4 + (arcs - np.pi))
    return sums * alpha ** {Finish.DIVIDE: 1, Finish.SQRT: 2, Finish.ROOT: metric.p}[metric.finish]


def _heights(xp: Any, weights: Array, metric: Metric, alpha: float) -> Array:
    distances = distances_of(xp, weights, metric)
    if metric.finish == Finish.ARC:
        distances += xp.maximum(weights - 4, 0)
    return distances if alpha == 1 else distances / alpha


def check_symmetric(matrix: Any) -> None:
    if not sparse.issparse(matrix):
        return precomputed.check_symmetric(matrix, numpy_backend().block_side)
    mirror = matrix.T.tocsr()
    same = np.array_equal(matrix.indptr, mirror.indptr) and np.array_equal(matrix.indices, mirror.indices)
    if not (same and np.allclose(matrix.data, mirror.data, 1e-4, precomputed.Rounding.of(matrix.data).diagonal)):
        raise ValueError("HDBSCAN needs a symmetric matrix of distances. For a sparse graph, pass X.maximum(X.T).")
