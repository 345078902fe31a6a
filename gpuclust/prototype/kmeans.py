"""The k-means estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust import tuning
from gpuclust.execution.chunking import in_chunks
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import training_rows
from gpuclust.inputs.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_generator,
    check_n_clusters,
    check_number,
)
from gpuclust.progress import progress
from gpuclust.prototype.assignment import nearest_labels
from gpuclust.prototype.centroids import CentroidModel
from gpuclust.prototype.collapse import describe_too_few
from gpuclust.prototype.lloyd import Solution, lloyd
from gpuclust.prototype.refine import refined
from gpuclust.prototype.seeding.init import Initializer
from gpuclust.warn import warn


class KMeans(CentroidModel):
    """K-means with exact assignments and exact sums.

    Parameters
    ----------
    n_clusters : int
        The number of clusters.
    init : "k-means++", "random", array of shape (n_clusters, n_features), or callable
        A callable is given `(X, n_clusters, random_state)` and returns such an array. For rows on Dask it is given a
        sample. There, and for large rows that may have to be streamed, "k-means++" goes through k-means||.
    n_init : int or "auto"
        Starts to try; the least inertia wins. "auto" is 10 for "random" or a callable, and otherwise 1.
    max_iter : int
        The most iterations from one start.
    tol : float
        Stop when the centres' squared moves add up to at most `tol` times the mean variance of the features.
        That variance is capped, so that a far outlier cannot end a fit early.
    refine : bool
        After Lloyd's algorithm converges, move centres from where they are least needed to where the error is
        largest, for as long as that lowers the inertia. A start that you give is never refined.
    verbose : bool
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the starts and the refinement.
    copy_x, algorithm
        Accepted for scikit-learn's sake. `X` is never changed, and the result is Lloyd's.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres.
    labels_ : int32 array of shape (n_samples,)
        The index of each row's nearest centre. A Dask array for Dask input.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        The iterations of Lloyd's algorithm, in the run that gave the centres.
    backend_ : "numpy" or "cuda"
        Where the fit ran: "cuda+numpy" if Dask workers used both.

    Examples
    --------
    >>> model = KMeans(2, init=[[0.0], [9.0]]).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> model.cluster_centers_.ravel().tolist(), model.labels_.tolist(), model.inertia_
    ([1.0, 11.0], [0, 0, 1, 1], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        refine: bool = True,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.refine = refine
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, which may be sparse, a memmap, or a Dask array or data frame. `y` is ignored."""
        x = training_rows(self, X, sparse=True, chunked=True)
        k = check_n_clusters(self.n_clusters, len(x))
        starts = Initializer(self.init, self.n_init, x, k, usual_random_count=10)
        max_iter = check_count(self.max_iter, "max_iter")
        tol = check_number(self.tol, "tol")
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        refine = check_flag(self.refine, "refine") and isinstance(self.init, str)
        rng = check_generator(self.random_state)

        work_per_iteration = tuning.KMEANS_WORK_PER_ROW * len(x) + x.size * (tuning.KMEANS_WORK_PER_VALUE + k)
        job = Job(x, work_per_iteration * starts.count * min(max_iter, tuning.KMEANS_USUAL_ITERATIONS))
        rows = in_chunks(job, x, sample_weight, beside=starts.given)
        center_bytes = 8 * k * x.shape[1] * (rows.fixed_point.limbs + 3)  # The sums' digits, and three copies.
        what = f"Holding {k:,} centres of {x.shape[1]:,} features"
        job.require(center_bytes, what, "Use fewer clusters or features.")
        if tol:
            tol *= float(rows.variances.mean())

        with progress(check_flag(self.verbose, "verbose")) as report:
            drawn = (starts.draw(job, rows, None, rng, report) for _ in range(starts.count))
            solutions = (lloyd(rows, centers, max_iter, tol, report) for centers in drawn)
            best = min(solutions, key=lambda solution: solution.inertia)
            if refine:
                best = refined(rows, best, max_iter, tol, rng, report)

        _warn_if_poor(best)
        self.cluster_centers_ = job.deliver(best.centers.astype(rows.dtype))
        self.labels_ = job.deliver(nearest_labels(rows, best.centers) if best.labels is None else best.labels)
        self.inertia_ = best.inertia
        self.n_iter_ = best.n_iter
        self.backend_ = rows.backend_name
        return self


def _warn_if_poor(solution: Solution) -> None:
    k = len(solution.weights)
    n_found = int(np.count_nonzero(solution.weights > 0))
    if n_found < k:
        warn(describe_too_few(n_found, k), ConvergenceWarning)
    if not solution.converged:
        message = f"K-means had not converged after max_iter={solution.n_iter} iterations. Raise max_iter or tol."
        warn(message, ConvergenceWarning)
