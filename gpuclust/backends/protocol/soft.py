"""Soft memberships, and the passes over the rows that fuzzy c-means and Gaussian mixtures make.

A pass turns each row's memberships into sums at once, so no n × k matrix is stored unless it is returned.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order

# By itemsize. A responsibility under this share of its row's largest counts as zero in the sums.
NEGLIGIBLE = {4: 2.0**-40, 8: 2.0**-80}


@dataclass
class FuzzyStep:
    """Sums over rows of weight w, with memberships u and distances d. Those of two sets of rows can be added."""

    moments: Moments  # Of `Order.FIRST` about the centres, weighted by w u^m.
    objective: float  # Σ w u^m d²
    squared_memberships: float  # Σ w u²
    any_moved: bool

    def __add__(self, other: FuzzyStep) -> FuzzyStep:
        return FuzzyStep(
            self.moments + other.moments,
            self.objective + other.objective,
            self.squared_memberships + other.squared_memberships,
            self.any_moved or other.any_moved,
        )


class Whitening(NamedTuple):
    """A change of coordinates that turns one covariance into the identity."""

    origin: Array
    matrix: Array

    def apply(self, rows: Array) -> Array:
        return (rows - self.origin) @ self.matrix


@dataclass(frozen=True)
class Gaussians:
    """The components of a mixture, in bits and up to a constant that they all share.

        neg_log2_joint[j] = offsets[j] + |(x − means[j]) @ factors[j]|²
        neg_log2_likelihood = −log2 Σ_j 2^−neg_log2_joint[j]

    A row's *responsibilities* are in proportion to 2^−neg_log2_joint. The arrays must not change after their first use.
    """

    means: NDArray[Any]  # (k, d)
    factors: NDArray[Any]  # (k, 1) numbers, (k, d) diagonals, or (k, d, d) upper triangles.
    offsets: NDArray[Any]  # (k,), and infinite for a component with no weight.
    whitening: Whitening | None = None  # Applied to the rows first. Means, pivots and moments are in its coordinates.
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # For what a backend derives from the arrays.

    @property
    def order(self) -> Order:
        return Order.SQUARES if self.factors.ndim == 2 else Order.PRODUCTS


@dataclass
class EMStep:
    """What an M-step needs to know of the rows. That of two sets of rows can be added."""

    moments: Moments  # Of `Gaussians.order` about the pivots, weighted by responsibility.
    neg_log2_likelihood: float  # Of all the rows.

    def __add__(self, other: EMStep) -> EMStep:
        return EMStep(self.moments + other.moments, self.neg_log2_likelihood + other.neg_log2_likelihood)


class Posterior(NamedTuple):
    """What a mixture says of each row. Real numbers have the dtype of the Gaussians."""

    labels: Array  # The most probable component; the lowest on ties.
    neg_log2_likelihoods: Array
    responsibilities: Array | None  # (n, k)


class Soft(Protocol):
    def memberships(self, x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
        """Return the (n, k) fuzzy memberships 1 / Σ_p (d_j / d_p)^(2/(m − 1)), for Euclidean d and m > 1.

        A row that lies on centres is shared equally among them. Rows are float64 when m < 1.1, where the power
        would magnify the rounding of float32.
        """

    def fuzzy_step(
        self,
        x: Array,
        weights: Array | None,
        centers: NDArray[Any],
        m: float,
        old_centers: NDArray[Any] | None,
        tol: float,
    ) -> FuzzyStep:
        """Find the rows' memberships of `centers`, and sum over them.

        `any_moved` tells whether a row with weight has a membership more than `tol` from the one that `old_centers`
        give it. Once one is found, the other rows need not be compared. The terms of `memberships` apply to the
        centres' dtype.
        """

    def em_step(self, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> EMStep:
        """Find the rows' responsibilities, and sum over them."""

    def e_step(self, x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
        """Return each row's label and likelihood, and its responsibilities if they are asked for."""

    def weighted_moments(self, x: Array, weights: Array, pivots: NDArray[np.float64], order: Order) -> Moments:
        """Return the moments under given float64 weights of shape (n, k). `order` is not `Order.FIRST`."""
