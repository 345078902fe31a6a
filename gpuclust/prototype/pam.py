"""FasterPAM: swap a medoid for another row as soon as that lowers the loss, until no swap does.

Swaps come one after another, but few rows are ever worth swapping in. So all rows are *screened* in parallel, in
batches, and the swaps are made among a *shortlist* of those that came nearest to helping. The search ends when every
row has been screened against the same medoids, and none helped.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Search
from gpuclust.backends.protocol.metric import Core, Metric
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.progress import Report

FEW_ROWS = 1024  # Up to here, every row is on the shortlist.
_BATCHES = 4  # In a pass. More of them swap sooner, but on less evidence.
_PER_MEDOID, _ONE_ROW_IN, _SHORTLIST_BYTES = 4, 64, 2**28  # The shortlist is the longer of these, within that size.
_WIDE = 64  # From this many features, storing a distance is quicker than working it out in each pass.
_SMALL_MATRIX_BYTES, _MOST_ROWS_A_FEATURE = 2**24, 4  # A matrix is stored if it is small, or not much larger than X.
_RESOLUTION = {4: 1e-6, 8: 1e-12}  # A change below this share of a cluster's loss is rounding. By itemsize.


class Solution(NamedTuple):
    medoids: NDArray[np.integer]
    n_iter: int
    converged: bool


class Stored:
    """Rows whose distances are all at hand. A row's line in the table is its own index."""

    search: Search

    def __init__(self, job: Job, matrix: Array, weights: Array) -> None:
        self.backend, self.matrix, self.weights = job.backend, matrix, weights

    def begin(self, medoids: Array, shortlist: Array) -> None:
        self.search = self.backend.linkage.fasterpam(self.matrix, medoids, self.weights)
        self.swap(shortlist)

    def swap(self, shortlist: Array) -> int:
        return self.search.swap(shortlist)

    def screen(self, candidates: Array) -> Array:
        return self.search.changes(candidates)

    @property
    def medoids(self) -> Array:
        return self.search.slots


class Computed:
    """Rows whose distances are worked out as needed. The table has lines for the medoids and the shortlist alone."""

    search: Search
    medoids: Array

    def __init__(self, job: Job, x: Array, metric: Metric, weights: Array) -> None:
        self.backend, self.x, self.metric, self.weights = job.backend, x, metric, weights

    def begin(self, medoids: Array, shortlist: Array) -> None:
        self.medoids = medoids
        self.swap(shortlist)

    def swap(self, shortlist: Array) -> int:
        xp, k = self.backend.xp, len(self.medoids)
        rows = xp.concatenate([self.medoids, shortlist[~xp.isin(shortlist, self.medoids)]])
        vars(self).pop("search", None)  # The old table goes before the new one comes.
        table = self.backend.pairwise.matrix(self.x[rows], self.x, self.metric, self.weights.dtype)
        lines = xp.arange(len(rows), dtype=np.int32)
        self.search = self.backend.linkage.fasterpam(table, lines[:k], self.weights)
        swaps = self.search.swap(lines)
        self.medoids = rows[self.search.slots]
        return swaps

    def screen(self, candidates: Array) -> Array:
        return self.search.changes_of_rows(self.x, self.metric, candidates)


def distances_for(job: Job, x: Array, metric: Metric | None, weights: Array, k: int) -> Stored | Computed:
    """Store the matrix where that pays. Without a `metric`, `x` is the matrix.

    The two ways round differently, and so may end at different optima. The shape alone chooses between them, never the
    free memory. Distances that are worked out here have the dtype of the weights, which may be narrower than the rows'.
    """
    x = job.move(x, result_dtype(x))
    if metric is None:
        return Stored(job, x, weights)
    n, size = len(x), shortlist_size(len(x), k, weights.itemsize)
    stored = size == n or matrix_pays(x, metric, weights.itemsize)
    lines = n if stored else k + size
    what = f"A table of {lines:,} × {n:,} distances"
    job.require(lines * n * weights.itemsize, what, "Lower n_clusters, or set sample_size.")
    if stored:
        return Stored(job, job.backend.pairwise.matrix(x, None, metric, weights.dtype), weights)
    return Computed(job, x, metric, weights)


def matrix_pays(x: Array, metric: Metric, itemsize: int) -> bool:
    """It does if distances are dear, and it leaves the memory linear in the size of `x`."""
    n, d = x.shape
    dear = d >= _WIDE or metric.core == Core.POWER
    return dear and (n * n * itemsize <= _SMALL_MATRIX_BYTES or n <= _MOST_ROWS_A_FEATURE * d)


def shortlist_size(n: int, k: int, itemsize: int) -> int:
    """A list that would hold a third of the rows takes them all, which saves screening them."""
    size = max(16, min(max(_PER_MEDOID * k, n // _ONE_ROW_IN), _SHORTLIST_BYTES // (n * itemsize)))
    return n if n <= FEW_ROWS or (3 * size > n and n * n * itemsize <= _SHORTLIST_BYTES) else size


def faster_pam(
    rows: Stored | Computed, start: NDArray[np.int32], rng: np.random.Generator, max_iter: int, report: Report
) -> Solution:
    """Improve on the medoids `start`, in at most `max_iter` passes over the rows."""
    backend, xp, n, k = rows.backend, rows.backend.xp, len(rows.weights), len(start)
    order, size = backend.asarray(rng.permutation(n), np.int32), shortlist_size(n, k, rows.weights.itemsize)
    rows.begin(backend.asarray(start), order[n - size :])
    step, screened, quiet = -(-n // _BATCHES), 0, n if size == n else 0
    changes = xp.full(n, np.inf)  # From each row's latest screening.
    while quiet < n and screened < max_iter * n:
        batch = order[screened % n :][:step]
        changes[batch] = found = rows.screen(batch)
        screened, quiet = screened + len(batch), quiet + len(batch)
        if float(found.min()) < -_RESOLUTION[rows.weights.itemsize] * rows.search.loss() / k:
            changes[rows.medoids] = np.inf
            shortlist = xp.argsort(changes)[:size].astype(np.int32)
            quiet = 0 if rows.swap(shortlist) else quiet
            changes[shortlist] = rows.screen(shortlist)
        report(f"Pass {-(-screened // n)}", quiet, n)
    return Solution(np.sort(to_host(rows.medoids)), max(1, -(-screened // n)), quiet >= n)
