"""Where the methods with soft memberships start: from k-means, or from random memberships."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.progress import Report
from gpuclust.prototype.lloyd import lloyd
from gpuclust.prototype.refine import refined
from gpuclust.prototype.seeding.plusplus import plusplus_centers

_MAX_ITER, _TOL = 300, 1e-4  # The defaults of `KMeans`.
_ROUGH_TOL = 1e-3  # Of the total variance. On rows with no structure, the default goes on for a hundred rounds more.


def kmeans_start(rows: Rows, k: int, rng: np.random.Generator, report: Report, *, rough: bool = False) -> Array:
    """Return the centres of a default k-means fit or, if `rough`, of one that stops as soon as they only creep."""
    seeds, variances = plusplus_centers(rows, k, rng, report), rows.variances
    tol = _ROUGH_TOL * float(variances.sum()) if rough else _TOL * float(variances.mean())
    return refined(rows, lloyd(rows, seeds, _MAX_ITER, tol, report), _MAX_ITER, tol, rng, report).centers


def random_memberships(chunk: Chunk, k: int, seed: int) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of the rows, with memberships that add up to 1 in each row."""
    for block in row_blocks(chunk, k):
        draws = chunk.uniforms(seed, k, block)
        yield block, draws / draws.sum(axis=1, keepdims=True)


def row_blocks(chunk: Chunk, width: int) -> Iterator[slice]:
    """Cut up the rows, so that a copy of a block, or `width` values for each of its rows, takes bounded memory."""
    n, d = chunk.x.shape
    size = max(512, 2**21 // max(d, width))
    return (slice(start, min(n, start + size)) for start in range(0, n, size))
