"""The HDBSCAN estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends import is_on_device, to_device, to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.density.centers import centroids, medoids, members_of
from gpuclust.density.dbscan import ALGORITHMS
from gpuclust.density.reachability import check_symmetric, reach, reachability_tree
from gpuclust.density.state import check_same_count, fitted_integers
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.inputs.host_metrics import is_foreign, made_dense
from gpuclust.inputs.metrics import Space
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_number
from gpuclust.neighbors.points import Points, read, read_new, rows_of
from gpuclust.progress import progress
from gpuclust.sequential.condensed import condense
from gpuclust.sequential.flat import as_table, flatten
from gpuclust.sequential.selection import select
from gpuclust.warn import warn

NOISE, INFINITE, MISSING = -1, -2, -3


class HDBSCAN(ClusterMixin, Estimator):
    """HDBSCAN on the exact spanning tree. The clusters do not depend on the order of the rows.

    Parameters
    ----------
    min_cluster_size : int
    min_samples : int or None
        A row's core distance is that to its `min_samples`-th nearest row, itself included. None is `min_cluster_size`.
    cluster_selection_epsilon : float
        Clusters that part only below this distance stay together.
    max_cluster_size : int or None
        The most rows in a cluster that "eom" may choose.
    metric : str or callable
        Any of `pairwise_distances`. With "precomputed", `X` is a symmetric matrix, dense or sparse.
    metric_params : dict or None
        For "precomputed", `max_distance` stands in for distances that are missing or infinite.
    alpha : float
        Distances between rows are divided by this, and core distances are not.
    cluster_selection_method : "eom" or "leaf"
        Choose the most stable clusters, or the smallest.
    allow_single_cluster : bool
    store_centers : None, "centroid", "medoid" or "both"
    verbose : bool
        Show a progress bar.
    algorithm, leaf_size, n_jobs, copy
        Accepted for scikit-learn's sake. `X` is never changed.

    Attributes
    ----------
    labels_ : int64 array of shape (n_samples,)
        Clusters are numbered in order of their first row. Noise is −1, a row with infinity −2, and one with NaN −3.
    probabilities_ : array of shape (n_samples,)
        How firmly each row belongs to its cluster, from 0 to 1.
    outlier_scores_ : array of shape (n_samples,)
        From 0, at the densest place of a cluster, to 1.
    condensed_tree_ : structured NumPy array with the fields parent, child, value and cluster_size
        A line says that a child leaves its parent at λ = `value`, the inverse of a distance. Numbers below n_samples
        are rows, and n_samples is the root. It is built when it is first read.
    selected_nodes_ : NumPy array of shape (n_clusters,)
        The number in `condensed_tree_` of each label's cluster.
    centroids_, medoids_ : arrays of shape (n_clusters, n_features)
        As `store_centers` asks, weighted by `probabilities_`. Under haversine, a centroid is the mean direction.
    backend_ : "numpy" or "cuda"

    Examples
    --------
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [20], [21], [22], [90]])
    >>> model.labels_.tolist(), model.predict([[23], [60]]).tolist()
    ([0, 0, 0, 1, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        verbose: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        size, alpha = (
            check_count(self.min_cluster_size, "min_cluster_size", 2),
            check_number(self.alpha, "alpha", strict=True),
        )
        min_samples = size if self.min_samples is None else check_count(self.min_samples, "min_samples")
        selection, parameters = self._selection(), dict(self.metric_params or {})
        farthest = parameters.pop("max_distance", math.inf) if self.metric == "precomputed" else math.inf
        farthest = check_number(farthest, "max_distance", strict=True, finite=False)
        name, parameters, x = read(X, self.metric, parameters, self)
        n, faults = x.shape[0], None if name == "precomputed" else _faults(x)
        finite = slice(None) if faults is None else np.flatnonzero(faults == 0).astype(np.int32)
        x = x if faults is None else rows_of(x, _beside(x, finite))
        if x.shape[0] < max(2, min_samples):
            raise ValueError(
                f"n_samples={x.shape[0]} finite rows are too few: HDBSCAN needs 2, and min_samples={min_samples}."
            )

        with progress(check_flag(self.verbose, "verbose")) as report:
            points = Points.place(name, parameters, x)
            if points.is_given:
                check_symmetric(points.indexed.index.x)
            a, b, heights, self._floors = reachability_tree(points, min_samples, alpha, farthest, report)
        job, space = points.job, points.space
        del points  # The index makes way for the rows that are kept.
        if not isinstance(finite, slice):
            a, b = finite.take(a), finite.take(b)
        self._edges = a, b, heights
        if heights[-1] == np.inf:
            warn("X has too few finite distances to connect all the rows.", UserWarning)
        tree = condense(a, b, heights, n, size)
        flat = flatten(tree, select(tree.clusters, *selection), selection[1])
        self._store_centers(job, space, x, flat.labels[finite], flat.probabilities[finite])
        if faults is not None:
            np.copyto(flat.labels, faults, where=faults < 0)
            flat.probabilities[faults == MISSING] = flat.outlier_scores[faults == MISSING] = np.nan

        self.labels_, self.probabilities_ = job.deliver(flat.labels), job.deliver(flat.probabilities)
        self.outlier_scores_ = job.deliver(flat.outlier_scores)
        self.selected_nodes_, self.backend_ = flat.nodes, job.backend.name
        self._tree = tree.clusters.parents, tree.clusters.sizes, tree.clusters.births, tree.homes, tree.heights
        self._rows = None if name == "precomputed" else x.copy() if faults is None else x
        self._metric, self._parameters = name, space.parameters
        self._min_samples, self._alpha, self._reaches = min_samples, alpha, flat.reaches
        self.__dict__.pop("condensed_tree_", None)
        return self

    @cached_property
    def condensed_tree_(self) -> Array:
        check_is_fitted(self)
        return as_table(*self._tree)

    def predict(self, X: Any) -> Array:
        """Give each row the label of the training row that it reaches first, if that is inside the cluster, or −1.

        The training rows get their fitted labels. With a precomputed metric, `X` holds the distances to them.
        """
        check_is_fitted(self)
        x = read_new(self, self._metric, self._parameters, X)
        labels = None if self._metric == "precomputed" else _faults(x)
        if labels is None:
            return self._predict(x)
        if len(finite := np.flatnonzero(labels == 0)):
            labels[finite] = to_host(self._predict(x[_beside(x, finite)]))
        return _beside(x, labels)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Return the clusters that hold together below `cut_distance`: DBSCAN's, without border points.

        Smaller groups than `min_cluster_size` are noise. This cuts the fitted tree, and measures no distance.
        """
        check_is_fitted(self)
        (a, b, heights), fitted = self._edges, self._labels(2**31)
        below = np.searchsorted(heights, check_number(cut_distance, "cut_distance", finite=False))
        graph = sparse.coo_array((np.ones(below, bool), (a[:below], b[:below])), (len(fitted), len(fitted)))
        groups = connected_components(graph, directed=False)[1]
        large = np.bincount(groups) >= check_count(min_cluster_size, "min_cluster_size")
        large[groups[fitted < NOISE]] = False
        labels = np.where(large, large.cumsum() - 1, NOISE)[groups]
        return _beside(self.labels_, np.where(fitted < NOISE, fitted, labels))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise, tags.input_tags.sparse = self.metric == "precomputed", True
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags

    def _selection(self) -> tuple[bool, float, float, bool]:
        """Check the other parameters, and return those of `select`."""
        check_choice(self.algorithm, "algorithm", ALGORITHMS)
        if self.store_centers is not None:
            check_choice(self.store_centers, "store_centers", ("centroid", "medoid", "both"))
            if self.metric == "precomputed" or is_foreign(self.metric):
                raise ValueError("Cannot store centers with a precomputed distance matrix, or a metric not built in.")
        return (
            check_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf")) == "leaf",
            check_number(self.cluster_selection_epsilon, "cluster_selection_epsilon"),
            math.inf if self.max_cluster_size is None else check_count(self.max_cluster_size, "max_cluster_size"),
            check_flag(self.allow_single_cluster, "allow_single_cluster"),
        )

    def _labels(self, end: int) -> Array:
        """Return `labels_` on the host, once they are known to be below `end` and to match the tree."""
        labels = to_host(fitted_integers(self, "labels_", MISSING, end))
        check_same_count(
            {"rows in the tree": len(self._floors), "labels_ of finite rows": int((labels >= NOISE).sum())}
        )
        return labels

    def _predict(self, x: Any) -> Array:
        fitted, meeting = self._labels(len(self._reaches)), Points.meet(self._metric, self._parameters, x, self._rows)
        check_same_count({"rows in the tree": len(self._floors), "to search": meeting.points.indexed.n_rows})
        found, heights = map(to_host, reach(meeting, self._floors, self._min_samples, self._alpha))
        labels = np.append(fitted[fitted >= NOISE], NOISE)[found]
        labels[heights > np.append(self._reaches, 0)[labels]] = NOISE
        return meeting.deliver(meeting.points.job.move(labels))

    def _store_centers(self, job: Job, space: Space, x: Array, labels: Array, strengths: Array) -> None:
        for stale in ("centroids_", "medoids_"):
            self.__dict__.pop(stale, None)
        if self.store_centers is None:
            return
        x, members = made_dense(x), members_of(labels)
        if self.store_centers != "medoid":
            self.centroids_ = job.deliver(centroids(space, x, members, strengths))
        if self.store_centers != "centroid":
            self.medoids_ = job.deliver(medoids(job, space, x, members, strengths))


def _faults(x: Array) -> Array | None:
    """Return on the host the label of each row that is not finite, and 0 for the rest; or None if all are finite."""
    if sparse.issparse(x) or (math.isfinite(float(x.min())) and math.isfinite(float(x.max()))):
        return None
    has_nan, has_infinity = (to_host(mask.any(axis=1)) for mask in (x != x, abs(x) == np.inf))
    return np.where(has_nan, MISSING, np.where(has_infinity, INFINITE, 0))


def _beside(array: Array, values: Array) -> Array:
    """Move host values to where an array is."""
    return to_device(values) if is_on_device(array) else values
