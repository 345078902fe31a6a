"""HDBSCAN (Campello, Moulavi and Sander, 2013)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Self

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
from gpuclust.density.reachability import nearest_by_reachability, reachability_tree
from gpuclust.density.state import check_same_count, fitted_integers
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.inputs.dissimilarity import DenseRows, Dissimilarity, read_new, read_training
from gpuclust.inputs.metrics.space import Space
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_number
from gpuclust.neighbors.points import Points
from gpuclust.progress import progress
from gpuclust.sequential.condensed import condense
from gpuclust.sequential.flat import as_table, flatten
from gpuclust.sequential.selection import select
from gpuclust.warn import warn

NOISE, INFINITE, MISSING = -1, -2, -3


class _Selection(NamedTuple):
    leaves: bool
    epsilon: float
    max_cluster_size: float
    allow_single_cluster: bool


class HDBSCAN(ClusterMixin, Estimator):
    """HDBSCAN on the exact spanning tree. The clusters do not depend on the order of the rows.

    Parameters
    ----------
    min_cluster_size : int
        The fewest rows in a cluster.
    min_samples : int or None
        A row's core distance is that to its `min_samples`-th nearest row, itself included. None is `min_cluster_size`.
    cluster_selection_epsilon : float
        Clusters that part only below this distance stay together.
    max_cluster_size : int or None
        The most rows in a cluster that "eom" may choose.
    metric : str or callable
        Any of `pairwise_distances`. With "precomputed", `X` is a symmetric matrix, dense or sparse.
    metric_params : dict or None
        The metric's parameters. For "precomputed", `max_distance` stands in for distances that are missing or infinite.
    alpha : float
        Distances between rows are divided by this, and core distances are not.
    cluster_selection_method : "eom" or "leaf"
        Choose the most stable clusters, or the smallest.
    allow_single_cluster : bool
        Whether the root of the tree may be chosen as the only cluster.
    store_centers : None, "centroid", "medoid" or "both"
        Which of `centroids_` and `medoids_` to compute.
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
        GLOSH (Campello et al., 2015): from 0, at the densest place of a cluster, to 1.
    condensed_tree_ : structured NumPy array with the fields parent, child, value and cluster_size
        A line says that a child leaves its parent at λ = `value`, the inverse of a distance. Numbers below n_samples
        are rows, and n_samples is the root. It is built when it is first read.
    selected_nodes_ : NumPy array of shape (n_clusters,)
        The number in `condensed_tree_` of each label's cluster.
    centroids_, medoids_ : arrays of shape (n_clusters, n_features)
        As `store_centers` asks, weighted by `probabilities_`. Under haversine, a centroid is the mean direction.
    backend_ : "numpy" or "cuda"
        Where the fit ran.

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
        min_cluster_size = check_count(self.min_cluster_size, "min_cluster_size", 2)
        min_samples = min_cluster_size if self.min_samples is None else check_count(self.min_samples, "min_samples")
        alpha = check_number(self.alpha, "alpha", strict=True)
        selection = self._selection()
        parameters, max_distance = self._metric_parameters()
        given = read_training(self, X, self.metric, parameters, sparse=True)
        if self.store_centers is not None and given.is_given:
            raise ValueError("Cannot store centers with a precomputed distance matrix, or a metric not built in.")

        n_rows = given.n_rows
        faults = _faults(given)
        finite: Any = slice(None)
        if faults is not None:
            finite = np.flatnonzero(faults == 0).astype(np.int32)
            given = given.among(_beside(given.x, finite))
        if given.n_rows < max(2, min_samples):
            raise ValueError(
                f"n_samples={given.n_rows} finite rows are too few: HDBSCAN needs 2, and min_samples={min_samples}."
            )

        # The minimum spanning tree of mutual reachability.
        with progress(check_flag(self.verbose, "verbose")) as report:
            points = Points.of(given)
            points.check_symmetric()
            a, b, heights, core_sums = reachability_tree(points, min_samples, alpha, max_distance, report)
        job, space = points.job, points.space
        del points  # The index makes way for the rows that are kept.
        if faults is not None:
            a, b = finite.take(a), finite.take(b)
        if heights[-1] == np.inf:
            warn("X has too few finite distances to connect all the rows.", UserWarning)

        # Its condensed tree, and the clusters chosen from that.
        tree = condense(a, b, heights, n_rows, min_cluster_size)
        flat = flatten(tree, select(tree.clusters, *selection), selection.epsilon)
        self._store_centers(job, space, given, flat.labels[finite], flat.probabilities[finite])
        if faults is not None:
            np.copyto(flat.labels, faults, where=faults < 0)
            flat.probabilities[faults == MISSING] = np.nan
            flat.outlier_scores[faults == MISSING] = np.nan

        self.labels_ = job.deliver(flat.labels)
        self.probabilities_ = job.deliver(flat.probabilities)
        self.outlier_scores_ = job.deliver(flat.outlier_scores)
        self.selected_nodes_ = flat.nodes
        self.backend_ = job.backend.name
        self.__dict__.pop("condensed_tree_", None)
        # Model files hold these by name.
        self._edges = a, b, heights
        self._floors = core_sums
        self._tree = tree.clusters.parents, tree.clusters.sizes, tree.clusters.births, tree.last_clusters, tree.heights
        self._reaches = flat.max_heights
        self._rows = None if given.is_given else given.x.copy() if faults is None else given.x  # `among` has copied.
        self._metric = given.name
        self._parameters = space.parameters
        self._min_samples = min_samples
        self._alpha = alpha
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
        new = read_new(self, X, self._metric, self._parameters, sparse=True)
        labels = _faults(new)
        if labels is None:
            return self._predict(new)
        finite = np.flatnonzero(labels == 0)
        if len(finite):
            labels[finite] = to_host(self._predict(new.among(_beside(new.x, finite))))
        return _beside(new.x, labels)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Return the clusters that hold together below `cut_distance`: DBSCAN's, without border points.

        Smaller groups than `min_cluster_size` are noise. This cuts the fitted tree, and measures no distance.
        """
        check_is_fitted(self)
        a, b, heights = self._edges
        fitted = self._labels(2**31)
        below = np.searchsorted(heights, check_number(cut_distance, "cut_distance", finite=False))
        graph = sparse.coo_array((np.ones(below, bool), (a[:below], b[:below])), (len(fitted), len(fitted)))
        components = connected_components(graph, directed=False)[1]
        large = np.bincount(components) >= check_count(min_cluster_size, "min_cluster_size")
        large[components[fitted < NOISE]] = False
        labels = np.where(large, large.cumsum() - 1, NOISE)[components]
        return _beside(self.labels_, np.where(fitted < NOISE, fitted, labels))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags

    def _selection(self) -> _Selection:
        """Check the other parameters, and return those of `select`."""
        check_choice(self.algorithm, "algorithm", ALGORITHMS)
        if self.store_centers is not None:
            check_choice(self.store_centers, "store_centers", ("centroid", "medoid", "both"))
        return _Selection(
            check_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf")) == "leaf",
            check_number(self.cluster_selection_epsilon, "cluster_selection_epsilon"),
            math.inf if self.max_cluster_size is None else check_count(self.max_cluster_size, "max_cluster_size"),
            check_flag(self.allow_single_cluster, "allow_single_cluster"),
        )

    def _metric_parameters(self) -> tuple[dict[str, Any], float]:
        """scikit-learn passes `max_distance` among the metric's own."""
        parameters = dict(self.metric_params or {})
        max_distance = parameters.pop("max_distance", math.inf) if self.metric == "precomputed" else math.inf
        return parameters, check_number(max_distance, "max_distance", strict=True, finite=False)

    def _labels(self, end: int) -> Array:
        """Return `labels_` on the host, once they are known to be below `end` and to match the tree."""
        labels = to_host(fitted_integers(self, "labels_", MISSING, end))
        check_same_count(
            {"rows in the tree": len(self._floors), "labels_ of finite rows": int((labels >= NOISE).sum())}
        )
        return labels

    def _predict(self, new: Dissimilarity) -> Array:
        fitted = self._labels(len(self._reaches))
        query = Points.for_queries(new.against(self._rows))
        check_same_count({"rows in the tree": len(self._floors), "to search": query.points.indexed.n_rows})
        found, heights = map(to_host, nearest_by_reachability(query, self._floors, self._min_samples, self._alpha))
        # Each table ends in an entry for −1 to pick.
        labels = np.append(fitted[fitted >= NOISE], NOISE)[found]
        labels[heights > np.append(self._reaches, 0)[labels]] = NOISE
        return query.deliver(query.points.job.move(labels))

    def _store_centers(self, job: Job, space: Space, given: Dissimilarity, labels: Array, strengths: Array) -> None:
        for stale in ("centroids_", "medoids_"):
            self.__dict__.pop(stale, None)
        if self.store_centers is None:
            return
        x = given.dense().x
        members = members_of(labels)
        if self.store_centers != "medoid":
            self.centroids_ = job.deliver(centroids(space, x, members, strengths))
        if self.store_centers != "centroid":
            self.medoids_ = job.deliver(medoids(job, space, x, members, strengths))


def _faults(given: Dissimilarity) -> Array | None:
    """Return on the host the label of each row that is not finite, and 0 for the rest; or None if all are finite."""
    x = given.x
    if not isinstance(given, DenseRows) or (math.isfinite(float(x.min())) and math.isfinite(float(x.max()))):
        return None
    has_nan = to_host((x != x).any(axis=1))
    has_infinity = to_host((abs(x) == np.inf).any(axis=1))
    return np.where(has_nan, MISSING, np.where(has_infinity, INFINITE, 0))


def _beside(array: Array, values: Array) -> Array:
    """Move host values to where an array is."""
    return to_device(values) if is_on_device(array) else values
