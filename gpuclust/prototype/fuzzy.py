"""Fuzzy c-means (Bezdek, 1981)."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments
from gpuclust.distances import memberships_of
from gpuclust.execution.chunking import in_chunks
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.inputs.arrays import for_soft_rounds, training_rows
from gpuclust.inputs.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_generator,
    check_n_clusters,
    check_number,
)
from gpuclust.progress import Report, progress
from gpuclust.prototype.centroids import CentroidModel
from gpuclust.prototype.collapse import cluster_weights, describe_collapse, squared_gaps
from gpuclust.prototype.lloyd import nearest_labels
from gpuclust.prototype.seeding.init import Starts
from gpuclust.prototype.seeding.soft_init import kmeans_start, random_memberships
from gpuclust.warn import warn

_USUAL_ROUNDS = 30
_LIGHTEST = 2.0**-70  # A centre with less weight may have lost some to the underflow of float32.
_SMALL_SHARE = 1 / 3  # Of the mean weight of a cluster.


class Partition(NamedTuple):
    centers: NDArray[Any]
    moments: Moments  # About these centres.
    n_iter: int
    converged: bool

    @property
    def objective(self) -> float:
        return float(self.moments.tallies[0])


def fuzzy_c_means(rows: Rows, start: NDArray[Any], m: float, max_iter: int, tol: float, report: Report) -> Partition:
    """Move each centre to the mean of the rows, weighted by membership^m, until no membership moves by over `tol`."""
    centers: NDArray[Any] = start.astype(rows.dtype)
    moments, n_iter, converged = weigh(rows, centers, m), 0, False
    if _are_coarse(centers, moments):
        centers = start.astype(np.float64)
        moments = weigh(rows, centers, m)
    while n_iter < max_iter and not converged:
        mass = moments.mass[:, None]
        before, centers = centers, (centers + moments.first / (mass + (mass == 0))).astype(centers.dtype)
        moments = weigh(rows, centers, m, before, tol)
        n_iter, converged = n_iter + 1, not moments.tallies[2] and not _are_parting(before, centers, moments)
        report("Fuzzy c-means", n_iter, max_iter)
    if centers.dtype != rows.dtype:
        centers = centers.astype(rows.dtype)
        moments = weigh(rows, centers, m)
    return Partition(centers, moments, n_iter, converged)


def weigh(rows: Rows, centers: NDArray[Any], m: float, before: NDArray[Any] | None = None, tol: float = 0) -> Moments:
    """Run `Soft.fuzzy_step` over all the rows: in float32 if rows and centres are, and it proves to be enough."""
    if rows.center_dtype == centers.dtype == np.float32 and m >= 1.1 and rows.extent.moderate:
        with np.errstate(all="ignore"):
            moments = rows.total(_round, centers, m, before, tol, np.float32)
            if moments.mass.min() > _LIGHTEST and math.isfinite(moments.table.sum() + moments.tallies[0]):
                return moments
    return rows.total(_round, centers, m, before, tol, np.float64)


def _are_coarse(centers: NDArray[Any], moments: Moments) -> bool:
    """Tell whether float32 centres lie so many cluster radii from the origin that small moves would round away."""
    if centers.dtype != np.float32:
        return False
    sizes = np.sort(np.abs(centers).max(axis=1))
    return bool(float(sizes[len(sizes) // 2]) ** 2 * moments.mass.sum() > 2.0**20 * moments.tallies[0])


def _are_parting(before: NDArray[Any], centers: NDArray[Any], moments: Moments) -> bool:
    """Tell whether centres that huddle together are still on the move, for how close they are.

    Random memberships put every centre at the mean, give or take 1 / √n. Memberships hardly change until they part.
    """
    spread = centers.var(axis=0, dtype=np.float64).sum()
    move = np.square(centers - before, dtype=np.float64).sum() / len(centers)
    mass, objective = moments.mass.sum(), moments.tallies[0]
    return bool(1e-12 * objective < mass * spread < 0.1 * objective and move > 1e-4 * spread)


def _may_be_stranded(rows: Rows, partition: Partition, m: float) -> bool:
    """Tell whether a centre sits on a small group, and might do more good elsewhere.

    K-means gives a far group its own centre sooner than the fuzzy objective would, and no round can take it away.
    Without it, the group's rows cost at least (k − 1)^(1 − m) times their squared distance to the next centre.
    If that is more than the whole objective, the centre is where it belongs.
    """
    k = len(partition.centers)
    if k < 2:
        return False
    weights = cluster_weights(rows, rows.backend.asarray(partition.centers, rows.center_dtype))
    if not (small := weights < _SMALL_SHARE * weights.mean()).any():
        return False
    costs = weights * squared_gaps(partition.centers.astype(np.float64)) * (k - 1) ** (1 - m)
    return bool((costs[small] < partition.objective).any())


class FuzzyCMeans(CentroidModel):
    """Fuzzy c-means: every row belongs to every cluster, by degrees that add up to 1.

    A row's membership of centre j is 1 / Σ_p (d_j / d_p)^(2/(m − 1)), for Euclidean distances d.

    Parameters
    ----------
    n_clusters : int
    m : float above 1
        The fuzziness. Near 1 the method is k-means. Too large an m merges the centres, the sooner the more features
        there are; the fit then warns, and names a smaller one.
    init : "k-means", "random", array of shape (n_clusters, n_features), or callable
        Start from the centres of k-means, from random memberships, or from these centres. A callable is as
        in `KMeans`. Where k-means leaves a centre on a small group, the random start is tried too.
    n_init : int
        Starts to try; the least objective wins. Given centres are tried once.
    max_iter : int
        The most rounds from one start.
    tol : float
        Stop when a round changes no membership by more than this.
    random_state : int, Generator, RandomState or None
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row's largest membership, which is that of the nearest centre.
    objective_ : float
        The weighted sum, over rows and centres, of membership^m times the squared distance.
    partition_coefficient_ : float
        The weighted mean of each row's squared memberships: 1 if they are crisp, and 1 / n_clusters if uniform.
    n_iter_ : int
    backend_ : "numpy" or "cuda"

    Examples
    --------
    >>> model = FuzzyCMeans(2, init=[[1.0], [9.0]]).fit([[0.0], [0.0], [10.0], [10.0]])
    >>> model.predict_proba([[2.5], [5.0]]).round(3).tolist()
    [[0.9, 0.1], [0.5, 0.5]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        m: float = 2.0,
        init: Any = "k-means",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        *,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        x = for_soft_rounds(training_rows(self, X, chunked=True))
        k, m = check_n_clusters(self.n_clusters, len(x)), check_number(self.m, "m", 1, strict=True)
        max_iter, tol = check_count(self.max_iter, "max_iter"), check_number(self.tol, "tol")
        n_starts, rng = check_count(self.n_init, "n_init"), check_generator(self.random_state)
        if isinstance(self.init, str):
            check_choice(self.init, "init", ("k-means", "random"))
        given = None if isinstance(self.init, str) else Starts(self.init, n_starts, x, k, n_starts)
        n_starts = given.count if given else n_starts

        job = Job(x, 4 * x.size * k * n_starts * min(max_iter, _USUAL_ROUNDS))
        rows = in_chunks(job, x, sample_weight, beside=given.given if given else None)
        with progress(check_flag(self.verbose, "verbose")) as report:

            def best_of(init: Any, rng: np.random.Generator) -> Partition:
                starts = (self._start_centers(job, rows, init, m, rng, report) for _ in range(n_starts))
                runs = (fuzzy_c_means(rows, start, m, max_iter, tol, report) for start in starts)
                return min(runs, key=lambda run: run.objective)

            unused_rng = copy.deepcopy(rng)
            best = best_of(given or self.init, rng)
            if given is None and self.init == "k-means" and _may_be_stranded(rows, best, m):
                best = min(best, best_of("random", unused_rng), key=lambda run: run.objective)

        labels = nearest_labels(rows, job.move(best.centers, rows.center_dtype))
        self.cluster_centers_, self.labels_ = job.deliver(best.centers), job.deliver(labels)
        self.objective_, self.n_iter_, self.backend_ = best.objective, best.n_iter, rows.backend_name
        self.partition_coefficient_ = float(best.moments.tallies[1] / rows.total(_weight))
        if fault := describe_collapse(rows, best.centers, best.moments, self.partition_coefficient_, m):
            warn(fault, ConvergenceWarning)
        elif not best.converged:
            message = f"Fuzzy c-means had not converged after max_iter={max_iter} rounds. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the (n, k) memberships. A row that lies on centres is shared equally among them."""
        x, centers = self._beside_centers(X, chunked=True)
        return memberships_of(x, centers, check_number(self.m, "m", 1, strict=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the objective of these rows."""
        x, centers = self._beside_centers(X, chunked=True)
        rows = in_chunks(Job(x, 2 * x.size * len(centers)), x, sample_weight, beside=centers)
        return -float(weigh(rows, to_host(centers), check_number(self.m, "m", 1, strict=True)).tallies[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _start_centers(
        self, job: Job, rows: Rows, init: Starts | str, m: float, rng: np.random.Generator, report: Report
    ) -> NDArray[Any]:
        if isinstance(init, Starts):
            return to_host(init.draw(job, rows, None, rng))
        if init == "k-means":
            return to_host(kmeans_start(rows, self.n_clusters, rng, report, rough=True))
        sums = to_host(rows.total(_random_sums, int(self.n_clusters), m, int(rng.integers(2**63))))
        return sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny)


# Steps that run on one chunk.


def _round(
    chunk: Chunk, centers: NDArray[Any], m: float, before: NDArray[Any] | None, tol: float, real: type
) -> Moments:
    before = None if before is None else np.ascontiguousarray(before, real)
    return chunk.backend.soft.fuzzy_step(chunk.x, chunk.weights, np.ascontiguousarray(centers, real), m, before, tol)


@single_threaded_blas()
def _random_sums(chunk: Chunk, k: int, m: float, seed: int) -> Array:
    """Return each centre's weight, and beside it the weighted sum of the rows, under random memberships."""
    sums = chunk.backend.xp.zeros((k, 1 + chunk.x.shape[1]))
    for block, memberships in random_memberships(chunk, k, seed):
        weights = memberships**m if chunk.weights is None else memberships**m * chunk.weights[block, None]
        sums[:, 0] += weights.sum(axis=0)
        sums[:, 1:] += weights.T @ chunk.x[block].astype(np.float64)
    return sums


def _weight(chunk: Chunk) -> float:
    return len(chunk.x) if chunk.weights is None else float(chunk.weights.sum())
