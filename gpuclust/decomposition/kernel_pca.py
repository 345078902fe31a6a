"""Kernel principal component analysis."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.decomposition import kernel_solvers
from gpuclust.decomposition.axes import signs
from gpuclust.decomposition.kernel_solvers import Embedding
from gpuclust.decomposition.kernels import KernelOnBackend, resolve_kernel
from gpuclust.estimator import Estimator
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import as_rows, new_rows, result_dtype, training_rows
from gpuclust.inputs.attributes import fitted_array, fitted_rows
from gpuclust.inputs.densify import made_dense
from gpuclust.inputs.parameters import check_choice, check_count, check_flag, check_generator, check_number
from gpuclust.linalg.lanczos import MAX_ITER, Accuracy


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal components in a kernel's feature space. Exact, in tiles if need be, unless `n_landmarks` is set.

    Parameters
    ----------
    n_components : int or None
        None keeps every component with a variance above zero, which takes the whole matrix.
    kernel : "linear", "rbf", "poly", "cosine", "sigmoid", "precomputed" or callable
        With "precomputed", `X` holds the kernel's values between its rows and the training rows.
    gamma : float or None
        Of "rbf", "poly" and "sigmoid". None is 1 / n_features.
    degree : float
        The power in "poly": (gamma × x·y + coef0)^degree.
    coef0 : float
        The constant term in "poly" and "sigmoid".
    kernel_params : dict or None
        Keywords for a callable kernel, which is given two rows.
    alpha : float
        The ridge of the regression that `inverse_transform` uses.
    fit_inverse_transform : bool
        Also learn the regression that `inverse_transform` needs.
    eigen_solver : str
        "dense" decomposes the whole matrix. "auto", "arpack" and "randomized" all iterate to convergence when the
        components are few.
    tol : float
        A relative residual to stop at, if looser than the data's precision.
    max_iter : int or None
        The most iterations, each of one or a few passes over the matrix.
    remove_zero_eig : bool
        Drop the components with no variance, which otherwise come out as zeros.
    n_landmarks : int or None
        Approximate by Nyström's method, from this many random rows. Time then grows with n, and not with n².
    random_state : int, Generator, RandomState or None
        Picks the landmarks.
    iterated_power, copy_X, n_jobs
        Accepted for scikit-learn's sake.

    Attributes
    ----------
    eigenvalues_ : array of shape (n_components,)
        Of the centred kernel matrix, in falling order.
    eigenvectors_ : array of shape (n_samples, n_components)
        Their eigenvectors, as columns.
    X_fit_ : array
        A copy of the rows that new ones are compared with: all the training rows, or the landmarks.
    gamma_ : float
        The value of `gamma` that was used.
    dual_coef_, X_transformed_fit_ : arrays
        Only with `fit_inverse_transform`: the regression's coefficients, and the training rows' coordinates.
    backend_ : "numpy" or "cuda"
        Where the fit ran.

    Examples
    --------
    >>> rows = [[0.0], [0.1], [5.0], [5.1]]
    >>> abs(KernelPCA(1, kernel="rbf").fit_transform(rows)).round(2).ravel().tolist()
    [0.71, 0.71, 0.71, 0.71]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        n_landmarks: int | None = None,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows of `X`. `y` is ignored."""
        x = training_rows(self, made_dense(X))
        n, d = x.shape
        count = n if self.n_components is None else min(n, check_count(self.n_components, "n_components"))
        self.gamma_ = 1 / d if self.gamma is None else check_number(self.gamma, "gamma")
        inverts = check_flag(self.fit_inverse_transform, "fit_inverse_transform")
        if self.kernel == "precomputed":
            if inverts or self.n_landmarks is not None:
                raise ValueError("Cannot fit_inverse_transform with a precomputed kernel, nor use n_landmarks.")
            if n != d:
                raise ValueError(f"A precomputed kernel must be a square matrix; got shape {x.shape}.")
        kernel = self._kernel(x, n * n * (d + 100))
        job = kernel.job
        if inverts:
            job.require(3 * 8 * n * n, f"The inverse transform of {n:,} rows", "Fit on fewer rows.")

        self.X_fit_, embedding = self._embed(kernel, x, count)
        if check_flag(self.remove_zero_eig, "remove_zero_eig") or self.n_components is None:
            count = np.count_nonzero(embedding.eigenvalues)
        embedding = _signed_and_sized(job, embedding, count)
        self.eigenvalues_ = job.deliver(job.move(embedding.eigenvalues, result_dtype(x)))
        self.eigenvectors_ = job.deliver(embedding.eigenvectors.astype(result_dtype(x)))
        self._origin = job.deliver(embedding.origin)
        self._weights = job.deliver(embedding.weights)
        self.backend_ = job.backend.name
        if inverts:
            self._fit_inverse(kernel, x)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the rows' (n, n_components) coordinates."""
        return self.fit(X)._coordinates()

    def transform(self, X: Any) -> Array:
        """Return the rows' (n, n_components) coordinates."""
        x = new_rows(self, made_dense(X))
        fit_rows = fitted_rows(self, "X_fit_", x.shape[1])
        eigenvalues = fitted_array(self, "eigenvalues_", self._weights.shape[1])
        kernel = self._kernel(x, x.size * len(self._weights))
        n_values = x.shape[1] if kernel.is_dot_product or self.kernel == "precomputed" else len(fit_rows)
        if n_values != len(self._weights):
            raise ValueError(f"kernel={self.kernel!r} or X_fit_ has changed since the fit. Fit the model again.")
        job = kernel.job
        origin = job.move(self._origin)
        weights = job.move(self._weights)
        if kernel.is_dot_product:
            coordinates = job.backend.linalg.project(kernel.place(x, x)[0], origin, weights)
        else:
            coordinates = kernel.matmul(*kernel.place(x, fit_rows), weights) - origin @ weights
        return job.deliver(coordinates.astype(result_dtype(x, eigenvalues), copy=False))

    def inverse_transform(self, X: Any) -> Array:
        """Return rows that have about these coordinates, by kernel ridge regression (Bakır and others, 2003)."""
        check_is_fitted(self)
        if not self.fit_inverse_transform or not hasattr(self, "dual_coef_"):
            raise NotFittedError("inverse_transform needs a model that was fitted with fit_inverse_transform=True.")
        z = as_rows(X)
        n_components = self._weights.shape[1]
        if z.shape[1] != n_components:
            raise ValueError(f"X has {z.shape[1]} columns, but the model has {n_components} components.")
        coordinates = fitted_rows(self, "X_transformed_fit_", z.shape[1])
        dual = fitted_array(self, "dual_coef_", len(coordinates), self.n_features_in_)
        if self.kernel == "precomputed":
            raise ValueError("A precomputed kernel has no inverse transform.")
        kernel = self._kernel(z, len(z) * dual.size)
        rows = kernel.matmul(*kernel.place(z, coordinates), kernel.job.move(dual, np.float64))
        return kernel.job.deliver(rows.astype(result_dtype(z, dual), copy=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def _kernel(self, x: Array, work: float) -> KernelOnBackend:
        job = Job(x, work)
        gamma = check_number(self.gamma_, "gamma_")
        return resolve_kernel(job, self.kernel, gamma, self.degree, self.coef0, self.kernel_params)

    def _coordinates(self) -> Array:
        return self.eigenvectors_ * self.eigenvalues_**0.5

    def _embed(self, kernel: KernelOnBackend, x: Array, count: int) -> tuple[Array, Embedding]:
        """Return a copy of the rows that `transform` will need, and the components."""
        solver = check_choice(self.eigen_solver, "eigen_solver", ("auto", "dense", "arpack", "randomized"))
        max_iter = MAX_ITER if self.max_iter is None else check_count(self.max_iter, "max_iter")
        n_landmarks = len(x) if self.n_landmarks is None else check_count(self.n_landmarks, "n_landmarks")
        tol = check_number(self.tol, "tol")
        job = kernel.job
        rows, others = kernel.place(x, x)
        if kernel.is_dot_product:
            return x.copy(), kernel_solvers.linear(kernel, rows, count)
        if n_landmarks < len(x):
            chosen = check_generator(self.random_state).choice(len(x), n_landmarks, replace=False)
            landmarks = job.move(rows[job.move(np.sort(chosen))], result_dtype(rows))
            return job.deliver(landmarks.astype(x.dtype)), kernel_solvers.nystroem(kernel, rows, landmarks, count)
        accuracy = Accuracy.of(result_dtype(x), tol)._replace(max_iter=max_iter)
        return x.copy(), kernel_solvers.exact(kernel, rows, others, count, accuracy, dense=solver == "dense")

    def _fit_inverse(self, kernel: KernelOnBackend, x: Array) -> None:
        job = kernel.job
        coordinates = self._coordinates()
        if not to_host(self.eigenvalues_).any():
            raise ValueError("No component has any variance, so there is no inverse transform to fit.")
        matrix = kernel.matrix(*kernel.place(coordinates, coordinates)).astype(np.float64, copy=False)
        job.backend.xp.fill_diagonal(matrix, matrix.diagonal() + check_number(self.alpha, "alpha"))
        try:
            dual = job.backend.linalg.solve(matrix, job.move(x, np.float64))
        except np.linalg.LinAlgError as error:
            raise ValueError(
                f"The kernel matrix of the inverse transform is singular with alpha={self.alpha}. Raise alpha."
            ) from error
        self.dual_coef_ = job.deliver(dual.astype(coordinates.dtype))
        self.X_transformed_fit_ = coordinates


def _signed_and_sized(job: Job, embedding: Embedding, count: int) -> Embedding:
    """Give the components scikit-learn's signs, and cut them to `count` or pad them to that with zeros."""
    xp = job.backend.xp
    flips = signs(job.backend, embedding.eigenvectors.T).T
    n_missing = max(0, count - len(embedding.eigenvalues))

    def adjusted(columns: Array) -> Array:
        return xp.concatenate([(columns * flips)[:, :count], xp.zeros((len(columns), n_missing))], axis=1)

    eigenvalues = np.pad(embedding.eigenvalues[:count], (0, n_missing))
    return Embedding(eigenvalues, adjusted(embedding.eigenvectors), embedding.origin, adjusted(embedding.weights))
