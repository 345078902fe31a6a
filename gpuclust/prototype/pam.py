"""FasterPAM (Schubert and Rousseeuw, 2021): swap a medoid for another row as soon as that lowers the loss.

Swaps come one after another, but few rows are ever worth swapping in. So all rows are *screened* in parallel, in
batches, and the swaps are made among a *shortlist* of those that came nearest to helping. The search ends when every
row has been screened against the same medoids, and none helped.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import MedoidSearch
from gpuclust.backends.protocol.metric import Core, Metric
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.placed import Distances, RowDistances
from gpuclust.progress import Report

# These set the order of the swaps, and so which local optimum a seed leads to.
_FEW_ROWS = 1024  # Up to here, every row is on the shortlist.
_BATCHES_PER_PASS = 4  # More of them swap sooner, but on less evidence.
_SHORTEST_SHORTLIST = 16
_SHORTLISTED_PER_MEDOID = 4
_ROWS_PER_SHORTLISTED = 64
_RESOLUTION = {4: 1e-6, 8: 1e-12}  # A change below this share of a cluster's loss is rounding. By itemsize.

# Limits on memory.
_MOST_SHORTLIST_BYTES = 2**28
_SMALL_MATRIX_BYTES = 2**24
_MOST_MATRIX_TO_ROWS = 4  # A larger matrix is stored only if it has at most this many times the values of X.


class MedoidSolution(NamedTuple):
    medoids: NDArray[np.integer]
    n_iter: int
    converged: bool


class StoredDistances:
    """Rows whose distances are all at hand, so that every row is a candidate of one search."""

    search: MedoidSearch

    def __init__(self, job: Job, matrix: Array, weights: Array) -> None:
        self.backend = job.backend
        self.matrix = matrix
        self.weights = weights

    def begin(self, medoids: Array) -> None:
        self.search = self.backend.linkage.medoid_search(self.matrix, medoids, self.weights)

    def swap(self, shortlist: Array) -> int:
        return self.search.swap(shortlist)

    def screen(self, rows: Array) -> Array:
        return self.search.loss_changes(rows)

    @property
    def medoids(self) -> Array:
        return self.search.medoids


class ComputedDistances:
    """Rows whose distances are worked out as needed. Only those from the medoids and the shortlist are stored."""

    search: MedoidSearch
    medoids: Array

    def __init__(self, job: Job, x: Array, metric: Metric, weights: Array) -> None:
        self.backend = job.backend
        self.x = x
        self.metric = metric
        self.weights = weights

    def begin(self, medoids: Array) -> None:
        self.medoids = medoids

    def swap(self, shortlist: Array) -> int:
        xp = self.backend.xp
        if hasattr(self, "search"):
            del self.search  # Its distances go before the new ones come.
        rows = xp.concatenate([self.medoids, shortlist[~xp.isin(shortlist, self.medoids)]])
        distances = self.backend.pairwise.matrix(self.x[rows], self.x, self.metric, self.weights.dtype)
        candidates = xp.arange(len(rows), dtype=np.int32)
        self.search = self.backend.linkage.medoid_search(distances, candidates[: len(self.medoids)], self.weights)
        n_swaps = self.search.swap(candidates)
        self.medoids = rows[self.search.medoids]
        return n_swaps

    def screen(self, rows: Array) -> Array:
        return self.search.loss_changes_of_rows(self.x, self.metric, rows)


def fasterpam(
    distances: StoredDistances | ComputedDistances,
    start: NDArray[np.int32],
    rng: np.random.Generator,
    max_iter: int,
    report: Report,
) -> MedoidSolution:
    """Improve on the medoids `start`, in at most `max_iter` passes over the rows."""
    backend, xp = distances.backend, distances.backend.xp
    n, k = len(distances.weights), len(start)
    itemsize = distances.weights.itemsize
    n_shortlisted = shortlist_size(n, k, itemsize)
    batch_size = math.ceil(n / _BATCHES_PER_PASS)
    order = backend.asarray(rng.permutation(n), np.int32)

    distances.begin(backend.asarray(start))
    distances.swap(order[n - n_shortlisted :])

    loss_changes = xp.full(n, np.inf)  # From each row's latest screening.
    n_screened = 0
    since_swap = n if n_shortlisted == n else 0  # Rows that are known not to improve on the present medoids.
    while since_swap < n and n_screened < max_iter * n:
        first = n_screened % n
        batch = order[first : first + batch_size]
        found = distances.screen(batch)
        loss_changes[batch] = found
        n_screened += len(batch)
        since_swap += len(batch)

        rounding = _RESOLUTION[itemsize] * distances.search.loss() / k
        if float(found.min()) < -rounding:
            loss_changes[distances.medoids] = np.inf
            shortlist = xp.argsort(loss_changes)[:n_shortlisted].astype(np.int32)
            if distances.swap(shortlist):
                since_swap = 0
            loss_changes[shortlist] = distances.screen(shortlist)
        report(f"Pass {math.ceil(n_screened / n)}", since_swap, n)

    n_passes = max(1, math.ceil(n_screened / n))
    return MedoidSolution(np.sort(to_host(distances.medoids)), n_passes, converged=since_swap >= n)


def distances_for(distances: Distances, weights: Array, k: int) -> StoredDistances | ComputedDistances:
    """Store the matrix where that pays, or where it was given.

    The two ways round differently, and so may end at different optima. The shape alone chooses between them, never the
    free memory. Distances that are worked out here have the dtype of the weights, which may be narrower than the rows'.
    """
    job = distances.job
    n = len(weights)

    def require(n_candidates: int) -> None:
        what = f"A table of {n_candidates:,} × {n:,} distances"
        job.require(n_candidates * n * weights.itemsize, what, "Lower n_clusters, or set sample_size.")

    if isinstance(distances, RowDistances):
        distances = distances.as_dtype(result_dtype(distances.x))
        n_shortlisted = shortlist_size(n, k, weights.itemsize)
        if n_shortlisted < n and not matrix_pays(distances.x, distances.metric, weights.itemsize):
            require(k + n_shortlisted)
            return ComputedDistances(job, distances.x, distances.metric, weights)
    if not distances.is_stored:
        require(n)
    return StoredDistances(job, distances.matrix(weights.dtype), weights)


def matrix_pays(x: Array, metric: Metric, itemsize: int) -> bool:
    """Tell whether distances are slow to work out, and their matrix is either small or not much larger than `x`."""
    n, d = x.shape
    is_slow = d >= tuning.PAM_LEAST_FEATURES_TO_STORE or metric.core == Core.POWER
    is_lean = n * n * itemsize <= _SMALL_MATRIX_BYTES or n <= _MOST_MATRIX_TO_ROWS * d
    return is_slow and is_lean


def shortlist_size(n: int, k: int, itemsize: int) -> int:
    if n <= _FEW_ROWS:
        return n
    wanted = max(_SHORTLISTED_PER_MEDOID * k, n // _ROWS_PER_SHORTLISTED)
    room = _MOST_SHORTLIST_BYTES // (n * itemsize)
    size = max(_SHORTEST_SHORTLIST, min(wanted, room))
    if 3 * size > n and room >= n:  # A list of a third of the rows may as well take all, which saves screening them.
        return n
    return size
