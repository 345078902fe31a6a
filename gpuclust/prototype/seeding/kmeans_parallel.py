"""Drawing from rows in chunks, in a few passes: k-means|| (Bahmani and others, 2012).

A draw gives each row the priority cost / u, for a uniform u, and keeps the highest (Duffield, Lund and Thorup, 2007).
So a row's chance is in proportion to its cost, the total cost need not be known first, and, as u depends on the row's
number alone, the same rows win however they are cut into chunks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.csr import dense
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.progress import Report
from gpuclust.prototype.lloyd import highest

# After k rows by weight alone, each round draws 2k. The first finds most clusters, and the next what it missed.
_ROUNDS, _FEWEST_DRAWS = 3, 16


@dataclass
class Draw:
    """The rows of highest priority, highest first. Adding two draws keeps the best `count` of both."""

    priorities: NDArray[np.float64]
    rows: NDArray[Any]
    count: int

    def __add__(self, other: Draw) -> Draw:
        priorities = np.concatenate([self.priorities, other.priorities])
        best = np.argsort(-priorities, kind="stable")[: self.count]
        return Draw(priorities[best], np.concatenate([self.rows, other.rows])[best], self.count)


def drawn_rows(rows: Rows, count: int, rng: np.random.Generator, batches: tuple[Array, ...] = ()) -> Array:
    """Draw up to `count` different rows, by weight times squared distance to the nearest in `batches`, if any."""
    return rows.as_centers(rows.total(_draw, batches, count, int(rng.integers(2**63)), any_order=True).rows)


def candidates(rows: Rows, k: int, rng: np.random.Generator, report: Report) -> Chunk:
    """Return a few times `k` rows that cover all the rows, each with the weight of those nearest to it."""
    batches: tuple[Array, ...] = (drawn_rows(rows, k, rng),)
    for step in range(_ROUNDS):
        report("Seeding", step + 1, _ROUNDS + 1)
        if not len(batch := drawn_rows(rows, max(2 * k, _FEWEST_DRAWS), rng, batches)):
            break  # Every row lies on a candidate.
        batches += (batch,)
    weights = rows.fixed_point.decode(rows.total(_weigh, batches, rows.fixed_point, any_order=True))[1]
    return Chunk(rows.backend, rows.backend.xp.concatenate(batches), weights)


# Steps that run on one chunk.


def _draw(chunk: Chunk, batches: tuple[Array, ...], count: int, seed: int) -> Draw:
    xp, priorities = chunk.backend.xp, chunk.uniforms(seed)[:, 0]
    xp.divide(_closest(chunk, batches)[0] if batches else 1.0, priorities, out=priorities)
    if chunk.weights is not None:
        priorities *= chunk.weights
    best = highest(xp, priorities, count)
    best = best[priorities[best] > 0]
    return Draw(to_host(priorities[best]), to_host(dense(chunk.backend, chunk.x[best])), count)


def _weigh(chunk: Chunk, batches: tuple[Array, ...], fixed: FixedPoint) -> Array:
    """Add up each candidate's weight in fixed point, where the order of the rows does not show."""
    nearest, zeros = _closest(chunk, batches)[1], chunk.backend.xp.zeros((len(chunk.x), 1), chunk.x.dtype)
    del chunk.cache["closest"]
    return chunk.backend.centroids.sums_by_label(zeros, chunk.weights, nearest, sum(map(len, batches)), fixed)


def _closest(chunk: Chunk, batches: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return each row's squared distance to the nearest candidate, and its number. Only new batches are searched."""
    backend, xp = chunk.backend, chunk.backend.xp
    n_met, least, nearest = chunk.recall("closest", backend.asarray(batches[0])) or (0, np.inf, 0)
    for number in range(n_met, len(batches)):
        batch, offset = backend.asarray(batches[number]), sum(map(len, batches[:number]))
        labels = backend.pairwise.argmin(chunk.x, batch, SQEUCLIDEAN)
        distances = backend.pairwise.paired(chunk.x, batch, labels, SQEUCLIDEAN)
        labels += offset
        labels *= distances < least  # Later candidates have higher numbers, so the maximum keeps the last winner.
        least, nearest = xp.minimum(distances, least, out=distances), xp.maximum(labels, nearest, out=labels)
    chunk.keep("closest", (len(batches), least, nearest), backend.asarray(batches[0]))
    return least, nearest
