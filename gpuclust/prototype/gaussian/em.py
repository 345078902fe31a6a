"""Expectation-maximisation (Dempster, Laird and Rubin, 1977) for Gaussian mixtures, over rows in chunks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import NEGLIGIBLE, EMStep, Gaussians, Whitening
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.rows import ChunkedRows
from gpuclust.progress import Report
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.evaluation import LN2, Evaluation
from gpuclust.prototype.gaussian.parameters import MOST_MAGNIFICATION, Mixture
from gpuclust.prototype.seeding.soft_init import row_blocks

_LEAST_MASS = 10 * np.finfo(np.float64).eps  # As in scikit-learn, so that a component with no rows has a weight.
_LEAST_FLOAT32_WEIGHT = 2**10 * NEGLIGIBLE[4]  # Under this, the responsibilities that float32 neglects would count.
_MOST_REPEATS = 2  # Each gains the digits of a float64.


class EM:
    """Fits mixtures of one kind to some rows. `reg_covar` is what is added to each feature's variance."""

    def __init__(self, rows: ChunkedRows, kind: str, reg_covar: Floats) -> None:
        self.rows = rows
        self.kind = kind
        self.reg_covar = reg_covar
        self.order = Order.PRODUCTS if covariances.has_matrices(kind) else Order.SQUARES

    def run(
        self, mixture: Mixture, max_iter: int, tol: float, report: Report, last_bound: float = -math.inf
    ) -> MixtureFit:
        """Iterate until the mean log density changes by less than `tol`."""
        bounds: list[float] = []
        while len(bounds) < max_iter:
            mixture, bound = self.iterate(mixture)
            bounds.append(bound)
            report("Mixture", len(bounds), max_iter)
            if abs(bound - last_bound) < tol:
                return MixtureFit(mixture, bounds, converged=True)
            last_bound = bound
        return MixtureFit(mixture, bounds, converged=False)

    def iterate(self, mixture: Mixture) -> tuple[Mixture, float]:
        """Return the mixture after an E-step and an M-step, and the mean log density before them.

        Sums are taken about the current means. If they lose digits, both steps are repeated in float64, about the new.
        """
        evaluation = Evaluation.quickest(mixture, self.rows)
        pivots = evaluation.gaussians.means
        for _ in range(1 + _MOST_REPEATS):
            sums = self.e_step(evaluation.gaussians, pivots)
            estimate = self.m_step(sums.moments, pivots, evaluation.gaussians.whitening)
            improved = self._regularized(estimate)
            if improved is not None and self._kept_digits(mixture, evaluation.gaussians, sums, estimate, improved):
                break
            evaluation = Evaluation.direct(mixture, np.float64)
            pivots = estimate.means
        bound = evaluation.log_peak - LN2 * float(sums.neg_log2_likelihood) / self.rows.n_rows
        return _required(improved), bound

    def e_step(self, gaussians: Gaussians, pivots: Floats) -> EMStep:
        """Find every row's responsibilities, and keep only the moments under them."""
        return self.rows.total(_em_step, gaussians, pivots)

    def m_step(self, moments: Moments, pivots: Floats, whitening: Whitening | None = None) -> Estimate:
        """Return the weights, means and covariances of greatest likelihood."""
        mass = moments.mass + _LEAST_MASS
        weights = mass / mass.sum()
        shifts = moments.first / mass[:, None]
        means = pivots + shifts
        if whitening is not None:
            return self._tied_from_whitened(weights, means, whitening)
        if self.order == Order.SQUARES:
            mean_squares = moments.second / mass[:, None]
            own_covariances = mean_squares - shifts * shifts
        else:
            own_covariances = moments.second / mass[:, None, None]
            mean_squares = covariances.diagonals(own_covariances).copy()
            own_covariances -= shifts[:, :, None] * shifts[:, None]
        pooled = covariances.pooled(self.kind, own_covariances, weights)
        return Estimate(weights, means, pooled, covariances.pooled(self.kind, mean_squares, weights))

    def m_step_from(self, pivots: Floats, weights_of: Callable[..., Any], *args: Any) -> Estimate:
        """Do an M-step from given responsibilities. `weights_of(chunk, *args)` yields blocks of rows with theirs."""
        return self.m_step(self.rows.total(_weighted_moments, pivots, self.order, weights_of, *args), pivots)

    def to_mixture(self, estimate: Estimate) -> Mixture:
        return _required(self._regularized(estimate))

    def _regularized(self, estimate: Estimate) -> Mixture | None:
        """Add `reg_covar`. Return None if a covariance is still not positive definite."""
        regularized = estimate.covariances.copy()
        covariances.diagonals(regularized)[...] += self.reg_covar
        factors = covariances.factors_of(regularized)
        if factors is None:
            return None
        return Mixture(self.kind, estimate.weights, estimate.means, regularized, factors)

    def _kept_digits(self, old: Mixture, gaussians: Gaussians, sums: EMStep, estimate: Estimate, new: Mixture) -> bool:
        """A variance is a small difference of large sums if its mean moves far or its features are nearly collinear."""
        itemsize = gaussians.means.itemsize
        if itemsize == 8 and gaussians.whitening is None:  # A repeat would handle collinearity no better.
            magnification = estimate.mean_squares / covariances.diagonals(new.covariances)
        else:
            magnification = estimate.mean_squares * new.precision_diagonal
        if not magnification.max() < MOST_MAGNIFICATION[itemsize]:
            return False
        return itemsize == 8 or not self._empties_a_component(old, sums.moments)

    def _empties_a_component(self, old: Mixture, moments: Moments) -> bool:
        """Tell whether float32 leaves next to nothing to a component that had some rows."""
        n = self.rows.n_rows
        nearly_empty = moments.mass < _LEAST_FLOAT32_WEIGHT * n
        return bool(old.weights[nearly_empty].max(initial=0) * n > 2 * _LEAST_MASS)

    def _tied_from_whitened(self, weights: Floats, whitened_means: Floats, whitening: Whitening) -> Estimate:
        """A tied covariance is the covariance of all the rows, less that of the means."""
        whole = self._single_gaussian
        inverse = covariances.inverses(whitening.matrix[None].astype(np.float64))[0]
        means = whitening.origin + whitened_means @ inverse
        deviations = (means - whole.means) * np.sqrt(weights)[:, None]
        return Estimate(weights, means, whole.covariances - deviations.T @ deviations, whole.mean_squares)

    @cached_property
    def _single_gaussian(self) -> Estimate:
        return self.m_step_from(to_host(self.rows.means)[None], _unit_weights)


class Estimate(NamedTuple):
    """What an M-step finds, before `reg_covar` is added."""

    weights: Floats
    means: Floats
    covariances: Floats
    mean_squares: Floats  # About the pivots. The variances' rounding is in proportion to these.


class MixtureFit(NamedTuple):
    mixture: Mixture
    lower_bounds: list[float]  # The mean log density before each iteration.
    converged: bool

    @property
    def lower_bound(self) -> float:
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf


class IllDefinedCovariance(ValueError):
    """A covariance is not positive definite, even with `reg_covar`."""


def _required(mixture: Mixture | None) -> Mixture:
    if mixture is None:
        raise IllDefinedCovariance(
            "Fitting the mixture failed because a component has an ill-defined empirical covariance: its rows are too "
            "few, equal or collinear. Use fewer components, raise reg_covar, or scale the data."
        )
    return mixture


# Steps that run on one chunk.


def _em_step(chunk: Chunk, gaussians: Gaussians, pivots: Floats) -> EMStep:
    return chunk.backend.soft.em_step(chunk.x, gaussians, pivots)


def _weighted_moments(
    chunk: Chunk, pivots: Floats, order: Order, weights_of: Callable[..., Any], *args: Any
) -> Moments:
    soft = chunk.backend.soft
    parts = (
        soft.weighted_moments(chunk.x[block], weights, pivots, order) for block, weights in weights_of(chunk, *args)
    )
    return reduce(operator.add, parts)


def _unit_weights(chunk: Chunk) -> Iterator[tuple[slice, Array]]:
    for block in row_blocks(chunk, 1):
        yield block, chunk.backend.xp.ones((block.stop - block.start, 1))
