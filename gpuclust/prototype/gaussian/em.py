"""Expectation-maximisation for Gaussian mixtures, over rows in chunks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import NEGLIGIBLE, Gaussians, Whitening
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.progress import Report
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.gaussians import LN2, MOST_MAGNIFICATION, Mixture, Plan
from gpuclust.prototype.lloyd import labels_at
from gpuclust.prototype.seeding.soft_init import random_memberships, row_blocks

_LEAST_MASS = 10 * np.finfo(np.float64).eps  # As in scikit-learn, so that a component with no rows has a weight.
_MOST_REPEATS = 2  # Each gains the digits of a float64.


class IllDefinedCovariance(ValueError):
    """A covariance is not positive definite, even with the floor."""


class Run(NamedTuple):
    mixture: Mixture
    lower_bounds: list[float]  # The mean log density before each round's update.
    converged: bool


class Estimate(NamedTuple):
    """What an M-step finds, before the floor is added."""

    weights: Floats
    means: Floats
    covariances: Floats
    raw: Floats  # The mean squares that the variances are a difference from. Rounding is in proportion to these.


class EM:
    """Fits mixtures of one kind to some rows. `floor` is added to each feature's variance."""

    def __init__(self, rows: Rows, kind: str, floor: Floats) -> None:
        self.rows, self.kind, self.floor = rows, kind, floor
        self.order = Order.PRODUCTS if covariances.has_matrices(kind) else Order.SQUARES

    def run(self, mixture: Mixture, max_iter: int, tol: float, report: Report, last: float = -math.inf) -> Run:
        """Improve a mixture until its mean log density, which was `last`, changes by less than `tol`."""
        bounds: list[float] = []
        while len(bounds) < max_iter:
            mixture, bound = self.improve(mixture)
            bounds.append(bound)
            report("Mixture", len(bounds), max_iter)
            if abs(bound - last) < tol:
                return Run(mixture, bounds, True)
            last = bound
        return Run(mixture, bounds, False)

    def improve(self, mixture: Mixture) -> tuple[Mixture, float]:
        """Return the mixture after one round, and the mean log density before it.

        Sums are taken about the current means. A variance can still be a small difference of large sums, if its mean
        moves far or its features are nearly collinear. Then the round is repeated in float64, about the new means.
        So it is if float32 leaves a component next to nothing, since responsibilities that it neglects then count.
        """
        plan = Plan.quickest(mixture, self.rows)
        pivots = plan.gaussians.means
        for _ in range(1 + _MOST_REPEATS):
            moments, frame = self.rows.total(_round, plan.gaussians, pivots), plan.gaussians.frame
            estimate = self._from_frame(moments, pivots, frame) if frame else self._estimate(moments, pivots)
            improved = self._floored(estimate)
            kept_digits = improved and _magnification(estimate, improved, plan) < MOST_MAGNIFICATION[pivots.itemsize]
            if kept_digits and not (pivots.itemsize == 4 and self._starves(mixture, moments)):
                break
            plan, pivots = Plan.direct(mixture, np.float64), estimate.means
        return _required(improved), plan.peak - LN2 * float(moments.tallies[0]) / self.rows.n_rows

    def from_clusters(self, centers: Array) -> Estimate:
        """Give each component the rows nearest to its centre, which is their mean, or nearly."""
        return self._weighted(to_host(centers).astype(np.float64), _labelled, centers)

    def from_random_memberships(self, k: int, rng: np.random.Generator) -> Estimate:
        return self._weighted(self._mean.repeat(k, 0), random_memberships, k, int(rng.integers(2**63)))

    def from_points(self, points: Array) -> Estimate:
        """Give each component one point."""
        k, d = points.shape
        zeros = np.zeros((1 if self.kind == "tied" else k, *[d] * self.order))
        return Estimate(np.full(k, 1 / k), to_host(points).astype(np.float64), zeros, covariances.diagonals(zeros))

    def mixture(self, estimate: Estimate) -> Mixture:
        return _required(self._floored(estimate))

    def _starves(self, mixture: Mixture, moments: Moments) -> bool:
        n = self.rows.n_rows
        return bool(mixture.weights[moments.mass < 2**10 * NEGLIGIBLE[4] * n].max(initial=0) * n > 2 * _LEAST_MASS)

    def _floored(self, estimate: Estimate) -> Mixture | None:
        floored = estimate.covariances.copy()
        covariances.diagonals(floored)[...] += self.floor
        factors = covariances.factors_of(floored)
        return None if factors is None else Mixture(self.kind, estimate.weights, estimate.means, floored, factors)

    def _estimate(self, moments: Moments, pivots: NDArray[Any]) -> Estimate:
        mass = moments.mass + _LEAST_MASS
        weights, shifts = mass / mass.sum(), moments.first / mass[:, None]
        if self.order == Order.SQUARES:
            raw = moments.second / mass[:, None]
            spreads = raw - shifts * shifts
        else:
            spreads = moments.second / mass[:, None, None]
            raw = covariances.diagonals(spreads).copy()
            spreads -= shifts[:, :, None] * shifts[:, None]
        return Estimate(weights, pivots + shifts, *(covariances.pooled(self.kind, v, weights) for v in (spreads, raw)))

    def _from_frame(self, moments: Moments, pivots: NDArray[Any], frame: Whitening) -> Estimate:
        """A tied covariance is the covariance of all the rows, less that of the means."""
        mass, whole = moments.mass + _LEAST_MASS, self._whole
        back = covariances.inverses(frame.matrix[None].astype(np.float64))[0]
        weights, means = mass / mass.sum(), frame.origin + (pivots + moments.first / mass[:, None]) @ back
        gaps = (means - whole.means) * np.sqrt(weights)[:, None]
        return Estimate(weights, means, whole.covariances - gaps.T @ gaps, whole.raw)

    def _weighted(self, pivots: Floats, weigh: Callable[..., Any], *args: Any) -> Estimate:
        return self._estimate(self.rows.total(_weighted_moments, pivots, self.order, weigh, *args), pivots)

    @cached_property
    def _mean(self) -> Floats:
        return to_host(self.rows.means)[None]

    @cached_property
    def _whole(self) -> Estimate:
        return self._weighted(self._mean, _evenly)


def _magnification(estimate: Estimate, mixture: Mixture, plan: Plan) -> float:
    if plan.gaussians.means.dtype == np.float64 and not plan.gaussians.frame:  # Collinearity can be met no better.
        return (estimate.raw / covariances.diagonals(mixture.covariances)).max()
    return (estimate.raw * mixture.sharpness).max()


def _required(mixture: Mixture | None) -> Mixture:
    if mixture is None:
        raise IllDefinedCovariance(
            "Fitting the mixture failed because a component has an ill-defined empirical covariance: its rows are too "
            "few, equal or collinear. Use fewer components, raise reg_covar, or scale the data."
        )
    return mixture


# Steps that run on one chunk.


def _round(chunk: Chunk, gaussians: Gaussians, pivots: NDArray[Any]) -> Moments:
    return chunk.backend.soft.em_step(chunk.x, gaussians, pivots)


def _weighted_moments(chunk: Chunk, pivots: Floats, order: Order, weigh: Callable[..., Any], *args: Any) -> Moments:
    moments = chunk.backend.soft.weighted_moments
    return reduce(operator.add, (moments(chunk.x[block], w, pivots, order) for block, w in weigh(chunk, *args)))


def _labelled(chunk: Chunk, centers: Array) -> Iterator[tuple[slice, Array]]:
    labels, k = labels_at(chunk, centers), len(centers)
    for block in row_blocks(chunk, k):
        yield block, (labels[block, None] == chunk.backend.xp.arange(k, dtype=np.int32)).astype(float)


def _evenly(chunk: Chunk) -> Iterator[tuple[slice, Array]]:
    for block in row_blocks(chunk, 1):
        yield block, chunk.backend.xp.ones((block.stop - block.start, 1))
