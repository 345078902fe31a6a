"""Greedy k-means++ for many centres, in a few passes over the rows where the usual way takes one for each centre.

A pass draws a *pool* of rows as k-means++ draws its candidates, in proportion to their costs. Weighted by the inverse
of those costs, the pool stands for all the rows, and so a whole batch of seeds can be chosen greedily within it. Only
exact primitives and integer sums are used, so every backend chooses the same rows.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.rows import Chunk
from gpuclust.inputs.arrays import result_dtype
from gpuclust.progress import Report
from gpuclust.sequential.greedy import greedy_seeds

_DRAWS_PER_SEED = 8  # A cluster that has no seed yet then gets several, and stands out.
_NEIGHBORS = 16  # About as many rows of a pool as are nearer to one of them than its seed is.
_LEAST_COST_LEFT = 1 / 16  # Below this share of its cost, a pool says too little about the rows that still lack a seed.
_SMALL_POOL = 2**22  # Values. A larger pool takes at most a quarter of the rows, as its search copies it.


def batched_rows(chunk: Chunk, first: Array, k: int, rng: np.random.Generator, report: Report) -> Array:
    """Return `k` rows, beginning with `first`. Rows repeat only if too few differ."""
    backend, xp, (n, d) = chunk.backend, chunk.backend.xp, chunk.x.shape
    batches, count, closest = [first], len(first), xp.full(n, np.inf)
    while count < k:
        xp.minimum(closest, _squared_distances(chunk, batches[-1]), out=closest)
        goal = k if 2 * count >= k else min(4 * count, -(-k // 2))
        n_draws = min(_DRAWS_PER_SEED * goal, max(n // 4, _SMALL_POOL // d, 1))
        pool, draws = _draw(backend, closest if chunk.weights is None else closest * chunk.weights, n_draws, rng)
        if not len(pool):
            return xp.concatenate([*batches, first.take(xp.zeros(k - count, np.int32))])
        batches.append(_best_of_pool(chunk, backend.asarray(pool), draws, closest, goal - count))
        count += len(batches[-1])
        report("Seeding", count, k)
    return xp.concatenate(batches)


def _squared_distances(chunk: Chunk, seeds: Array) -> Array:
    pairwise, x = chunk.backend.pairwise, chunk.x
    centers = chunk.backend.asarray(x.take(seeds, axis=0), result_dtype(x))
    return pairwise.paired(x, centers, pairwise.argmin(x, centers, SQEUCLIDEAN), SQEUCLIDEAN)


def _draw(backend: Backend, costs: Array, count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Return rows in a random order, and how many of `count` stratified draws fell on each. None has no cost."""
    largest = backend.linalg.extent(costs).largest
    if largest == 0:
        return np.empty(0, np.int32), np.empty(0)
    running = (costs / largest * float(2**52 // len(costs))).astype(np.int64).cumsum()
    total = int(running[-1])
    targets = np.minimum(((np.arange(count) + rng.random(count)) / count * total).astype(np.int64), total - 1)
    drawn = backend.to_host(backend.xp.searchsorted(running, backend.asarray(targets), side="right"))
    rows, draws = np.unique(drawn, return_counts=True)
    order = rng.permutation(len(rows))
    return rows[order].astype(np.int32), draws[order]


def _best_of_pool(chunk: Chunk, pool: Array, draws: NDArray, closest: Array, count: int) -> Array:
    backend, size = chunk.backend, len(pool)
    index = backend.neighbors.index(backend.asarray(chunk.x.take(pool, axis=0), result_dtype(chunk.x)), SQEUCLIDEAN)
    lists = index.kneighbors(index.x, backend.xp.arange(size, dtype=np.int32), min(_NEIGHBORS, size))
    # Each backend's index has its own order, which must not show.
    positions = backend.xp.empty(size, np.int32)
    positions[index.order] = backend.xp.arange(size, dtype=np.int32)
    neighbors = backend.to_host(index.order.take(lists[0].take(positions, axis=0)))
    sums = backend.to_host(lists[1].take(positions, axis=0))

    costs = backend.to_host(closest.take(pool))
    weights = draws * (costs.min() / costs)
    floor = _LEAST_COST_LEFT * draws.sum() * costs.min()
    return pool.take(backend.asarray(greedy_seeds(neighbors, sums, costs, weights, count, floor)))
