"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that it has been given."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.csr import dense
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.inputs.arrays import training_rows
from gpuclust.inputs.parameters import check_count, check_flag, check_generator, check_n_clusters, check_number
from gpuclust.progress import progress
from gpuclust.prototype.centroids import CentroidModel
from gpuclust.prototype.collapse import count_distinct, describe_too_few
from gpuclust.prototype.lloyd import Solution, errors_and_largest, nearest_labels
from gpuclust.prototype.refine import with_far_groups
from gpuclust.prototype.seeding.init import Starts
from gpuclust.prototype.seeding.plusplus import random_rows
from gpuclust.warn import warn

_ROWS_BETWEEN_REASSIGNMENTS = 10  # For each centre.


class MiniBatchKMeans(CentroidModel):
    """K-means from small random batches. It approximates `KMeans`, and can learn from a stream with `partial_fit`.

    Parameters
    ----------
    n_clusters, init, verbose, random_state
        As in `KMeans`.
    max_iter : int
        The most batches, counted in passes over the rows.
    batch_size : int
    compute_labels : bool
        Whether to finish with `labels_` and the exact `inertia_`. If not, `inertia_` is estimated from the batches.
    tol : float
        If above zero, stop when one batch's squared moves add up to at most `tol` times the mean variance.
    max_no_improvement : int or None
        Stop after this many batches in a row that do not lower the smoothed inertia.
    init_size : int or None
        The rows sampled for a start: by default three batches, and never fewer than three times `n_clusters`.
    n_init : int or "auto"
        Starts to compare on such a sample; only the best is run. "auto" is 1 for "k-means++", and otherwise 3.
    reassignment_ratio : float
        A centre that has been given less than this share of the busiest one's weight moves to a random row.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_
        As in `KMeans`. After `partial_fit`, the labels and inertia are those of the last batch.
    n_steps_, n_iter_ : int
        The batches taken, and the passes that they come to.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [9.0]]).partial_fit([[0.0], [10.0]]).partial_fit([[2.0], [12.0]])
    >>> model.cluster_centers_.ravel().tolist()
    [1.0, 11.0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, drawing batches in proportion to `sample_weight`. `y` is ignored."""
        x = training_rows(self, X, sparse=True)
        size, tol = min(check_count(self.batch_size, "batch_size"), len(x)), check_number(self.tol, "tol")
        most_steps = check_count(self.max_iter, "max_iter") * len(x) // size
        limit = self.max_no_improvement
        patience = math.inf if limit is None else check_count(limit, "max_no_improvement", 0)
        job, rows, learner = self._begin(x, sample_weight)

        tol = tol and tol * float(rows.variances.mean())
        batches, trend = _batches(rows.whole(), size, learner.rng), _Trend(min(1.0, 2 * size / (len(x) + 1)))
        with progress(check_flag(self.verbose, "verbose")) as report:
            for step in range(1, most_steps + 1):
                before = learner.centers.copy() if tol else None
                trend.add(learner.learn(next(batches), measure=True) / size, fresh=step <= 2)
                report("Batches", step, most_steps)
                still = before is not None and float(((learner.centers - before) ** 2).sum()) <= tol
                if step > 1 and (still or trend.steps_since_best >= patience):
                    break
            else:
                if tol or patience < most_steps:  # The caller asked for a rule that could have stopped it.
                    message = f"Mini-batch k-means was still improving after max_iter={self.max_iter} passes."
                    warn(message, ConvergenceWarning)

        self.n_steps_, self.n_iter_ = step, math.ceil(step * size / len(x))
        weights = rows.whole().weights
        total_weight = len(x) if weights is None else float(weights.sum())
        self.inertia_ = trend.value * total_weight
        solution = learner.solution(rows, total_weight) if self.compute_labels else None
        # Batches hardly ever hold a row of a small group. A start that the caller gave is left to its own course.
        if solution is not None and isinstance(self.init, str):
            solution = learner.with_far_groups(rows, solution)
        self._finish(job, rows, learner, solution)
        self._warn_if_too_few(by_labels=self.compute_labels)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X` as one batch. The first call needs at least `n_clusters` rows."""
        if not hasattr(self, "cluster_centers_"):
            job, rows, learner = self._begin(training_rows(self, X, sparse=True), sample_weight)
            self.n_steps_ = 0
        else:
            x, centers = self._beside_centers(X, sparse=True)
            if len(getattr(self, "_counts", ())) != len(centers):
                raise ValueError(
                    f"partial_fit cannot go on from {len(centers)} cluster_centers_ that it did not learn. "
                    "Pass them as init to a new model."
                )
            job = Job(x, x.size * len(centers))
            rows = Rows.place(job, x, sample_weight, beside=centers)
            centers, rng = job.move(centers, rows.center_dtype), np.random.default_rng(self._next_seed)
            learner = _Learner(centers, job.move(self._counts), self._unchecked_rows, self._ratio(), rng)
        learner.learn(rows.whole(), measure=False)
        self.n_steps_ += 1
        self._finish(job, rows, learner, learner.solution(rows) if self.compute_labels else None)
        if self.n_steps_ == 1:  # One batch need not have rows for every centre, but the start must have k centres.
            self._warn_if_too_few(by_labels=False)
        return self

    def _warn_if_too_few(self, by_labels: bool) -> None:
        if by_labels:
            found = int(np.count_nonzero(np.bincount(to_host(self.labels_))))
        else:
            found = count_distinct(to_host(self.cluster_centers_))
        if found < len(self.cluster_centers_):
            warn(describe_too_few(found, len(self.cluster_centers_)), ConvergenceWarning)

    def _ratio(self) -> float:
        check_flag(self.compute_labels, "compute_labels")
        return check_number(self.reassignment_ratio, "reassignment_ratio")

    def _begin(self, x: Array, sample_weight: Any) -> tuple[Job, Rows, _Learner]:
        """Place the rows, and choose the start that fits a sample of them best."""
        k, batch_size = check_n_clusters(self.n_clusters, len(x)), check_count(self.batch_size, "batch_size")
        size = max(3 * k, 3 * batch_size if self.init_size is None else check_count(self.init_size, "init_size"))
        starts, rng = Starts(self.init, self.n_init, x, k, usual_random_count=3), check_generator(self.random_state)
        job = Job(x, x.size * k)
        rows = Rows.place(job, x, sample_weight, beside=starts.given)
        samples = _batches(rows.whole(), size, rng) if size < len(x) else itertools.repeat(rows.whole())
        drawn = (starts.draw(job, rows, next(samples), rng) for _ in range(starts.count))
        judge = next(samples) if starts.count > 1 else None
        centers = next(drawn) if judge is None else min(drawn, key=lambda start: _assign(judge, start, True)[1])
        return job, rows, _Learner(centers, job.backend.xp.zeros(k), 0, self._ratio(), rng)

    def _finish(self, job: Job, rows: Rows, learner: _Learner, solution: Solution | None) -> None:
        centers = rows.as_centers(learner.centers)
        self.cluster_centers_, self.backend_ = job.deliver(centers.astype(rows.dtype, copy=False)), job.backend.name
        self._counts, self._unchecked_rows = to_host(learner.counts), learner.unchecked_rows
        self._next_seed = int(learner.rng.integers(2**63))
        if solution is not None:
            self.labels_, self.inertia_ = job.deliver(solution.labels), solution.inertia


class _Learner:
    """Centres, and the weight that each has been given."""

    def __init__(self, centers: Array, counts: Array, unchecked_rows: int, ratio: float, rng: Any) -> None:
        self.centers, self.counts, self.unchecked_rows = centers.copy(), counts.copy(), unchecked_rows
        self.ratio, self.rng = ratio, rng

    def learn(self, batch: Chunk, measure: bool) -> float:
        """Take one step. With `measure`, return the batch's inertia before it."""
        labels, inertia = _assign(batch, self.centers, measure)
        batch.backend.centroids.minibatch_update(batch.x, batch.weights, labels, self.centers, self.counts)
        self.unchecked_rows += len(labels)
        if self.ratio and self.unchecked_rows >= _ROWS_BETWEEN_REASSIGNMENTS * len(self.centers):
            self.unchecked_rows = 0
            self._reassign(batch)
        return inertia

    def solution(self, rows: Rows, total_weight: float = 1.0) -> Solution:
        """Label all the rows. The clusters' weights are estimated from the batches."""
        centers, counts = rows.as_centers(self.centers), to_host(self.counts)
        labels, (errors, largest) = nearest_labels(rows, centers), errors_and_largest(rows, centers)
        return Solution(centers, labels, counts * (total_weight / counts.sum()), errors, 0, True, largest)

    def with_far_groups(self, rows: Rows, solution: Solution) -> Solution:
        """Move centres to any groups that the batches have missed, and return the solution that results."""
        if (better := with_far_groups(rows, solution, self.rng)) is not solution:
            counts = better.weights * (float(self.counts.sum()) / better.weights.sum())
            self.centers, self.counts = better.centers.copy(), rows.backend.asarray(counts)
        return better

    def _reassign(self, batch: Chunk) -> None:
        backend, counts = batch.backend, to_host(self.counts)
        (idle,) = (counts < self.ratio * counts.max()).nonzero()
        idle = idle[np.argsort(counts[idle], kind="stable")[: min(len(batch.x) // 2, len(counts) - 1)]]
        if len(idle):
            chosen, places = random_rows(batch, len(idle), self.rng), backend.asarray(idle)
            self.centers[places] = dense(backend, batch.x[chosen]).astype(self.centers.dtype)
            self.counts[places] = float(np.delete(counts, idle).min())  # Enough to be spared for a while.


class _Trend:
    """An exponentially weighted mean of the batches' inertia, and how long ago it was lowest."""

    def __init__(self, rate: float) -> None:
        self.rate, self.value, self.best, self.steps_since_best = rate, math.inf, math.inf, 0

    def add(self, inertia: float, fresh: bool) -> None:
        self.value = inertia if fresh else self.value + self.rate * (inertia - self.value)
        self.steps_since_best = 0 if fresh or self.value < self.best else self.steps_since_best + 1
        self.best = self.value if fresh else min(self.best, self.value)


def _assign(batch: Chunk, centers: Array, measure: bool) -> tuple[Array, float]:
    pairwise = batch.backend.pairwise
    labels = pairwise.argmin(batch.x, centers, SQEUCLIDEAN)
    if not measure:
        return labels, math.nan
    errors = pairwise.paired(batch.x, centers, labels, SQEUCLIDEAN)
    return labels, float((errors if batch.weights is None else errors * batch.weights).sum())


def _batches(chunk: Chunk, size: int, rng: np.random.Generator) -> Iterator[Chunk]:
    """Yield rows drawn with replacement in proportion to their weights, which they then no longer need."""
    running = None if chunk.weights is None else np.cumsum(to_host(chunk.weights))
    while True:
        if running is None:
            drawn = rng.integers(len(chunk.x), size=size)
        else:
            drawn = np.searchsorted(running, rng.random(size) * np.nextafter(running[-1], 0), side="right")
        yield Chunk(chunk.backend, chunk.x.take(chunk.backend.asarray(drawn), axis=0), None)
