"""Reductions over the pairwise distances of two sets of rows."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuclust.backends.protocol import Array


class Core(IntEnum):
    """What a loop adds up over the features of two rows.

    The *reference sum* takes the terms in float64, in feature order, without FMA. It settles every decision.
    """

    SQUARED = 0  # Σ (a − b)²
    ABSOLUTE = 1  # Σ |a − b|
    LARGEST = 2  # max |a − b|
    POWER = 3  # Σ |a − b|^p; rows are always float64
    UNEQUAL = 4  # Σ [a ≠ b]
    JACCARD = 5  # Σ [a ≠ b] / Σ [a or b] on rows of 0 and 1, and 0 for two rows of zeros
    GOWER = 6  # The mean of min(|a − b|, 1) where neither is MISSING, or else 1; rows are always float64


MISSING = 2.0**127
"""An empty cell. It is finite, as all that primitives see must be, and float32 holds it."""


class Finish(IntEnum):
    """The rising function that turns a core's sum s into a distance."""

    DIVIDE = 0  # s / p
    SQRT = 1  # √s
    ROOT = 2  # s^(1/p)
    ARC = 3  # 2 asin(min(1, √s / 2)): the arc over a chord of the unit sphere; rows are always float64


class Metric(NamedTuple):
    """A metric as a backend sees it, after any change of coordinates."""

    core: Core
    finish: Finish
    p: float = 1.0


EUCLIDEAN = Metric(Core.SQUARED, Finish.SQRT)
SQEUCLIDEAN = Metric(Core.SQUARED, Finish.DIVIDE)


class Distances(Protocol):
    """Returned distances are right to 1e-4 relative in float32 and to 1e-9 in float64; equal rows give 0."""

    def matrix(self, x: Array, y: Array | None, metric: Metric, dtype: DTypeLike) -> Array:
        """Return the (n, m) distances as float32 or float64. Without `y` they are those of `x`, and symmetric."""

    def condensed(self, x: Array, metric: Metric, dtype: DTypeLike) -> Array:
        """Return the n(n − 1)/2 distances above the diagonal, row by row."""

    def nearest(self, x: Array, y: Array, metric: Metric) -> Array:
        """Return, for each row, the index of the row of `y` with the least reference sum; the lowest on ties."""

    def paired(self, x: Array, y: Array, index: Array, metric: Metric) -> Array:
        """Return the float64 distances from `x[i]` to `y[index[i]]`. Each depends on its two rows alone."""

    def directions(self, x: Array, centered: bool) -> tuple[Array, Array]:
        """Return the rows over their lengths, and those lengths, in float64. Each depends on its own row alone.

        If `centered`, a row's mean is taken off first, after its first value: a constant row has a length of exactly 0.
        """

    def memberships(self, x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
        """Return the (n, k) fuzzy memberships 1 / Σ_p (d_j / d_p)^(2/(m − 1)), for Euclidean d and m > 1.

        A row that lies on centres is shared equally among them. Rows are float64 when m < 1.1, where the power
        would magnify the rounding of float32.
        """
