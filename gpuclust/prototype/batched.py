"""Batched k-means: many independent problems at once, each on its own segment of the rows.

A step serves the whole batch, so the host's overhead and a GPU's launches are paid once. A problem's result follows
from its rows and the state of the generator alone: it is the same in any batch.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import BatchedAssignment
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.backends.protocol.segments import Segments
from gpuclust.execution.rows import ChunkedRows

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_MEAN_ROUNDING = 2.0**-51  # Relative: that of a sum, and of its division.


class BatchSolution(NamedTuple):
    """For B problems with k clusters each. All but the labels are on the host."""

    labels: Array  # Each member's nearest centre. Centre j of problem b has the number b × k + j.
    centers: Array  # (B, k, d).
    sizes: Array  # (B, k).
    means: Array  # (B, k, d), in float64. They are one small move from the centres.
    errors: Array  # (B, k): each cluster's sum of squared distances to its mean.


class BatchSample:
    """Up to `size` rows of each segment: one from each of so many equal stretches, and so all of a short segment."""

    def __init__(self, rows: ChunkedRows, segments: Segments, size: int, rng: np.random.Generator) -> None:
        backend = rows.backend
        self.rows = rows
        self.segment_sizes = segments.sizes
        self.counts = np.minimum(self.segment_sizes, size)
        self._shape = (segments.n_problems, size)

        starts = self.counts.cumsum() - self.counts
        problems = np.arange(segments.n_problems).repeat(self.counts)
        stretches = np.arange(len(problems)) - starts[problems]
        lengths = self.segment_sizes / self.counts
        shares = rng.random(size, np.float32)  # Too coarse to round up into the next stretch.
        places = ((stretches + shares[stretches]) * lengths[problems]).astype(np.intp) + segments.offsets[problems]
        self._x = rows.whole().x.take(segments.members.take(backend.asarray(places)), axis=0)
        self._starts = backend.asarray(starts)
        self._problems = backend.asarray(problems, np.int32)
        self._slots = backend.asarray(problems * size + stretches)

    def at(self, places: Array) -> Array:
        """Return the row at one place in each problem's sample, as (B, d) centres."""
        return self.rows.backend.asarray(self._x.take(self._starts + places, axis=0), self.rows.center_dtype)

    def squared_distances(self, centers: Array) -> Array:
        """Return those from each problem's sample to its one of the (B, d) centres: (B, size), padded with zeros."""
        backend = self.rows.backend
        table = backend.xp.zeros(math.prod(self._shape))
        table[self._slots] = backend.pairwise.paired(self._x, centers, self._problems, SQEUCLIDEAN)
        return table.reshape(self._shape)


def batched_plusplus(sample: BatchSample, k: int, rng: np.random.Generator) -> Array:
    """Return (B, k, d) seeds by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Seeds repeat only where a sample has fewer than `k` distinct rows.
    """
    backend, xp = sample.rows.backend, sample.rows.backend.xp
    n_trials = 2 + int(math.log(k))
    # The problems share their draws. A shift that follows from its size keeps each from picking the same places.
    uniforms = (rng.random((k, n_trials, 1)) + _GOLDEN_RATIO * sample.segment_sizes) % 1
    seeds = [sample.at(backend.asarray((uniforms[0, 0] * sample.counts).astype(np.intp)))]
    costs = sample.squared_distances(seeds[0])

    problems = xp.arange(len(costs))
    last_places = backend.asarray(sample.counts - 1)
    for draws in backend.asarray(uniforms[1:]):
        running = costs.cumsum(axis=1)
        passed = running <= draws[:, :, None] * running[:, -1:]
        candidates = xp.minimum(passed.sum(axis=2), last_places)  # With no cost left, a draw passes every row.
        trial_costs = xp.stack([xp.minimum(costs, sample.squared_distances(sample.at(c))) for c in candidates])
        best = trial_costs.sum(axis=2).argmin(axis=0)
        seeds.append(sample.at(candidates[best, problems]))
        costs = trial_costs[best, problems]
    return xp.stack(seeds, axis=1)


def batched_lloyd(
    rows: ChunkedRows, segments: Segments, centers: Array, max_iter: int, tolerances: Array
) -> BatchSolution:
    """Run Lloyd's algorithm from (B, k, d) centres. The centre of an empty cluster stays put.

    A problem stops once the squares of its next moves add up to at most its tolerance. It does not make those moves,
    so its labels agree with its centres, and its rows are not read again while the others go on.
    """
    backend, xp, fixed = rows.backend, rows.backend.xp, rows.fixed_point
    n_problems, k, d = centers.shape
    assignment = backend.centroids.batched_assignment(rows.whole().x, segments, k, fixed)
    sums = assignment.update(centers, np.ones(n_problems, bool))
    for _ in range(max_iter):
        means = backend.centroids.means(sums, fixed, centers.reshape(-1, d)).centers
        moved = rows.as_centers(means).reshape(centers.shape)
        shifts = xp.square(moved - centers).reshape(n_problems, -1).sum(axis=1)
        active = backend.to_host(shifts) > tolerances
        if not active.any():
            break
        centers = xp.where(backend.asarray(active)[:, None, None], moved, centers)
        sums = assignment.update(centers, active)

    sizes = fixed.decode(backend.to_host(sums[:, :, -1:]))[1].astype(np.intp).reshape(n_problems, k)
    means = backend.centroids.means(sums, fixed, backend.asarray(centers.reshape(-1, d), np.float64)).centers
    means, errors = _errors_about(backend.to_host(means).reshape(centers.shape), sizes, rows, segments, assignment)
    return BatchSolution(assignment.labels, backend.to_host(centers), sizes, means, errors)


def _errors_about(
    means: Array, sizes: Array, rows: ChunkedRows, segments: Segments, assignment: BatchedAssignment
) -> tuple[Array, Array]:
    """Return the means and the clusters' errors about them, on the host.

    The mean of equal rows may round off them, which would give them an error. Such a mean is put back on a row.
    """
    backend = rows.backend
    errors = assignment.errors(backend.asarray(means))
    maybe_equal = (errors > 0) & (errors <= sizes * np.square(_MEAN_ROUNDING * means).sum(axis=2))
    if not maybe_equal.any():
        return means, errors
    last_members = backend.xp.zeros(errors.size, np.int32)
    backend.xp.maximum.at(last_members, assignment.labels, segments.members)
    last_rows = backend.to_host(rows.whole().x.take(last_members, axis=0)).reshape(means.shape)
    rounded_off = maybe_equal[:, :, None] & (abs(means - last_rows) <= _MEAN_ROUNDING * abs(means))
    means = np.where(rounded_off, last_rows, means)
    return means, assignment.errors(backend.asarray(means))
