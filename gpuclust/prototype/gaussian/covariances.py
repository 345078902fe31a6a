"""The four types of covariance, in float64 on the host.

Here they have two shapes only: (k, d) diagonals, which for "spherical" repeat one value, and (k, d, d) matrices, of
which "tied" has one. A *factor* P is the Cholesky factor of a precision, as in scikit-learn's `precisions_cholesky_`:
upper triangular, with P Pᵀ the inverse of the covariance.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

Floats: TypeAlias = NDArray[Any]

KINDS = ("full", "tied", "diag", "spherical")
_DEFAULT_REG_COVAR = 1e-6


def has_matrices(kind: str) -> bool:
    return kind in ("full", "tied")


def public_shape(kind: str, k: int, d: int) -> tuple[int, ...]:
    """Return the shape that scikit-learn gives covariances of this kind."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def to_public(kind: str, values: Floats) -> Floats:
    if kind == "tied":
        return values[0]
    if kind == "spherical":
        return values[:, 0]
    return values


def from_public(kind: str, values: Floats, d: int) -> Floats:
    if kind == "tied":
        return values[None]
    if kind == "spherical":
        return values[:, None].repeat(d, axis=1)
    return values


def n_parameters(kind: str, k: int, d: int) -> int:
    """Count the numbers that fix a mixture's weights, means and covariances."""
    triangle = d * (d + 1) // 2
    of_covariances = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[kind]
    return (k - 1) + k * d + of_covariances


def default_reg_covar(kind: str, variances: Floats) -> Floats:
    """Return what is added to each feature's variance: 1e-6, and less in step with a variance below 1."""
    varies = variances > 0
    reg_covar = _DEFAULT_REG_COVAR * np.where(varies, np.minimum(variances, 1), 1)
    if kind == "spherical" and varies.any():  # A constant feature must not swamp the others through the mean.
        reg_covar[:] = reg_covar[varies].mean()
    return reg_covar


def pooled(kind: str, values: Floats, weights: Floats) -> Floats:
    """Average the components' own covariances, or their diagonals, over whatever this kind shares."""
    if kind == "tied":
        return np.einsum("j,j...->...", weights, values)[None]
    if kind == "spherical":
        d = values.shape[1]
        return (values.sum(axis=1, keepdims=True) / d).repeat(d, axis=1)
    return values


def diagonals(values: Floats) -> Floats:
    """Return a (k, d) view, which can be written to."""
    return values if values.ndim == 2 else np.einsum("jff->jf", values)


def factors_of(covariances: Floats) -> Floats | None:
    """Return the factors, or None if a covariance is not positive definite."""
    if covariances.ndim == 2:
        return covariances**-0.5 if covariances.min() > 0 else None
    factors = covariances.copy()
    for factor in factors:  # LAPACK sees the transpose, so its lower triangle is this one's upper. It works in place.
        _, failed = dpotrf(factor.T, lower=True, overwrite_a=True)  # Cholesky's factor of the covariance.
        if not failed:
            _, failed = dtrtri(factor.T, lower=True, overwrite_c=True)  # Its inverse.
        if failed:
            return None
    return factors


def factors_from_precisions(precisions: Floats) -> Floats | None:
    """Return the factors, or None if a precision is not symmetric and positive definite."""
    if precisions.ndim == 2:
        return np.sqrt(precisions) if precisions.min() > 0 else None
    if np.abs(precisions - precisions.swapaxes(1, 2)).max() > 1e-5 * np.abs(precisions).max():
        return None
    try:  # Reversing the features turns Cholesky's lower triangle into an upper one.
        return np.linalg.cholesky(precisions[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        return None


def as_upper(factors: Floats) -> Floats:
    """Return factors of the same precisions. Models that are set by hand often get NumPy's lower triangles."""
    if factors.ndim == 2 or not np.tril(factors, -1).any():
        return factors
    if (upper := factors_from_precisions(precisions_of(factors))) is None:
        raise ValueError("precisions_cholesky_ is singular.")
    return upper


def inverses(factors: Floats) -> Floats:
    """Invert diagonals, or upper triangles."""
    return 1 / factors if factors.ndim == 2 else np.array([dtrtri(factor)[0] for factor in factors])


def precisions_of(factors: Floats) -> Floats:
    return factors**2 if factors.ndim == 2 else factors @ factors.swapaxes(1, 2)


def covariances_of(factors: Floats) -> Floats:
    roots = inverses(factors)
    return roots**2 if roots.ndim == 2 else roots.swapaxes(1, 2) @ roots


def precision_diagonals(factors: Floats) -> Floats:
    return factors**2 if factors.ndim == 2 else np.einsum("jfc,jfc->jf", factors, factors)
