"""The Gaussian mixture estimator. Its algorithm is in `gaussian/`."""

from __future__ import annotations

import math
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.estimator import Estimator
from gpuclust.execution.chunking import in_chunks, rowwise
from gpuclust.execution.job import Job, host_job
from gpuclust.execution.rows import ChunkedRows
from gpuclust.inputs.arrays import as_floats, for_soft_iterations, new_rows, result_dtype, training_rows
from gpuclust.inputs.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_generator,
    check_n_clusters,
    check_number,
)
from gpuclust.progress import progress
from gpuclust.prototype.collapse import describe_mixture_collapse
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.acceleration import accelerated_em
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.em import EM, MixtureFit
from gpuclust.prototype.gaussian.evaluation import Evaluation, evaluate, labels, log_densities, responsibilities
from gpuclust.prototype.gaussian.init import INIT_PARAMS, check_given_start, draw_start, likelier_kmeans_start
from gpuclust.prototype.gaussian.parameters import Mixture, Snapshot
from gpuclust.warn import warn

_FITTED = ("weights_", "means_", "covariances_", "precisions_cholesky_")
_COPIES = 12  # Of the covariances that an iteration holds at once, as sums, factors and their temporaries.

# Kept beside the models, so that no pickle, copy or file of one holds it.
_snapshots: WeakKeyDictionary[GaussianMixture, Snapshot] = WeakKeyDictionary()


class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians, fitted by expectation-maximisation, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int
        The number of Gaussians.
    covariance_type : "full", "tied", "diag" or "spherical"
        A matrix for each component, one for all, a diagonal for each, or one variance for each.
    tol : float or "auto"
        "auto" accelerates EM, and stops at an optimum however much the components overlap. A number runs plain EM
        until an iteration changes the mean log density by less than that, as in scikit-learn.
    reg_covar : float or "auto"
        What is added to each variance. "auto" is 1e-6 × min(1, the feature's variance), and 1e-6 for a constant one.
    max_iter : int
        The most iterations from one start.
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
        Each component's share of the mixture. They add up to 1.
    means_ : array of shape (n_components, n_features)
        Each component's mean.
    covariances_, precisions_, precisions_cholesky_ : arrays
        The covariances, their inverses, and the inverses' Cholesky factors: by covariance type, of shape (k, d, d),
        (d, d), (k, d) or (k,). These five arrays are float32 if `X` is, unless float32 cannot hold the mixture.
    converged_ : bool
        Whether the best start met `tol` within `max_iter` iterations.
    n_iter_ : int
        The iterations from the best start.
    lower_bound_ : float
        The mean log density before the last update. `lower_bounds_` lists it for each iteration.
    backend_ : "numpy" or "cuda"
        Where the fit ran.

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
        return job.deliver(rows.join(labels, Evaluation.quickest(self._mixture(), rows), each=np.intp))

    def predict(self, X: Any) -> Array:
        """Return each row's most probable component."""
        x, job, mixture = self._read(X)
        return rowwise(job, x, np.intp, evaluate, mixture, labels)

    def predict_proba(self, X: Any) -> Array:
        """Return the (n, k) probabilities of the components, given each row."""
        x, job, mixture = self._read(X)
        n = len(x)
        k = len(mixture.means)
        dtype = result_dtype(x)
        job.require_results(16 * n * k, f"A matrix of {n:,} × {k:,} probabilities", "Work on slices of X.")
        return rowwise(job, x, (dtype, (k,)), evaluate, mixture, responsibilities, dtype)

    def score_samples(self, X: Any) -> Array:
        """Return the log density at each row."""
        x, job, mixture = self._read(X)
        return rowwise(job, x, result_dtype(x), evaluate, mixture, log_densities, result_dtype(x))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log density of the rows."""
        return self._mean_log_density(X)[0]

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on these rows. Lower is better."""
        mean, n = self._mean_log_density(X)
        return -2 * n * mean + self._n_parameters() * math.log(n)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion on these rows. Lower is better."""
        mean, n = self._mean_log_density(X)
        return -2 * n * mean + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Floats, Array]:
        """Draw rows from the mixture, on the host. Return them, sorted by component, and their components."""
        check_is_fitted(self)
        n = check_count(n_samples, "n_samples")
        rng = check_generator(self.random_state)
        mixture = self._mixture()
        k, d = mixture.means.shape
        factors = covariances.factors_of(mixture.covariances)
        if factors is None:
            raise ValueError("covariances_ must be positive definite to draw from.")
        roots = covariances.inverses(factors)
        counts = rng.multinomial(n, mixture.weights / mixture.weights.sum())
        host_job().require(3 * 8 * n * d, f"Drawing {n:,} rows", "Draw fewer at a time.")
        x = rng.standard_normal((n, d))
        for j, part in enumerate(np.split(x, counts.cumsum()[:-1])):
            root = roots[0 if mixture.kind == "tied" else j]
            deviations = part @ root if covariances.has_matrices(mixture.kind) else part * root
            part[:] = mixture.means[j] + deviations
        return x, np.arange(k).repeat(counts)

    def _fit(self, X: Any) -> tuple[Job, ChunkedRows]:
        resumes = check_flag(self.warm_start, "warm_start") and hasattr(self, "converged_")
        read = new_rows if resumes else training_rows
        x = for_soft_iterations(read(self, X, chunked=True))
        n, d = x.shape
        if n < 2:
            raise ValueError("X has 1 sample, and a mixture needs at least 2.")
        k = check_n_clusters(self.n_components, n, "n_components")
        kind = check_choice(self.covariance_type, "covariance_type", covariances.KINDS)
        max_iter = check_count(self.max_iter, "max_iter", 0)
        tol = None if _is_auto(self.tol) else check_number(self.tol, "tol")
        n_init = check_count(self.n_init, "n_init")
        rng = check_generator(self.random_state)
        init_params = check_choice(self.init_params, "init_params", INIT_PARAMS)
        check_count(self.verbose_interval, "verbose_interval")
        given = check_given_start(self.weights_init, self.means_init, self.precisions_init, kind, k, d)

        covariance_values = k * d * d if covariances.has_matrices(kind) else k * d
        job = Job(x, 2 * n * covariance_values * n_init * min(max_iter, tuning.MIXTURE_USUAL_ITERATIONS))
        way_out = 'Use covariance_type="diag", or fewer features.'
        job.require(8 * _COPIES * covariance_values, f"A {kind} mixture of {k:,} components in {d:,} features", way_out)
        rows = in_chunks(job, x)
        em = EM(rows, kind, self._reg_covar(rows, kind))
        # Between its calls BLAS keeps its threads spinning, on the cores that the iterations need.
        with progress(check_flag(self.verbose, "verbose")) as report, single_threaded_blas():

            def fit_from(start: Mixture, last_bound: float = -math.inf) -> MixtureFit:
                if tol is None:
                    return accelerated_em(em, start, max_iter, report, last_bound)
                return em.run(start, max_iter, tol, report, last_bound)

            if resumes:
                best = fit_from(self._resumed(kind, k, d), self.lower_bound_)
            else:
                n_starts = 1 if given.is_complete else n_init
                fits = (fit_from(draw_start(em, k, init_params, given, rng, report)) for _ in range(n_starts))
                best = max(fits, key=lambda fit: fit.lower_bound)
                if init_params == "random" and given.is_empty and best.converged:
                    # All the components began as one. They often separate too little, or along the wrong lines.
                    start = likelier_kmeans_start(em, best, rng, report)
                    if start is not None:
                        best = fit_from(start)
            fault = describe_mixture_collapse(best.mixture, rows.n_rows)

        self._set_attributes(job, best, rows)
        if max_iter and fault:
            warn(fault, ConvergenceWarning)
        if max_iter and not best.converged:
            way_out = "Raise max_iter." if tol is None else "Raise max_iter or tol."
            warn(f"The mixture did not converge in max_iter={max_iter} iterations. {way_out}", ConvergenceWarning)
        return job, rows

    def _reg_covar(self, rows: ChunkedRows, kind: str) -> Floats:
        if _is_auto(self.reg_covar):
            return covariances.default_reg_covar(kind, rows.variances)
        return np.full(rows.n_features, check_number(self.reg_covar, "reg_covar"))

    def _resumed(self, kind: str, k: int, d: int) -> Mixture:
        if np.shape(self.means_) != (k, d) or np.shape(self.covariances_) != covariances.public_shape(kind, k, d):
            raise ValueError("warm_start=True needs the n_components, covariance_type and features of the last fit.")
        return self._mixture()

    def _set_attributes(self, job: Job, fit: MixtureFit, rows: ChunkedRows) -> None:
        mixture = fit.mixture
        dtype = rows.dtype if mixture.fits_float32 else np.float64

        def delivered(values: Floats) -> Array:  # A copy, since a warm start's arrays are its snapshot's.
            return job.deliver(np.array(values, dtype, order="C"))

        self.weights_ = delivered(mixture.weights)
        self.means_ = delivered(mixture.means)
        self.covariances_ = delivered(covariances.to_public(mixture.kind, mixture.covariances))
        self.precisions_cholesky_ = delivered(covariances.to_public(mixture.kind, mixture.factors))
        self.precisions_ = delivered(covariances.to_public(mixture.kind, covariances.precisions_of(mixture.factors)))
        self.converged_ = fit.converged
        self.n_iter_ = len(fit.lower_bounds)
        self.lower_bounds_ = fit.lower_bounds
        self.lower_bound_ = fit.lower_bound
        self.backend_ = rows.backend_name

    def _mixture(self) -> Mixture:
        """Checking and preparing a mixture take longer than the E-step of a few rows, so the last one is kept."""
        if missing := [name for name in _FITTED if getattr(self, name, None) is None]:
            raise NotFittedError(f"This GaussianMixture has no {missing[0]}. Call 'fit' first.")
        arrays = [np.ascontiguousarray(to_host(as_floats(getattr(self, name), name))) for name in _FITTED]
        snapshot = _snapshots.get(self)
        if snapshot is None or not snapshot.matches(self.covariance_type, arrays):
            snapshot = _snapshots[self] = Snapshot(self.covariance_type, arrays)
        return snapshot.mixture

    def _read(self, X: Any) -> tuple[Array, Job, Mixture]:
        x = new_rows(self, X, chunked=True)
        mixture = self._mixture()
        if x.shape[1] != mixture.means.shape[1]:
            raise ValueError(f"X has {x.shape[1]} features, but means_ has {mixture.means.shape[1]}.")
        return x, Job(x, len(x) * max(mixture.means.size, mixture.factors.size)), mixture

    def _mean_log_density(self, X: Any) -> tuple[float, int]:
        """Return it, and the number of rows."""
        x, job, mixture = self._read(X)
        return float(rowwise(job, x, np.float64, evaluate, mixture, log_densities, np.float64).mean()), len(x)

    def _n_parameters(self) -> int:
        return covariances.n_parameters(self.covariance_type, *np.shape(self.means_))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
