"""The top-down estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuclust import tuning
from gpuclust.backends.protocol import Array
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.execution.rows import ChunkedRows
from gpuclust.execution.selection import falls_back
from gpuclust.hierarchy.bisecting import Bisecting, descend
from gpuclust.hierarchy.cuts import check_stop
from gpuclust.hierarchy.diana import Diana
from gpuclust.hierarchy.splitting import Division, divide
from gpuclust.inputs.arrays import as_rows, new_rows
from gpuclust.inputs.dissimilarity import read_training
from gpuclust.inputs.metrics.definitions import metric_name
from gpuclust.inputs.parameters import check_choice, check_flag, check_generator
from gpuclust.progress import progress
from gpuclust.sequential.dendrogram import linkage_matrix
from gpuclust.warn import warn


class DivisiveClustering(ClusterMixin, Estimator):
    """Split the highest cluster in two, again and again. Labels follow the order of each cluster's first row.

    Parameters
    ----------
    n_clusters : int or None
        The number of clusters; or None, to stop by `distance_threshold`.
    distance_threshold : float or None
        Split every cluster of this height or more; 0 gives the whole tree. `n_clusters` must then be None.
    method : "diana" or "bisecting"
        DIANA takes any metric, and a cluster's height is its diameter. Bisecting splits by 2-means, and a cluster's
        height is √(2 × its sum of squared distances to its mean).
    metric : str
        A built-in metric of `pairwise_distances`, or "precomputed". Bisecting takes only "euclidean".
    metric_params : dict or None
        The metric's parameters, as for `pairwise_distances`.
    random_state : int, Generator, RandomState or None
        Seeds the starts of 2-means.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster.
    linkage_ : array of shape (n_samples − 1, 4)
        SciPy's linkage matrix. Its last `n_clusters_ − 1` rows are the splits. Below them, the rows of each
        cluster all join at that cluster's height.
    n_clusters_ : int
        The number of clusters made.
    cluster_centers_, inertia_ : array of shape (n_clusters_, n_features), float
        Bisecting only: the means, and the sum of the rows' squared distances to their own.
    backend_ : "numpy" or "cuda"
        Where the fit ran.

    Examples
    --------
    >>> model = DivisiveClustering(2).fit([[0], [1], [5], [7]])
    >>> model.labels_.tolist(), model.linkage_[:, 2].tolist()
    ([0, 0, 1, 1], [1.0, 2.0, 7.0])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        distance_threshold: float | None = None,
        method: str = "diana",
        metric: str = "euclidean",
        *,
        metric_params: dict[str, Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.method = method
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Split the rows of `X`. `y` is ignored."""
        method = check_choice(self.method, "method", ("diana", "bisecting"))
        name = metric_name(self.metric, self.metric_params or {})
        if method == "bisecting" and name != "euclidean":
            raise ValueError(f'Bisecting works only with the euclidean metric; got {name}. Use method="diana".')
        given = read_training(self, X, name, self.metric_params or {}).dense()
        x = given.x
        k, threshold = check_stop(self.n_clusters, self.distance_threshold, len(x))

        rule: Bisecting | Diana
        if method == "bisecting":
            job = Job(x, x.size * tuning.BISECTING_USUAL_PASSES * math.log2(2 * k))
            rows = ChunkedRows.place(job, x)
            rule = Bisecting(rows, check_generator(self.random_state))
        else:
            job = Job(x, len(x) ** 2 * (given.work_per_pair + tuning.GIVEN_DISTANCE_WORK))
            rule = Diana(given.place(job))
        with progress(check_flag(self.verbose, "verbose")) as report:
            division = divide(rule, k, threshold, report)

        labels = np.empty(len(x), np.intp)
        for label, leaf in enumerate(division.leaves.values()):
            labels[leaf.members] = label
        self.labels_ = job.deliver(labels)
        self.linkage_ = job.deliver(linkage_matrix(*division.edges))
        self.n_clusters_ = len(division.leaves)
        self.backend_ = job.backend.name
        for stale in ("cluster_centers_", "inertia_", "_forks", "_splits", "_leaves"):
            self.__dict__.pop(stale, None)
        if isinstance(rule, Bisecting):
            self._keep_centers(job, division, rows.dtype)
        return self

    @available_if(lambda self: self.method == "bisecting")
    @falls_back
    def predict(self, X: Any) -> Array:
        """Send each row down the tree, to the nearer of the two centres at every split, and return its label."""
        x = new_rows(self, X)
        check_is_fitted(self, "cluster_centers_")
        centers = as_rows(self.cluster_centers_, "cluster_centers_")
        k = len(self._leaves)
        d = x.shape[1]
        if centers.shape != (k, d) or self._forks.size != 2 * (k - 1) * d:
            raise ValueError(
                f"The model does not hold together: X has {d} features, cluster_centers_ has shape {centers.shape}, "
                f"and the tree has {k} leaves and forks of shape {self._forks.shape}. Fit it again."
            )
        job = Job(x, x.size * 2 * math.log2(2 * k))
        # With no split there are no forks, and the one centre stands in for them.
        x, forks = job.place_pair(x, self._forks.reshape(-1, d) if self._splits else centers, "The centres")
        forks = forks[: 2 * len(self._splits)].reshape(-1, 2, d)
        return job.deliver(descend(job.backend, x, forks, self._splits, self._leaves))

    def _keep_centers(self, job: Job, division: Division, dtype: type) -> None:
        self._forks: Array = np.array(division.forks, dtype)
        self._splits = division.splits
        self._leaves = list(division.leaves)
        spreads = [leaf.summary for leaf in division.leaves.values()]
        self.cluster_centers_ = job.deliver(np.array([spread.mean for spread in spreads], dtype))
        self.inertia_ = math.fsum(spread.inertia for spread in spreads)
        if self.n_clusters is not None and any((first == second).all() for first, second in self._forks):
            message = f"X has fewer distinct rows than n_clusters ({self.n_clusters}), so equal rows were split up."
            warn(message, ConvergenceWarning)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags
