"""The k-medoids estimator."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.attributes import fitted_rows
from gpuclust.inputs.metrics import TABLE_METRICS, metric_name, read_new_rows, read_training_rows, resolve
from gpuclust.inputs.mixed_columns import decode
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_generator, check_n_clusters
from gpuclust.inputs.precomputed import place_precomputed
from gpuclust.progress import Report, progress
from gpuclust.prototype.collapse import describe_too_few
from gpuclust.prototype.pam import Solution, distances_for, faster_pam
from gpuclust.warn import warn

_USUAL_PASSES = 3


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """K-medoids by FasterPAM: the centres are rows, and no swap of one for another row lowers the total distance.

    Parameters
    ----------
    n_clusters : int
    metric : str
        Any metric of `pairwise_distances`. Gower and hamming take tables with text and missing cells.
    metric_params : dict or None
        The metric's parameters, such as `{"p": 3}`.
    init : "random" or array of shape (n_clusters,)
        The indices of the rows to start from.
    n_init : int
        Searches to make; the least inertia wins.
    max_iter : int
        The most passes over the rows in one search.
    sample_size : int or None
        If given, each search sees only this many random rows, as in CLARA. Labels and inertia still cover all rows.
    verbose : bool
        Show a progress bar.
    random_state : int, Generator, RandomState or None

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        In rising order.
    cluster_centers_ : array of shape (n_clusters, n_features), or None under "precomputed"
        Those rows. It holds objects if they have text.
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of the distances from the rows to their medoids.
    n_iter_ : int
    effective_metric_ : str
    effective_metric_params_ : dict
        The metric's parameters, with those learned from the rows.
    backend_ : "numpy" or "cuda"

    Examples
    --------
    >>> model = KMedoids(2, random_state=0).fit([[0.0], [1.0], [5.0], [20.0], [22.0], [23.0]])
    >>> model.medoid_indices_.tolist(), model.labels_.tolist(), model.inertia_
    ([1, 4], [0, 0, 0, 1, 1, 1], 8.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        *,
        metric_params: dict[str, Any] | None = None,
        init: Any = "random",
        n_init: int = 1,
        max_iter: int = 100,
        sample_size: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. A row of no weight is never a medoid. `y` is ignored."""
        name = metric_name(self.metric, self.metric_params or {})
        x, parameters = read_training_rows(self, name, self.metric_params or {}, X)
        k, n_init = check_n_clusters(self.n_clusters, len(x)), check_count(self.n_init, "n_init")
        size = len(x) if self.sample_size is None else min(len(x), check_count(self.sample_size, "sample_size", k))
        cost = 1 if name == "precomputed" else x.shape[1] + 4
        job = Job(x, n_init * cost * (_USUAL_PASSES * size**2 + len(x) * k))
        if name == "precomputed":
            rows = _Rows(job, place_precomputed(job, x, square=True, symmetric=True), None)
            dtype = result_dtype(rows.x)
        else:
            space = resolve(job, name, parameters, x)
            rows, parameters = _Rows(job, space.place(job, x, for_values=True)[0], space.metric), space.parameters
            dtype = result_dtype(x if space.spherical else rows.x)  # Float32 holds any distance between unit vectors.
        weights = job.place_weights(sample_weight, len(x))

        with progress(check_flag(self.verbose, "verbose")) as report:
            solutions = self._search(rows, weights, size, dtype, report)
            best, (labels, inertia) = min(
                ((found, rows.assign(rows.at(found.medoids), weights)) for found in solutions), key=lambda s: s[1][1]
            )

        _warn_if_poor(best, job.backend.xp.bincount(labels, minlength=k))
        self.effective_metric_, self.effective_metric_params_ = name, parameters
        self._medoid_rows = None if name == "precomputed" else x[job.deliver(best.medoids)]
        self.medoid_indices_, self.labels_ = job.deliver(best.medoids.astype(np.intp)), job.deliver(labels)
        self.inertia_, self.n_iter_, self.backend_ = inertia, best.n_iter, job.backend.name
        return self

    @property
    def cluster_centers_(self) -> Array | None:
        check_is_fitted(self)
        if self.effective_metric_ not in TABLE_METRICS:
            return self._medoid_rows
        return decode(self._medoid_rows, self.effective_metric_params_.get("categories"))

    def predict(self, X: Any) -> Array:
        """Return the index of the nearest medoid to each row, the lowest on ties.

        Under "precomputed", `X` holds the distances from the new rows to all the training rows.
        """
        rows, medoids, _ = self._beside_medoids(X)
        return rows.job.deliver(rows.nearest(medoids))

    def transform(self, X: Any) -> Array:
        """Return the (n, k) distances from the rows to the medoids."""
        (job, x, metric), medoids, dtype = self._beside_medoids(X, for_values=True)
        size = len(x) * len(medoids) * np.dtype(dtype).itemsize
        job.require(size, f"A matrix of {len(x):,} × {len(medoids):,} distances", "Work on slices of X.")
        return job.deliver(x[:, medoids] if metric is None else job.backend.pairwise.matrix(x, medoids, metric, dtype))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the weighted sum of the distances to the nearest medoids."""
        rows, medoids, _ = self._beside_medoids(X)
        return -rows.assign(medoids, rows.job.place_weights(sample_weight, len(rows.x)))[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.string = tags.input_tags.categorical = self.metric in TABLE_METRICS
        tags.input_tags.allow_nan = self.metric == "gower"
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    def _search(self, rows: _Rows, weights: Array | None, size: int, dtype: type, report: Report) -> Iterator[Solution]:
        """Yield `n_init` solutions, each among `size` of the rows that have weight, or among all of those."""
        job, n, k = rows.job, len(rows.x), self.n_clusters
        max_iter, rng = check_count(self.max_iter, "max_iter"), check_generator(self.random_state)
        allowed = np.ones(n, bool) if weights is None else to_host(weights) > 0
        eligible = np.flatnonzero(allowed)
        if len(eligible) < k:
            raise ValueError(f"Only {len(eligible)} rows have a sample_weight above zero, but n_clusters is {k}.")
        given, sampled = _check_start(self.init, k, allowed), size < len(eligible)
        shares = job.backend.xp.ones(n) if weights is None else weights / weights.max()
        shares = shares.astype(dtype, copy=False)
        members, distances = eligible, None
        for _ in range(self.n_init):
            if sampled:
                members, distances = _sample(eligible, size, given, rng), None
            if distances is None:
                x, part = (rows.x, shares) if len(members) == n else (rows.among(members), shares[job.move(members)])
                distances = distances_for(job, x, rows.metric, part, k)
            start = members.searchsorted(given) if len(given) else rng.choice(len(members), k, replace=False)
            found = faster_pam(distances, start.astype(np.int32), rng, max_iter, report)
            yield found._replace(medoids=members[found.medoids])

    def _beside_medoids(self, X: Any, *, for_values: bool = False) -> tuple[_Rows, Array, type]:
        """Place new rows and the medoids, and give the dtype of the distances between them."""
        check_is_fitted(self)
        name, parameters = self.effective_metric_, self.effective_metric_params_
        x = read_new_rows(self, name, parameters, X)
        indices = np.asarray(to_host(self.medoid_indices_))
        if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu" or indices.min() < 0:
            raise ValueError(f"medoid_indices_ must list the numbers of some rows; got {self.medoid_indices_!r}.")
        if name == "precomputed":
            if indices.max() >= x.shape[1]:
                raise ValueError(f"medoid_indices_ holds {indices.max()}, but X has only {x.shape[1]} columns.")
            job = Job(x, work=0)
            return _Rows(job, place_precomputed(job, x, square=False), None), job.move(indices), result_dtype(x)
        medoids = fitted_rows(self, "_medoid_rows", x.shape[1])
        if len(indices) != len(medoids):
            raise ValueError(f"medoid_indices_ has {len(indices)} entries, but cluster_centers_ has {len(medoids)}.")
        job, dtype = Job(x, x.size * len(medoids)), result_dtype(x, medoids)
        space = resolve(job, name, parameters, x, medoids)
        x, medoids = space.place(job, x, medoids, for_values=for_values)
        return _Rows(job, x, space.metric), medoids, dtype


class _Rows(NamedTuple):
    """Placed rows, beside which a medoid is a row too. With no metric they are distances, and a medoid is a column."""

    job: Job
    x: Array
    metric: Metric | None

    def at(self, indices: NDArray[Any]) -> Array:
        indices = self.job.move(indices)
        return indices if self.metric is None else self.x[indices].astype(result_dtype(self.x), copy=False)

    def among(self, members: NDArray[Any]) -> Array:
        members = self.job.move(members)
        if self.metric is not None:
            return self.x[members]
        size = len(members) ** 2 * self.x.itemsize
        self.job.require(size, f"The matrix of {len(members):,} chosen rows", "Set a smaller sample_size.")
        return self.job.move(self.x[members[:, None], members])

    def nearest(self, medoids: Array) -> Array:
        if self.metric is None:
            return self.x[:, medoids].argmin(axis=1).astype(np.int32)
        return self.job.backend.pairwise.argmin(self.x, medoids, self.metric)

    def assign(self, medoids: Array, weights: Array | None) -> tuple[Array, float]:
        """Return the labels and the inertia."""
        backend, labels = self.job.backend, self.nearest(medoids)
        if self.metric is None:
            distances = self.x[backend.xp.arange(len(labels)), medoids[labels]].astype(np.float64)
        else:
            distances = backend.pairwise.paired(self.x, medoids, labels, self.metric)
        return labels, float((distances if weights is None else distances * weights).sum())


def _check_start(init: Any, k: int, allowed: NDArray[Any]) -> NDArray[Any]:
    """Return the given start, which is empty for a random one."""
    if isinstance(init, str):
        check_choice(init, "init", ("random",))
        return np.empty(0, np.intp)
    start = np.asarray(to_host(init))
    indices = start.tolist() if start.shape == (k,) and start.dtype.kind in "iu" else []
    if len({i for i in indices if 0 <= i < len(allowed) and allowed[i]}) < k:
        raise ValueError(f'init must be "random", or the indices of {k} different rows that have weight; got {init!r}.')
    return start.astype(np.intp)


def _sample(eligible: NDArray[Any], size: int, given: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    others = np.setdiff1d(eligible, given, assume_unique=True)
    return np.sort(np.concatenate([given, rng.choice(others, size - len(given), replace=False)]))


def _warn_if_poor(solution: Solution, sizes: Array) -> None:
    if (found := np.count_nonzero(to_host(sizes))) < len(sizes):
        warn(describe_too_few(int(found), len(sizes)), ConvergenceWarning)
    if not solution.converged:
        message = f"K-medoids had not converged after max_iter={solution.n_iter} passes. Raise max_iter."
        warn(message, ConvergenceWarning)
