"""Weighted moments about pivots: the sufficient statistics of fuzzy c-means and of Gaussian mixtures.

Each component has a *pivot*, a point near its rows, and a *deviation* is a row less that pivot. Sums of deviations
stay small wherever the data lies, so they keep their digits. They run over fixed blocks of rows and are combined in
order, in float64, so they do not depend on the thread count.

Pivots and the other parameters of the soft primitives are small host arrays. The arithmetic is done in their dtype,
float32 or float64, which is at least as wide as the rows'.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Order(IntEnum):
    """What is summed besides the weights and the weighted deviations."""

    FIRST = 0  # Nothing.
    SQUARES = 1  # The squares of the deviations.
    PRODUCTS = 2  # Their outer products.


@dataclass
class Moments:
    """The sums of k components, in float64 on the host. Those of two sets of rows can be added."""

    mass: NDArray[np.float64]  # (k,) sums of the weights.
    first: NDArray[np.float64]  # (k, d) weighted sums of the deviations.
    second: NDArray[np.float64]  # By `Order`: empty, (k, d) sums of squares, or (k, d, d) sums of outer products.

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.mass + other.mass, self.first + other.first, self.second + other.second)
