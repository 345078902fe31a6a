"""The k-medoids estimator."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.inputs.attributes import fitted_rows
from gpuclust.inputs.dissimilarity import Precomputed, read_new, read_training
from gpuclust.inputs.metrics.definitions import TABLE_METRICS, metric_name
from gpuclust.inputs.mixed_columns import decode
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_generator, check_n_clusters
from gpuclust.inputs.placed import Distances
from gpuclust.progress import Report, progress
from gpuclust.prototype.collapse import describe_too_few
from gpuclust.prototype.pam import ComputedDistances, MedoidSolution, StoredDistances, distances_for, fasterpam
from gpuclust.warn import warn


class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """K-medoids by FasterPAM: the centres are rows, and no swap of one for another row lowers the total distance.

    Parameters
    ----------
    n_clusters : int
        The number of clusters.
    metric : str
        A built-in metric of `pairwise_distances`, or "precomputed"; not a callable, nor a metric left to SciPy.
        Gower and hamming take tables with text and missing cells.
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
        Seeds the starts and the samples.

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        The indices of the medoids among the rows, in rising order.
    cluster_centers_ : array of shape (n_clusters, n_features), or None under "precomputed"
        Those rows. It holds objects if they have text.
    labels_ : int32 array of shape (n_samples,)
        The index of each row's nearest medoid.
    inertia_ : float
        The weighted sum of the distances from the rows to their medoids.
    n_iter_ : int
        The passes over the rows in the best search.
    effective_metric_ : str
        The metric's main name, where `metric` is an alias.
    effective_metric_params_ : dict
        The metric's parameters, with those learned from the rows.
    backend_ : "numpy" or "cuda"
        Where the fit ran.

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
        parameters = self.metric_params or {}
        given = read_training(self, X, metric_name(self.metric, parameters), parameters).dense()
        n = given.n_rows
        k = check_n_clusters(self.n_clusters, n)
        n_init = check_count(self.n_init, "n_init")
        sample_size = n if self.sample_size is None else min(n, check_count(self.sample_size, "sample_size", k))
        pairs = n_init * (tuning.MEDOIDS_USUAL_PASSES * sample_size**2 + n * k)
        job = Job(given.x, pairs * (given.work_per_pair + 4))
        distances = given.place(job, for_values=True)
        weights = job.place_weights(sample_weight, n)

        def evaluated(solution: MedoidSolution) -> tuple[MedoidSolution, _MedoidLabels]:
            return solution, _assign(distances.between(None, job.move(solution.medoids)), weights)

        with progress(check_flag(self.verbose, "verbose")) as report:
            solutions = self._search(distances, weights, sample_size, report)
            best, assignment = min(map(evaluated, solutions), key=lambda found: found[1].inertia)

        _warn_if_poor(best, job.backend.xp.bincount(assignment.labels, minlength=k))
        self.effective_metric_ = given.name
        self.effective_metric_params_ = distances.parameters
        self._medoid_rows = None if given.is_given else given.take(job.deliver(best.medoids))
        self.medoid_indices_ = job.deliver(best.medoids.astype(np.intp))
        self.labels_ = job.deliver(assignment.labels)
        self.inertia_ = assignment.inertia
        self.n_iter_ = best.n_iter
        self.backend_ = job.backend.name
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
        distances, _ = self._to_medoids(X)
        return distances.job.deliver(distances.argmin())

    def transform(self, X: Any) -> Array:
        """Return the (n, k) distances from the rows to the medoids."""
        distances, dtype = self._to_medoids(X, for_values=True)
        n, k = distances.shape
        job = distances.job
        job.require(n * k * np.dtype(dtype).itemsize, f"A matrix of {n:,} × {k:,} distances", "Work on slices of X.")
        return job.deliver(distances.matrix(dtype))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the weighted sum of the distances to the nearest medoids."""
        distances, _ = self._to_medoids(X)
        return -_assign(distances, distances.job.place_weights(sample_weight, distances.shape[0])).inertia

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.string = tags.input_tags.categorical = self.metric in TABLE_METRICS
        tags.input_tags.allow_nan = self.metric == "gower"
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    def _search(
        self, distances: Distances, weights: Array | None, sample_size: int, report: Report
    ) -> Iterator[MedoidSolution]:
        """Yield `n_init` solutions, each among `sample_size` of the rows that have weight, or among all of those."""
        job = distances.job
        n, k = distances.shape[0], self.n_clusters
        max_iter = check_count(self.max_iter, "max_iter")
        rng = check_generator(self.random_state)
        has_weight = np.ones(n, bool) if weights is None else to_host(weights) > 0
        eligible = np.flatnonzero(has_weight)
        if len(eligible) < k:
            raise ValueError(f"Only {len(eligible)} rows have a sample_weight above zero, but n_clusters is {k}.")
        given_start = _check_start(self.init, k, has_weight)
        shares = job.backend.xp.ones(n) if weights is None else weights / weights.max()
        shares = shares.astype(distances.dtype, copy=False)

        def prepared(members: NDArray[Any]) -> StoredDistances | ComputedDistances:
            if len(members) == n:
                return distances_for(distances, shares, k)
            chosen = job.move(members)
            return distances_for(distances.among(chosen), shares[chosen], k)

        def search(members: NDArray[Any], rows: StoredDistances | ComputedDistances) -> MedoidSolution:
            start = (
                members.searchsorted(given_start) if len(given_start) else rng.choice(len(members), k, replace=False)
            )
            found = fasterpam(rows, start.astype(np.int32), rng, max_iter, report)
            return found._replace(medoids=members[found.medoids])

        if sample_size < len(eligible):
            for _ in range(self.n_init):
                sample = _sample(eligible, sample_size, given_start, rng)
                yield search(sample, prepared(sample))
        else:
            rows = prepared(eligible)
            for _ in range(self.n_init):
                yield search(eligible, rows)

    def _to_medoids(self, X: Any, *, for_values: bool = False) -> tuple[Distances, type]:
        """Return the distances from new rows to the medoids, and the dtype in which to report them."""
        check_is_fitted(self)
        new = read_new(self, X, self.effective_metric_, self.effective_metric_params_).dense()
        indices = np.asarray(to_host(self.medoid_indices_))
        if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu" or indices.min() < 0:
            raise ValueError(f"medoid_indices_ must list the numbers of some rows; got {self.medoid_indices_!r}.")
        n_columns = new.x.shape[1]
        if isinstance(new, Precomputed):  # The medoids are some of its columns.
            if indices.max() >= n_columns:
                raise ValueError(f"medoid_indices_ holds {indices.max()}, but X has only {n_columns} columns.")
            job = Job(new.x, work=0)
            to_all_rows = replace(new, square=False).place(job)
            return to_all_rows.between(None, job.move(indices)), new.dtype
        medoids = fitted_rows(self, "_medoid_rows", n_columns)
        if len(indices) != len(medoids):
            raise ValueError(f"medoid_indices_ has {len(indices)} entries, but cluster_centers_ has {len(medoids)}.")
        new = new.against(medoids).dense()
        return new.place(Job(new.x, new.x.size * len(medoids)), for_values=for_values), new.dtype


class _MedoidLabels(NamedTuple):
    labels: Array
    inertia: float


def _assign(to_medoids: Distances, weights: Array | None) -> _MedoidLabels:
    labels = to_medoids.argmin()
    nearest = to_medoids.paired(None, labels)
    return _MedoidLabels(labels, float((nearest if weights is None else nearest * weights).sum()))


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


def _warn_if_poor(solution: MedoidSolution, sizes: Array) -> None:
    if (found := np.count_nonzero(to_host(sizes))) < len(sizes):
        warn(describe_too_few(int(found), len(sizes)), ConvergenceWarning)
    if not solution.converged:
        message = f"K-medoids had not converged after max_iter={solution.n_iter} passes. Raise max_iter."
        warn(message, ConvergenceWarning)
