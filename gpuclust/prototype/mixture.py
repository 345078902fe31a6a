"""The Gaussian mixture estimator."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.estimator import Estimator
from gpuclust.execution.chunking import in_chunks, rowwise
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.inputs.arrays import as_floats, for_soft_rounds, new_rows, result_dtype, training_rows
from gpuclust.inputs.host_metrics import host_job
from gpuclust.inputs.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_generator,
    check_n_clusters,
    check_number,
)
from gpuclust.progress import Report, progress
from gpuclust.prototype.collapse import describe_mixture_collapse
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.acceleration import converge
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.em import EM, IllDefinedCovariance, Run
from gpuclust.prototype.gaussian.gaussians import LN2, Mixture, Plan, Snapshot
from gpuclust.prototype.seeding.plusplus import plusplus_centers, random_centers
from gpuclust.prototype.seeding.soft_init import kmeans_start
from gpuclust.warn import warn

_STARTS = ("kmeans", "k-means++", "random", "random_from_data")
_FITTED = ("weights_", "means_", "covariances_", "precisions_cholesky_")
_USUAL_ROUNDS = 10
_COPIES = 12  # Of the covariances that a round holds at once, as sums, factors and their temporaries.

# Kept beside the models, so that no pickle, copy or file of one holds it.
_snapshots: WeakKeyDictionary[GaussianMixture, Snapshot] = WeakKeyDictionary()


class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians, fitted by expectation-maximisation, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag" or "spherical"
        A matrix for each component, one for all, a diagonal for each, or one variance for each.
    tol : float or "auto"
        "auto" accelerates EM, and stops at an optimum however much the components overlap. A number runs plain EM
        until a round changes the mean log density by less than that, as in scikit-learn.
    reg_covar : float or "auto"
        What is added to each variance. "auto" is 1e-6 × min(1, the feature's variance), and 1e-6 for a constant one.
    max_iter : int
        The most rounds from one start.
    n_init : int
        Starts to try; the highest mean log density wins.
    init_params : "kmeans", "k-means++", "random" or "random_from_data"
        Start from the clusters of k-means, from its seeds, from random responsibilities, or from random rows.
        A fit from random responsibilities that ends below the start from k-means is made again from there.
    weights_init, means_init, precisions_init : arrays or None
        These replace their parts of the start. They have the shapes of `weights_`, `means_` and `precisions_`.
    random_state : int, Generator, RandomState or None
        For the starts, and for `sample`.
    warm_start : bool
        Go on from the last fit.
    verbose : bool
        Show a progress bar.
    verbose_interval
        Accepted for scikit-learn's sake.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : arrays
        By covariance type, of shape (k, d, d), (d, d), (k, d) or (k,). These five arrays are float32 if `X` is,
        unless float32 cannot hold the mixture.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log density before the last update. `lower_bounds_` lists it for each round.
    backend_ : "numpy" or "cuda"

    Examples
    --------
    >>> model = GaussianMixture(2, means_init=[[0.0], [50.0]]).fit([[0.0], [2.0], [50.0], [52.0]])
    >>> model.means_.ravel().tolist(), model.predict([[3.0], [40.0]]).tolist()
    ([1.0, 51.0], [0, 1])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. `y` is ignored."""
        self._fit(X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit the mixture, and return what `predict(X)` would."""
        job, rows = self._fit(X)
        return job.deliver(rows.join(_labels, Plan.quickest(self._mixture(), rows), each=np.intp))

    def predict(self, X: Any) -> Array:
        """Return each row's most probable component."""
        x, job, mixture = self._read(X)
        return rowwise(job, x, np.intp, _judged, mixture, _labels)

    def predict_proba(self, X: Any) -> Array:
        """Return the (n, k) probabilities of the components, given each row."""
        x, job, mixture = self._read(X)
        n, k, dtype = len(x), len(mixture.means), result_dtype(x)
        job.require_answers(16 * n * k, f"A matrix of {n:,} × {k:,} probabilities", "Work on slices of X.")
        return rowwise(job, x, (dtype, (k,)), _judged, mixture, _responsibilities, dtype)

    def score_samples(self, X: Any) -> Array:
        """Return the log density at each row."""
        x, job, mixture = self._read(X)
        return rowwise(job, x, result_dtype(x), _judged, mixture, _log_densities, result_dtype(x))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the rows."""
        return self._log_likelihood(X)[0]

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on these rows. Lower is better."""
        mean, n = self._log_likelihood(X)
        return -2 * n * mean + self._n_parameters() * math.log(n)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion on these rows. Lower is better."""
        mean, n = self._log_likelihood(X)
        return -2 * n * mean + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Floats, Array]:
        """Draw rows from the mixture, on the host. Return them, sorted by component, and their components."""
        check_is_fitted(self)
        n, rng, mixture = check_count(n_samples, "n_samples"), check_generator(self.random_state), self._mixture()
        if (factors := covariances.factors_of(mixture.covariances)) is None:
            raise ValueError("covariances_ must be positive definite to draw from.")
        counts, roots = rng.multinomial(n, mixture.weights / mixture.weights.sum()), covariances.inverses(factors)
        host_job().require(3 * 8 * n * mixture.means.shape[1], f"Drawing {n:,} rows", "Draw fewer at a time.")
        x = rng.standard_normal((n, mixture.means.shape[1]))
        for j, part in enumerate(np.split(x, counts.cumsum()[:-1])):
            part[:] = mixture.means[j] + (part * roots[j] if roots.ndim == 2 else part @ roots[j % len(roots)])
        return x, np.arange(len(counts)).repeat(counts)

    def _fit(self, X: Any) -> tuple[Job, Rows]:
        resumes = check_flag(self.warm_start, "warm_start") and hasattr(self, "converged_")
        x = for_soft_rounds((new_rows if resumes else training_rows)(self, X, chunked=True))
        if len(x) < 2:
            raise ValueError("X has 1 sample, and a mixture needs at least 2.")
        (_, d), k = x.shape, check_n_clusters(self.n_components, len(x), "n_components")
        kind = check_choice(self.covariance_type, "covariance_type", covariances.KINDS)
        max_iter = check_count(self.max_iter, "max_iter", 0)
        tol = None if isinstance(self.tol, str) and self.tol == "auto" else check_number(self.tol, "tol")
        n_init, rng = check_count(self.n_init, "n_init"), check_generator(self.random_state)
        check_choice(self.init_params, "init_params", _STARTS)
        check_count(self.verbose_interval, "verbose_interval")
        given, cells = self._given(kind, k, d), k * d * (d if covariances.has_matrices(kind) else 1)

        job = Job(x, 2 * len(x) * cells * n_init * min(max_iter, _USUAL_ROUNDS))
        way_out = 'Use covariance_type="diag", or fewer features.'
        job.require(8 * _COPIES * cells, f"A {kind} mixture of {k:,} components in {d:,} features", way_out)
        rows = in_chunks(job, x)
        em = EM(rows, kind, self._floor(rows, kind))
        # Between its calls BLAS keeps its threads spinning, on the cores that the rounds need.
        with progress(check_flag(self.verbose, "verbose")) as report, single_threaded_blas():
            climb = partial(converge, em) if tol is None else partial(em.run, tol=tol)
            if resumes:
                best = climb(self._resumed(kind, k, d), max_iter, report=report, last=self.lower_bound_)
            else:
                starts = (self._start(em, given, rng, report) for _ in range(n_init if len(given) < 4 else 1))
                runs = (climb(start, max_iter, report=report) for start in starts)
                best = max(runs, key=lambda run: run.lower_bounds[-1:])
                if self.init_params == "random" and not given and best.converged:
                    # All the components began as one. They often part too little, or part along the wrong lines.
                    rival = _kmeans_rival(em, best, rng, report)
                    best = best if rival is None else climb(rival, max_iter, report=report)
            fault = describe_mixture_collapse(best.mixture, rows.n_rows)

        self._keep(job, best, rows)
        if max_iter and fault:
            warn(fault, ConvergenceWarning)
        if max_iter and not best.converged:
            way_out = "Raise max_iter." if tol is None else "Raise max_iter or tol."
            message = f"The mixture did not converge in max_iter={max_iter} rounds. {way_out}"
            warn(message, ConvergenceWarning)
        return job, rows

    def _floor(self, rows: Rows, kind: str) -> Floats:
        if isinstance(self.reg_covar, str) and self.reg_covar == "auto":
            return covariances.default_floor(kind, rows.variances)
        return np.full(rows.n_features, check_number(self.reg_covar, "reg_covar"))

    def _given(self, kind: str, k: int, d: int) -> dict[str, Floats]:
        """Return the fields of a `Mixture` that the caller has fixed for the start."""
        given = {}
        if self.weights_init is not None:
            weights = given["weights"] = _checked(self.weights_init, "weights_init", (k,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                found = f"the least is {weights.min():g} and the sum is {weights.sum():g}"
                raise ValueError(f"weights_init must be at least 0 and add up to 1; {found}.")
        if self.means_init is not None:
            given["means"] = _checked(self.means_init, "means_init", (k, d))
        if self.precisions_init is not None:
            precisions = _checked(self.precisions_init, "precisions_init", covariances.public_shape(kind, k, d))
            factors = covariances.factors_from_precisions(covariances.from_public(kind, precisions, d))
            if factors is None:
                rule = "symmetric and positive definite" if covariances.has_matrices(kind) else "positive"
                raise ValueError(f"precisions_init must be {rule}.")
            given.update(factors=factors, covariances=covariances.covariances_of(factors))
        return given

    def _start(self, em: EM, given: dict[str, Floats], rng: np.random.Generator, report: Report) -> Mixture:
        if len(given) == 4:
            return Mixture(em.kind, **given)
        k = int(self.n_components)
        if self.init_params == "kmeans":
            estimate = em.from_clusters(kmeans_start(em.rows, k, rng, report))
        elif self.init_params == "random":
            estimate = em.from_random_memberships(k, rng)
        else:
            draw = plusplus_centers if self.init_params == "k-means++" else random_centers
            estimate = em.from_points(draw(em.rows, k, rng))
        if "factors" in given:
            return Mixture(em.kind, **{"weights": estimate.weights, "means": estimate.means, **given})
        return em.mixture(estimate._replace(**given))

    def _resumed(self, kind: str, k: int, d: int) -> Mixture:
        if np.shape(self.means_) != (k, d) or np.shape(self.covariances_) != covariances.public_shape(kind, k, d):
            raise ValueError("warm_start=True needs the n_components, covariance_type and features of the last fit.")
        return self._mixture()

    def _keep(self, job: Job, run: Run, rows: Rows) -> None:
        mixture = run.mixture

        def delivered(values: Floats) -> Array:  # A copy, since a warm start's arrays are its snapshot's.
            return job.deliver(np.array(values, rows.dtype if mixture.fits_float32 else np.float64, order="C"))

        self.weights_, self.means_ = delivered(mixture.weights), delivered(mixture.means)
        self.covariances_, self.precisions_cholesky_, self.precisions_ = (
            delivered(covariances.to_public(mixture.kind, values))
            for values in (mixture.covariances, mixture.factors, covariances.precisions_of(mixture.factors))
        )
        self.converged_, self.n_iter_, self.lower_bounds_ = run.converged, len(run.lower_bounds), run.lower_bounds
        self.lower_bound_, self.backend_ = run.lower_bounds[-1] if run.lower_bounds else -math.inf, rows.backend_name

    def _mixture(self) -> Mixture:
        """Checking a mixture and planning for it take longer than judging a few rows, so the last one is kept."""
        if missing := [name for name in _FITTED if getattr(self, name, None) is None]:
            raise NotFittedError(f"This GaussianMixture has no {missing[0]}. Call 'fit' first.")
        kind = self.covariance_type
        arrays = [np.ascontiguousarray(to_host(as_floats(getattr(self, name), name))) for name in _FITTED]
        if (snapshot := _snapshots.get(self)) is None or not snapshot.shows(kind, arrays):
            snapshot = _snapshots[self] = Snapshot(kind, arrays)
        return snapshot.mixture

    def _read(self, X: Any) -> tuple[Array, Job, Mixture]:
        x, mixture = new_rows(self, X, chunked=True), self._mixture()
        if x.shape[1] != mixture.means.shape[1]:
            raise ValueError(f"X has {x.shape[1]} features, but means_ has {mixture.means.shape[1]}.")
        return x, Job(x, len(x) * max(mixture.means.size, mixture.factors.size)), mixture

    def _log_likelihood(self, X: Any) -> tuple[float, int]:
        """Return the mean log density, and the number of rows."""
        x, job, mixture = self._read(X)
        return float(rowwise(job, x, np.float64, _judged, mixture, _log_densities, np.float64).mean()), len(x)

    def _n_parameters(self) -> int:
        return covariances.n_parameters(self.covariance_type, *np.shape(self.means_))


def _kmeans_rival(em: EM, run: Run, rng: np.random.Generator, report: Report) -> Mixture | None:
    """Return the start that k-means gives, if that is already likelier than the end of `run`."""
    with suppress(IllDefinedCovariance):
        start = em.mixture(em.from_clusters(kmeans_start(em.rows, len(run.mixture.means), rng, report)))
        if em.improve(start)[1] > run.lower_bounds[-1]:
            return start
    return None


def _judged(job: Job, x: Array, mixture: Mixture, step: Callable[..., Array], *args: Any) -> Array:
    rows = Rows.place(job, x)
    return step(rows.whole(), Plan.quickest(mixture, rows), *args)


def _labels(chunk: Chunk, plan: Plan) -> Array:
    return chunk.backend.soft.e_step(chunk.x, plan.gaussians, False).labels.astype(np.intp)


def _responsibilities(chunk: Chunk, plan: Plan, dtype: type) -> Array:
    return chunk.backend.asarray(chunk.backend.soft.e_step(chunk.x, plan.gaussians, True).responsibilities, dtype)


def _log_densities(chunk: Chunk, plan: Plan, dtype: type) -> Array:
    costs = chunk.backend.soft.e_step(chunk.x, plan.gaussians, False).costs
    return (plan.peak - costs.astype(np.float64, copy=False) * LN2).astype(dtype, copy=False)


def _checked(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = np.array(to_host(as_floats(values, name)), np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array
