"""A mixture as one vector, for `acceleration.py` to take quasi-Newton steps in."""

from __future__ import annotations

import numpy as np

from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.parameters import Mixture


class MomentCoordinates:
    """The components' masses, and their first and second moments about the means of `origin`, end to end.

    The rows fix the totals of those over the components. So a straight line keeps the whole mixture's mean and
    covariance, and stays near the ridge that EM crawls along. No step depends on the features' units.
    """

    def __init__(self, origin: Mixture, reg_covar: Floats) -> None:
        self._kind = origin.kind
        self._pivots = origin.means
        self._covariance_shape = origin.covariances.shape
        self._reg_covar = reg_covar

    def position(self, mixture: Mixture) -> Floats:
        mass = mixture.weights
        shifts = mixture.means - self._pivots
        first = mass[:, None] * shifts
        second = (mixture.covariances + self._squared_shifts(shifts, mass)) * self._covariance_masses(mass)
        return np.concatenate([mass, first, second], axis=None)

    def mixture_at(self, position: Floats) -> Mixture | None:
        """Return the mixture at this position, unless a weight is not positive or a variance is under `reg_covar`."""
        k = len(self._pivots)
        mass, first, second = np.split(position, [k, k + self._pivots.size])
        if not mass.min() > 0:
            return None
        shifts = first.reshape(k, -1) / mass[:, None]
        about_pivots = second.reshape(self._covariance_shape) / self._covariance_masses(mass)
        about_means = about_pivots - self._squared_shifts(shifts, mass)
        factors = covariances.factors_of(about_means)
        if factors is None:
            return None
        mixture = Mixture(self._kind, mass / mass.sum(), self._pivots + shifts, about_means, factors)
        return mixture if (mixture.precision_diagonal * self._reg_covar).max() < 1.001 else None

    def natural_parameters(self, mixture: Mixture) -> Floats:
        """Return what multiplies each of the moments in the log density of rows whose components are known."""
        shifts = mixture.means - self._pivots
        precisions = covariances.precisions_of(mixture.factors)
        has_matrices = covariances.has_matrices(self._kind)
        of_first = (shifts[:, None] @ precisions)[:, 0] if has_matrices else shifts * precisions
        log_peaks = np.log(mixture.weights) + np.log(covariances.diagonals(mixture.factors)).sum(axis=1)
        of_mass = log_peaks - (of_first * shifts).sum(axis=1) / 2
        of_second = precisions / -2
        return np.concatenate([of_mass, of_first, of_second], axis=None)

    def _covariance_masses(self, mass: Floats) -> Floats | float:
        """Return the mass behind each covariance, in a shape that multiplies it."""
        if self._kind == "tied":
            return 1.0
        return mass[:, None, None] if self._kind == "full" else mass[:, None]

    def _squared_shifts(self, shifts: Floats, mass: Floats) -> Floats:
        """Return what these shifts of the means add to the covariances about the pivots."""
        if self._kind == "tied":
            return ((shifts.T * mass) @ shifts)[None]
        if self._kind == "full":
            return shifts[:, :, None] * shifts[:, None]
        return covariances.pooled(self._kind, shifts**2, mass)
