"""Finding a small group of far rows with no centre. Seeding often misses one, and no cut of its cluster parts it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.csr import dense
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.prototype.lloyd import squared_distances

_DRAWS, _CANDIDATES = 256, 64
_MOST_VALUES = 2**22  # Sparse rows are drawn as dense ones, however wide.


class FarGroup(NamedTuple):
    row: Array  # One of its rows, in float64 on the host.
    gain: float  # About what a centre on that row would take off the inertia.


def far_group(rows: Rows, centers: Array, far: float, least_gain: float, rng: np.random.Generator) -> FarGroup | None:
    """Return the best place for one more centre among the rows whose error exceeds `far`, if it gains enough.

    Rows are drawn in proportion to their errors, as in k-means++. The share of each one's error that a candidate
    would save then estimates its gain, for a group of any size.
    """
    places, distances, errors = map(np.concatenate, zip(*rows.map(_far_rows, centers, far), strict=True))
    if (total := errors.sum()) <= least_gain:
        return None
    drawn = rng.choice(len(places), min(_DRAWS, max(8, _MOST_VALUES // rows.n_features)), p=errors / total)
    distinct, copies = np.unique(places[drawn], return_inverse=True)
    points = np.concatenate(rows.map(_fetch, distinct))[copies]
    placed = rows.backend.asarray(points)
    squares = to_host(rows.backend.pairwise.matrix(placed[:_CANDIDATES], placed, SQEUCLIDEAN, np.float64))
    savings = np.maximum(1 - squares / distances[drawn], 0)
    np.fill_diagonal(savings, 0)  # A candidate is no evidence for itself.
    gains = total * savings.mean(axis=1)
    best = int(gains.argmax())
    return FarGroup(points[best], gains[best]) if gains[best] > least_gain else None


# Steps that run on one chunk.


def _far_rows(chunk: Chunk, centers: Array, far: float) -> tuple[Array, Array, Array]:
    """Return the numbers, squared distances and weighted errors of the rows whose error exceeds `far`."""
    distances = squared_distances(chunk, chunk.backend.asarray(centers))
    errors = distances if chunk.weights is None else distances * chunk.weights
    (places,) = chunk.backend.xp.nonzero(errors > far)
    return chunk.start + to_host(places), to_host(distances[places]), to_host(errors[places])


def _fetch(chunk: Chunk, places: Array) -> Array:
    own = places[(places >= chunk.start) & (places < chunk.start + len(chunk.x))] - chunk.start
    if not len(own):
        return np.empty((0, chunk.x.shape[1]))
    return to_host(dense(chunk.backend, chunk.x[chunk.backend.asarray(own)])).astype(np.float64)
