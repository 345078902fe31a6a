"""Each row's nearest centre, and its *error*: its weight times its squared distance to that centre.

Chunks cache their labels and bounds, so asking again about the same or nearby centres costs little.
"""

from __future__ import annotations

from typing import Any

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.rows import ChunkedRows

_FLOAT64_BITS = 53


def nearest_labels(rows: ChunkedRows, centers: Array) -> Array:
    """Return each row's nearest centre, as `ChunkedRows.join` does."""
    return rows.join(_copy_labels, centers)


def cluster_errors(rows: ChunkedRows, centers: Array, largest_error: float | None = None) -> Array:
    """Return the sum of the errors in each cluster, in the same bytes for any chunking.

    They are added in fixed point, whose scale is the `largest_error` of any row. If not given, that takes a pass.
    """
    if largest_error is None:
        largest_error = max(rows.map(largest_row_error, centers))
    precision = _FLOAT64_BITS + rows.n_rows.bit_length()
    fixed = FixedPoint.covering(rows.n_rows, Extent(largest_error, largest_error), precision)
    totals, _ = fixed.decode(to_host(rows.total(_sum_errors, centers, fixed, any_order=True)))
    return totals[:, 0]


def top_indices(xp: Any, values: Array, count: int) -> Array:
    """Return the indices of the `count` highest values: highest first, and the earliest on ties."""
    cut = max(len(values) - count, 0)
    (high,) = xp.nonzero(values >= xp.partition(values, cut)[cut])
    return high[xp.argsort(-values[high], kind="stable")[:count]]


# Steps that run on one chunk, and their parts.


def assign(chunk: Chunk, centers: Array, fixed: FixedPoint) -> Array:
    """Lloyd's assignment step: give each row to its nearest centre, and return each cluster's sums."""
    if "assignment" not in chunk.cache:
        chunk.cache["assignment"] = chunk.assignment(fixed)
    assignment = chunk.cache["assignment"]
    centers = chunk.backend.asarray(centers)
    sums = assignment.update(centers)
    chunk.keep("labels", assignment.labels, centers)
    return sums


def labels_at(chunk: Chunk, centers: Array) -> Array:
    """Return the nearest centres: from the cache, by way of the last iteration's bounds, or else by a search."""
    centers = chunk.backend.asarray(centers)
    if (labels := chunk.recall("labels", centers)) is not None:
        return labels
    if (assignment := chunk.cache.get("assignment")) is not None:
        assignment.update(centers)
        labels = assignment.labels
    else:
        labels = chunk.nearest(centers)
    chunk.keep("labels", labels, centers)
    return labels


def squared_distances_at(chunk: Chunk, centers: Array) -> Array:
    """Return each row's squared distance to the nearest of these placed centres."""
    return chunk.squared_distances(centers, labels_at(chunk, centers))


def largest_row_error(chunk: Chunk, centers: Array) -> float:
    """Leaves the errors in the cache, for the pass of `cluster_errors` that follows."""
    return chunk.backend.linalg.extent(_errors(chunk, chunk.backend.asarray(centers))).largest


def _copy_labels(chunk: Chunk, centers: Array) -> Array:
    return labels_at(chunk, centers).copy()  # The next iteration overwrites them.


def _errors(chunk: Chunk, centers: Array) -> Array:
    if (errors := chunk.recall("errors", centers)) is None:
        errors = squared_distances_at(chunk, centers)
        if chunk.weights is not None:
            errors *= chunk.weights
        chunk.keep("errors", errors, centers)
    return errors


def _sum_errors(chunk: Chunk, centers: Array, fixed: FixedPoint) -> Array:
    centers = chunk.backend.asarray(centers)
    errors = _errors(chunk, centers).reshape(-1, 1)
    del chunk.cache["errors"]
    return chunk.backend.centroids.sums_by_label(errors, None, labels_at(chunk, centers), len(centers), fixed)
