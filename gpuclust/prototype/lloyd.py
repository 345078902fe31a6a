"""Lloyd's algorithm over rows in chunks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.csr import dense
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.progress import Report, silent

_CANDIDATES_PER_EMPTY = 32  # Far rows are often copies of one another, and each empty cluster needs its own.
_WIDEST_CONTRAST = 100  # For each cluster: the most that the total variance counts for, in variances within clusters.


class Solution(NamedTuple):
    centers: Array
    labels: Array  # None unless the rows are resident: they would cost a pass. See `nearest_labels`.
    weights: Array  # Of each cluster, on the host.
    errors: Array  # Each cluster's weighted sum of squared distances, on the host.
    n_iter: int
    converged: bool
    largest_error: float  # Of any one row.

    @property
    def inertia(self) -> float:
        return math.fsum(self.errors.tolist())


def lloyd(
    rows: Rows, centers: Array, max_iter: int, tol: float, report: Report = silent, *, tighten: bool = True
) -> Solution:
    """Move each centre to the mean of its rows until the squared moves add up to at most `tol`.

    Callers scale `tol` by the variance of all the rows. A far outlier inflates that until any move would pass, so
    `tol` is tightened where the clusters turn out to be tiny beside it, unless `tighten` is off.
    """
    solution, shift = _iterate(rows, centers, range(1, max_iter + 1), tol, report)
    if tighten and solution.converged and shift > 0:
        within, k = solution.inertia / solution.weights.sum(), len(centers)
        tol = tol * min(1.0, _WIDEST_CONTRAST * k * within / (float(rows.variances.sum()) or 1.0))
        if shift > tol and solution.n_iter < max_iter:
            solution, _ = _iterate(rows, solution.centers, range(solution.n_iter + 1, max_iter + 1), tol, report)
    return solution


def _iterate(rows: Rows, centers: Array, rounds: range, tol: float, report: Report) -> tuple[Solution, float]:
    """Return the solution and its last shift."""
    fixed, means = rows.fixed_point, rows.backend.centroids.means
    for n_iter in rounds:
        sums = rows.total(_assign, centers, fixed, any_order=True)
        moved, shift, n_empty = means(sums, fixed, centers)
        refill = _refill(rows, centers, sums) if n_empty else None
        if refill is not None:
            moved = means(sums + refill, fixed, centers).centers
        if rows.dtype != rows.center_dtype:
            moved = rows.as_centers(moved)
            shift = float(((moved - centers) ** 2).sum())
        centers, converged = moved, shift <= tol and refill is None
        report("Lloyd", n_iter, rounds[-1])
        if converged:
            break

    weights, largest = rows.total(_conclude, centers, fixed, any_order=True)
    labels = nearest_labels(rows, centers) if rows.resident else None
    errors = _cluster_errors(rows, centers, largest)
    return Solution(centers, labels, fixed.decode(weights)[1], errors, n_iter, converged, largest), shift


def nearest_labels(rows: Rows, centers: Array) -> Array:
    """Return each row's nearest centre, as `Rows.join` does."""
    return rows.join(_copy_labels, centers)


def cluster_errors(rows: Rows, centers: Array) -> Array:
    """Return each cluster's weighted sum of squared distances, in the same bytes for any chunking."""
    return errors_and_largest(rows, centers)[0]


def errors_and_largest(rows: Rows, centers: Array) -> tuple[Array, float]:
    """Return the clusters' errors, and the largest error of any one row."""
    largest = max(rows.map(_measure, centers))
    return _cluster_errors(rows, centers, largest), largest


def highest(xp: Any, values: Array, count: int) -> Array:
    """Return the places of the `count` highest values: highest first, and the earliest on ties."""
    cut = max(len(values) - count, 0)
    (high,) = xp.nonzero(values >= xp.partition(values, cut)[cut])
    return high[xp.argsort(-values[high], kind="stable")[:count]]


def _cluster_errors(rows: Rows, centers: Array, largest: float) -> Array:
    fixed = FixedPoint.covering(rows.n_rows, Extent(largest, largest), precision=53 + rows.n_rows.bit_length())
    return fixed.decode(to_host(rows.total(_add_errors, centers, fixed, any_order=True)))[0][:, 0]


def _refill(rows: Rows, centers: Array, sums: Array) -> Array | None:
    """Return the change in the sums that hands the farthest distinct rows to the empty clusters, if any lie off."""
    backend, fixed = rows.backend, rows.fixed_point
    (empty,) = np.nonzero(fixed.decode(to_host(sums[:, :, -1:]))[1] <= 0)
    count = max(len(empty), min(_CANDIDATES_PER_EMPTY * len(empty), 2**22 // rows.n_features))
    distances, points, weights, labels = map(np.concatenate, zip(*rows.map(_farthest, centers, count), strict=True))
    order = np.argsort(-distances, kind="stable")[:count]
    # The mean of equal rows may round off them. Moving one of those rows would only trade places forever.
    off_center = ~np.isclose(points[order], to_host(centers)[labels[order]], rtol=2.0**-50, atol=0).all(axis=1)
    order = order[off_center & (weights[order] > 0)]
    if not len(order):
        return None
    distinct: dict[bytes, int] = {}
    for row in order:
        distinct.setdefault(points[row].tobytes(), row)
    order = np.array([*distinct.values()][: len(empty)])
    moving = backend.asarray(points[order]), backend.asarray(weights[order])
    gained, lost = (
        backend.centroids.sums_by_label(*moving, backend.asarray(to, np.int32), len(centers), fixed)
        for to in (empty[: len(order)], labels[order])
    )
    return gained - lost


# Steps that run on one chunk.


class _Conclusion(NamedTuple):
    weights: Array  # The digits of each cluster's weight, on the host.
    largest: float  # Of the rows' errors.

    def __add__(self, other: _Conclusion) -> _Conclusion:  # type: ignore[override]
        return _Conclusion(self.weights + other.weights, max(self.largest, other.largest))


def labels_at(chunk: Chunk, centers: Array) -> Array:
    """Return the nearest centres: from the cache, by way of the last round's bounds, or else by a search."""
    centers = chunk.backend.asarray(centers)
    if (labels := chunk.recall("labels", centers)) is not None:
        return labels
    if assignment := chunk.cache.get("assignment"):
        assignment.update(centers)
    labels = assignment.labels if assignment else chunk.backend.pairwise.argmin(chunk.x, centers, SQEUCLIDEAN)
    chunk.keep("labels", labels, centers)
    return labels


def _copy_labels(chunk: Chunk, centers: Array) -> Array:
    return labels_at(chunk, centers).copy()  # The next round overwrites them.


def _assign(chunk: Chunk, centers: Array, fixed: FixedPoint) -> Array:
    if "assignment" not in chunk.cache:
        chunk.cache["assignment"] = chunk.backend.centroids.assignment(chunk.x, chunk.weights, fixed)
    assignment, centers = chunk.cache["assignment"], chunk.backend.asarray(centers)
    sums = assignment.update(centers)
    chunk.keep("labels", assignment.labels, centers)
    return sums


def _conclude(chunk: Chunk, centers: Array, fixed: FixedPoint) -> _Conclusion:
    """A last pass makes the labels agree with the centres."""
    centers = chunk.backend.asarray(centers)
    return _Conclusion(to_host(_assign(chunk, centers, fixed)[:, :, -1:].copy()), _measure(chunk, centers))


def squared_distances(chunk: Chunk, centers: Array) -> Array:
    return chunk.backend.pairwise.paired(chunk.x, centers, labels_at(chunk, centers), SQEUCLIDEAN)


def _errors(chunk: Chunk, centers: Array) -> Array:
    if (errors := chunk.recall("errors", centers)) is None:
        errors = squared_distances(chunk, centers)
        if chunk.weights is not None:
            errors *= chunk.weights
        chunk.keep("errors", errors, centers)
    return errors


def _measure(chunk: Chunk, centers: Array) -> float:
    return chunk.backend.linalg.extent(_errors(chunk, chunk.backend.asarray(centers))).largest


def _add_errors(chunk: Chunk, centers: Array, fixed: FixedPoint) -> Array:
    centers = chunk.backend.asarray(centers)
    errors = _errors(chunk, centers).reshape(-1, 1)
    del chunk.cache["errors"]
    return chunk.backend.centroids.sums_by_label(errors, None, labels_at(chunk, centers), len(centers), fixed)


def _farthest(chunk: Chunk, centers: Array, count: int) -> tuple[Array, ...]:
    """Return the distances, values, weights and labels of the `count` farthest rows, the earliest on ties."""
    centers = chunk.backend.asarray(centers)
    distances, labels = squared_distances(chunk, centers), labels_at(chunk, centers)
    if chunk.weights is not None:
        distances *= chunk.weights > 0
    far = highest(chunk.backend.xp, distances, count)
    weights = np.ones(len(far)) if chunk.weights is None else chunk.weights[far]
    return tuple(map(to_host, (distances[far], dense(chunk.backend, chunk.x[far]), weights, labels[far])))
