"""Starting centres."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.csr import CsrRows
from gpuclust.execution.csr import dense
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.execution.selection import falls_back
from gpuclust.inputs.arrays import as_rows
from gpuclust.inputs.parameters import check_count, check_generator, check_n_clusters
from gpuclust.progress import Report, silent
from gpuclust.prototype.seeding.kmeans_parallel import candidates, drawn_rows
from gpuclust.prototype.seeding.pooled import batched_rows

BATCHES_FROM = 128  # Centres. With fewer, a pass for each is nearly as quick, and needs less compiling.


@falls_back
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Choose `n_clusters` rows of `X` by greedy k-means++, and return them and their indices.

    Each step keeps the best of `n_local_trials` draws (by default 2 + ln k). `x_squared_norms` has no effect.

    >>> centers, indices = kmeans_plusplus([[0.0], [0.0], [5.0], [5.0]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 5.0]
    """
    x = as_rows(X, sparse=True)
    k = check_n_clusters(n_clusters, len(x))
    n_trials = None if n_local_trials is None else check_count(n_local_trials, "n_local_trials")
    job = Job(x, x.size * k * 4)
    rows = Rows.place(job, x, sample_weight)
    indices = plusplus_rows(rows.whole(), k, check_generator(random_state), n_trials)
    centers = dense(rows.backend, rows.whole().x[indices]).astype(rows.dtype)
    return job.deliver(centers), job.deliver(indices.astype(np.intp))


def plusplus_centers(rows: Rows, k: int, rng: np.random.Generator, report: Report = silent) -> Array:
    """Return `k` rows by k-means++. Many rows that may be in chunks go through k-means|| first."""
    if (centers := _from_all(rows, lambda chunk: seed_rows(chunk, k, rng, report))) is not None:
        return centers
    chunk = candidates(rows, k, rng, report)
    return _as_centers(rows, chunk, seed_rows(chunk, k, rng, report))


def random_centers(rows: Rows, k: int, rng: np.random.Generator) -> Array:
    """Return `k` rows, drawn as by `random_rows`."""
    if (centers := _from_all(rows, lambda chunk: random_rows(chunk, k, rng))) is not None:
        return centers
    drawn = drawn_rows(rows, k, rng)
    return drawn[rows.backend.xp.arange(k) % len(drawn)]


def _from_all(rows: Rows, choose: Callable[[Chunk], Array]) -> Array | None:
    """Choose centres with all the rows at once, or return None if the rows are not to be had so."""
    chunk = rows.for_seeding()
    return None if chunk is None else _as_centers(rows, chunk, choose(chunk))


def _as_centers(rows: Rows, chunk: Chunk, chosen: Array) -> Array:
    return rows.as_centers(dense(rows.backend, chunk.x[chosen]))


def seed_rows(chunk: Chunk, k: int, rng: np.random.Generator, report: Report = silent) -> Array:
    """Choose `k` rows by greedy k-means++: one at a time, or if they are many, in batches."""
    if k < BATCHES_FROM or isinstance(chunk.x, CsrRows):
        return plusplus_rows(chunk, k, rng, report=report)
    return batched_rows(chunk, random_rows(chunk, 1, rng), k, rng, report)


def plusplus_rows(
    chunk: Chunk, k: int, rng: np.random.Generator, n_trials: int | None = None, report: Report = silent
) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): draw a few far rows, and keep the one that helps most."""
    backend = chunk.backend
    first = random_rows(chunk, 1, rng)
    seeds, chosen = backend.centroids.plusplus(chunk.x, chunk.weights, int(first[0])), [first]
    uniforms = backend.asarray(rng.random((k - 1, n_trials or 2 + int(math.log(k)))))
    for step in range(k - 1):
        chosen.append(seeds.add_best(seeds.draw(uniforms[step])))
        report("Seeding", step + 2, k)
    return backend.xp.concatenate(chosen)


def random_rows(chunk: Chunk, k: int, rng: np.random.Generator) -> Array:
    """Draw `k` different rows, in proportion to their weights. Rows repeat only if too few have any weight."""
    if chunk.weights is None:
        indices = rng.choice(len(chunk.x), k, replace=False)
    else:
        shares = (weights := to_host(chunk.weights)) / weights.sum()
        indices = rng.choice(len(shares), k, replace=bool(np.count_nonzero(shares) < k), p=shares)
    return chunk.backend.asarray(indices, np.int32)
