"""Seeding from rows in chunks, in a few passes: k-means|| (Bahmani and others, 2012).

Rows are drawn by priority sampling (Duffield, Lund and Thorup, 2007): each has the priority cost / u, for a uniform u,
and the highest are kept. So a row's chance is in proportion to its cost, the total cost need not be known first, and,
as u depends on the row's number alone, the same rows win however they are cut into chunks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.rows import ChunkedRows
from gpuclust.progress import Report
from gpuclust.prototype.assignment import top_indices

_ITERATIONS = 3  # The first finds most clusters, and the next what it missed.
_OVERSAMPLING = 2  # Each draws this many times k rows,
_FEWEST_DRAWS = 16  # and at least this many.


def oversample(rows: ChunkedRows, k: int, rng: np.random.Generator, report: Report) -> Chunk:
    """Return a few times `k` candidates that cover the rows, each with the weight of those nearest to it.

    K-means++ then chooses among them. The paper starts from one row, and this from `k`.
    """
    batches: tuple[Array, ...] = (sample_rows(rows, k, rng),)
    for n_iter in range(1, _ITERATIONS + 1):
        report("Seeding", n_iter, _ITERATIONS + 1)
        batch = sample_rows(rows, max(_OVERSAMPLING * k, _FEWEST_DRAWS), rng, far_from=batches)
        if not len(batch):  # Every row lies on a candidate.
            break
        batches += (batch,)
    _, weights = rows.fixed_point.decode(rows.total(_weigh_candidates, batches, rows.fixed_point, any_order=True))
    return Chunk(rows.backend, rows.backend.xp.concatenate(batches), weights)


def sample_rows(rows: ChunkedRows, count: int, rng: np.random.Generator, far_from: tuple[Array, ...] = ()) -> Array:
    """Draw up to `count` different rows by weight, times the squared distance to the nearest in `far_from`, if any."""
    seed = int(rng.integers(2**63))
    return rows.as_centers(rows.total(_sample, far_from, count, seed, any_order=True).rows)


# Steps that run on one chunk.


@dataclass
class _PrioritySample:
    """The rows of highest priority, highest first. Adding two samples keeps the best `count` of both."""

    priorities: NDArray[np.float64]
    rows: NDArray[Any]
    count: int

    def __add__(self, other: _PrioritySample) -> _PrioritySample:
        priorities = np.concatenate([self.priorities, other.priorities])
        best = np.argsort(-priorities, kind="stable")[: self.count]
        return _PrioritySample(priorities[best], np.concatenate([self.rows, other.rows])[best], self.count)


def _sample(chunk: Chunk, batches: tuple[Array, ...], count: int, seed: int) -> _PrioritySample:
    xp = chunk.backend.xp
    uniforms = chunk.uniforms(seed)[:, 0]
    costs = _closest(chunk, batches).squared_distances if batches else 1.0
    priorities = xp.divide(costs, uniforms, out=uniforms)
    if chunk.weights is not None:
        priorities *= chunk.weights
    best = top_indices(xp, priorities, count)
    best = best[priorities[best] > 0]
    return _PrioritySample(to_host(priorities[best]), to_host(chunk.dense_rows(best)), count)


def _weigh_candidates(chunk: Chunk, batches: tuple[Array, ...], fixed: FixedPoint) -> Array:
    """Add up each candidate's weight in fixed point, where the order of the rows does not show."""
    nearest = _closest(chunk, batches).candidates
    del chunk.cache["closest"]
    no_features = chunk.backend.xp.zeros((len(chunk.x), 1), chunk.x.dtype)
    return chunk.backend.centroids.sums_by_label(no_features, chunk.weights, nearest, sum(map(len, batches)), fixed)


class _Closest(NamedTuple):
    """Each row's nearest candidate in the first `n_batches`, numbered across them."""

    n_batches: int
    candidates: Array
    squared_distances: Array


def _closest(chunk: Chunk, batches: tuple[Array, ...]) -> _Closest:
    """Only the batches that are new since the last pass are searched."""
    backend = chunk.backend
    first_batch = backend.asarray(batches[0])
    closest = chunk.recall("closest", first_batch) or _Closest(0, 0, np.inf)
    for number in range(closest.n_batches, len(batches)):
        batch = backend.asarray(batches[number])
        candidates = chunk.nearest(batch)
        distances = chunk.squared_distances(batch, candidates)
        candidates += sum(map(len, batches[:number]))
        # In place: zero the new candidates that lose. Those that win have higher numbers than the old ones.
        candidates *= distances < closest.squared_distances
        backend.xp.maximum(candidates, closest.candidates, out=candidates)
        backend.xp.minimum(distances, closest.squared_distances, out=distances)
        closest = _Closest(number + 1, candidates, distances)
    chunk.keep("closest", closest, first_batch)
    return closest
