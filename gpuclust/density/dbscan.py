"""DBSCAN in three searches: count to find the core points, link those, and attach the rest."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.neighbors import Candidates, Queries
from gpuclust.density.state import check_same_count, fitted_integers
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job, as_weights
from gpuclust.inputs.containers import as_array
from gpuclust.inputs.host_metrics import is_foreign, made_dense
from gpuclust.inputs.metrics import metric_name
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_number
from gpuclust.neighbors.points import Points, read, read_new, rows_of
from gpuclust.neighbors.search import NEVER_ENOUGH
from gpuclust.progress import progress

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
_BORDERS = ("lowest", "nearest")


class DBSCAN(ClusterMixin, Estimator):
    """Exact DBSCAN in linear memory, with scikit-learn's labels.

    Parameters
    ----------
    eps : float
        Rows at most this far apart are neighbours. `suggest_eps` helps to choose it.
    min_samples : int
        A core point has this many neighbours, or this much weight among them. It counts itself.
    metric : str or callable
        Any of `pairwise_distances`. With "precomputed", `X` is a dense or a sparse matrix of distances.
    metric_params : dict or None
    p : float or None
        The power of the minkowski metric.
    border : "lowest" or "nearest"
        Where a row beside the core points of several clusters goes: to the lowest label, as in scikit-learn, or to the
        nearest core point, which gives the same clusters in any order of the rows.
    verbose : bool
        Show a progress bar.
    algorithm, leaf_size, n_jobs
        Accepted for scikit-learn's sake.

    Attributes
    ----------
    labels_ : int64 array of shape (n_samples,)
        Clusters are numbered in order of their first core point, and noise is −1.
    core_sample_indices_ : int64 array of shape (n_core_samples,)
    components_ : array of shape (n_core_samples, n_features)
    backend_ : "numpy" or "cuda"

    Examples
    --------
    >>> model = DBSCAN(eps=1, min_samples=2).fit([[0], [1], [5], [6], [20]])
    >>> model.labels_.tolist(), model.predict([[6.5], [10]]).tolist()
    ([0, 0, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        border: str = "lowest",
        verbose: bool = False,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.border = border
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        eps, least = (
            check_number(self.eps, "eps", strict=True, finite=False),
            check_count(self.min_samples, "min_samples"),
        )
        border, parameters = check_choice(self.border, "border", _BORDERS), dict(self.metric_params or {})
        check_choice(self.algorithm, "algorithm", ALGORITHMS)
        if self.p is not None and not is_foreign(self.metric) and metric_name(self.metric, parameters) == "minkowski":
            parameters.setdefault("p", self.p)
        name, parameters, x = read(X, self.metric, parameters, self)

        with progress(check_flag(self.verbose, "verbose")) as report:
            report("Indexing", 0, 3)
            points = Points.place(name, parameters, x)
            job, indexed, bound = points.job, points.indexed, points.bound(eps)
            report("Finding core points", 1, 3)
            is_core, is_alone = _find_cores(points, bound, least, sample_weight)
            report("Linking", 2, 3)
            labels = label(points, bound, is_core, border, is_alone)

        cores = job.backend.xp.flatnonzero(indexed.by_row(is_core))
        self.labels_ = job.deliver(indexed.by_row(labels).astype(np.int64))
        self.core_sample_indices_ = cores = job.deliver(cores)
        parameters = points.space.parameters
        del points, indexed  # The index makes way for the copy of the core points.
        x = to_host(as_array(made_dense(X))) if is_foreign(self.metric) else x
        self.components_ = rows_of(x, cores)
        self.backend_ = job.backend.name
        self._metric, self._parameters, self._eps, self._border = name, parameters, eps, border
        return self

    def predict(self, X: Any) -> Array:
        """Give each row the label that it would have as a border point, or −1 if no core point is within eps.

        With a precomputed metric, `X` holds the distances from the new rows to all the training rows.
        """
        check_is_fitted(self)
        x = read_new(self, self._metric, self._parameters, X)
        labels = fitted_integers(self, "labels_", -1, 2**31)
        cores = fitted_integers(self, "core_sample_indices_", 0, len(labels))
        if self._metric == "precomputed":
            check_same_count({"labels_": len(labels), "columns in X": x.shape[1]})
        else:
            n_components = self.components_.shape[0] if sparse.issparse(self.components_) else len(self.components_)
            check_same_count({"core_sample_indices_": len(cores), "rows in components_": n_components})
            if not len(cores):
                job = Job(x, work=0)
                if not sparse.issparse(x):
                    job.place(x, "X")
                return job.deliver(np.full(x.shape[0], -1))
        points, x, rows = meeting = Points.meet(self._metric, self._parameters, x, self.components_)
        cores = points.job.move(cores)
        labels = points.job.move(labels).take(cores).astype(np.int32)
        if points.is_given:
            core_labels = np.full(len(points.indexed), -1, np.int32)
            core_labels[cores] = labels
        else:
            core_labels = labels.take(points.indexed.rows)
        return meeting.deliver(attach(points, x, rows, core_labels, points.bound(self._eps), self._border))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise, tags.input_tags.sparse = self.metric == "precomputed", True
        return tags


def label(points: Points, bound: float, is_core: Array, border: str, is_alone: Array | None = None) -> Array:
    """Return DBSCAN's labels by position. `is_alone` may mark rows that are known to have no neighbour."""
    indexed, xp = points.indexed, points.job.backend.xp
    labels, cores = xp.full(len(indexed), -1, np.int32), xp.flatnonzero(is_core).astype(np.int32)
    if not len(cores):
        return labels
    roots = indexed.index.connected_components(bound, cores)
    first_rows = indexed.rows.copy()
    xp.minimum.at(first_rows, roots, indexed.rows.take(cores))
    heads = cores[roots == cores]
    labels[heads.take(xp.argsort(first_rows.take(heads)))] = xp.arange(len(heads), dtype=np.int32)
    labels[is_core] = labels.take(roots)

    rest = xp.flatnonzero(~is_core if is_alone is None else ~(is_core | is_alone)).astype(np.int32)
    if len(rest):
        # In a matrix that is not symmetric, it is the core point's row that must list the border point.
        x = indexed.index.x.T if points.is_given else indexed.index.x
        labels[rest] = attach(points, x, rest, labels, bound, border)
    return labels


def attach(points: Points, x: Array, rows: Array, core_labels: Array, bound: float, border: str) -> Array:
    """Return the labels of `x[rows]` as border points. `core_labels` go by position, and are −1 for other rows."""
    xp, index, ranks, n = points.job.backend.xp, points.indexed.index, core_labels, len(rows)
    if border == "nearest" and not points.is_given:  # Ties go by the core points' values, which no shuffle changes.
        ranks = xp.where(core_labels < 0, -1, (points.fingerprints() >> np.uint64(33)).astype(np.int32))
    # With the bound for a floor, all core points within it tie, and the lowest label wins.
    floors = xp.full(n, bound if border == "lowest" else 0.0)
    found, _ = index.nearest_other_component(
        Queries(x, rows, xp.arange(n, dtype=np.int32), floors, xp.full(n, bound)), Candidates(ranks)
    )
    return xp.where(found < 0, -1, core_labels.take(found))


def _find_cores(points: Points, bound: float, min_samples: int, sample_weight: Any) -> tuple[Array, Array | None]:
    """Return masks of the core points and, where the counts tell, of the rows with no neighbour."""
    job, indexed, xp = points.job, points.indexed, points.job.backend.xp
    if (given := as_weights(sample_weight, indexed.n_rows)) is None:
        counts = indexed.index.count_within(bound, indexed.copies, min(min_samples, NEVER_ENOUGH))
        return counts >= min(min_samples, NEVER_ENOUGH), None if points.is_given else counts == 1

    job.place_weights(abs(given), indexed.n_rows)  # Here a weight may be below zero, and count against its neighbours.
    weights = job.move(given, np.float64)
    only_adds = float(weights.min()) >= 0
    weights = xp.minimum(weights, float(min_samples)) if only_adds else weights
    # In fixed point the order of a sum does not matter. Rounding up lets three weights of 1/3 make 1.
    scale = 2.0 ** (61 - math.frexp(max(float(abs(weights).sum()), min_samples))[1])
    merged, enough = xp.zeros(len(indexed), np.uint64), math.floor(min_samples * scale * (1 - 2.0**-52))
    xp.add.at(merged, indexed.positions, xp.ceil(weights * scale).astype(np.int64).view(np.uint64))
    return indexed.index.count_within(
        bound, merged.view(np.int64), enough if only_adds else NEVER_ENOUGH
    ) >= enough, None
