"""Soft memberships, and the iterations of fuzzy c-means and of Gaussian mixtures."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order, padded, padded_width

# By itemsize. A responsibility under this share of its row's largest counts as zero in the sums.
NEGLIGIBLE = {4: 2.0**-40, 8: 2.0**-80}


class Whitening(NamedTuple):
    """A change of coordinates."""

    origin: Array
    matrix: Array

    def enter(self, rows: Array) -> Array:
        return (rows - self.origin) @ self.matrix


class _Components(NamedTuple):
    means: NDArray[Any]  # (k, d)
    factors: NDArray[Any]  # (k, 1) numbers, (k, d) diagonals, or (k, d, d) upper triangles.
    offsets: NDArray[Any]  # (k,), and infinite for a component with no weight.
    frame: Whitening | None = None  # The rows enter it first. Means, pivots and sums are in its coordinates.


class Gaussians(_Components):
    """Components as costs in bits: `offsets[j] + |(x − means[j]) @ factors[j]|²`.

    A row's *responsibilities* are in proportion to 2^−cost, and its own cost is −log2 Σ 2^−cost.
    """

    @property
    def order(self) -> Order:
        return Order.SQUARES if self.factors.ndim == 2 else Order.PRODUCTS

    @cached_property
    def packed(self) -> tuple[Array, Array, Array]:
        """The arrays as kernels read them: padded, and the factors in strips of four columns."""
        (k, d), width = self.means.shape, padded_width(self.means.shape[1])
        if self.order == Order.SQUARES:
            return padded(self.means), padded(self.factors, d).reshape(-1), self.offsets
        squares = np.zeros((k, width, width), self.factors.dtype)
        squares[:, :d, :d] = self.factors
        strips = squares.view(f"V{4 * squares.itemsize}").swapaxes(1, 2)  # Fours move quicker as single items.
        return padded(self.means), strips.ravel().view(squares.dtype), self.offsets


class Posterior(NamedTuple):
    """What a mixture says of each row. Real numbers have the dtype of the Gaussians."""

    labels: Array  # The component of least cost; the lowest on ties.
    costs: Array
    responsibilities: Array | None  # (n, k)


class Soft(Protocol):
    def memberships(self, x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
        """Return the (n, k) fuzzy memberships 1 / Σ_p (d_j / d_p)^(2/(m − 1)), for Euclidean d and m > 1.

        A row that lies on centres is shared equally among them. Rows are float64 when m < 1.1, where the power
        would magnify the rounding of float32.
        """

    def fuzzy_step(
        self, x: Array, weights: Array | None, centers: NDArray[Any], m: float, before: NDArray[Any] | None, tol: float
    ) -> Moments:
        """Return the first moments about `centers`, weighted by w·u^m for a row's weight w and its memberships u.

        The tallies are the objective Σ w u^m d², then Σ w u², and then a number that is above zero if any row with
        weight has a membership more than `tol` from the one that the centres `before` give it. Once one has been
        found, the other rows need not meet `before`. The terms of `Soft.memberships` apply to the centres' dtype.
        """

    def em_step(self, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> Moments:
        """Return the moments of `gaussians.order`, weighted by responsibility. The first tally is the total cost."""

    def e_step(self, x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
        """Return each row's label and cost, and its responsibilities if they are asked for."""

    def weighted_moments(self, x: Array, weights: Array, pivots: NDArray[np.float64], order: Order) -> Moments:
        """Return the moments under given float64 weights of shape (n, k). `order` is not `Order.FIRST`."""
