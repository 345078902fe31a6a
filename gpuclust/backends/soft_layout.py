"""How the soft kernels of both backends want their arrays laid out. They take features four at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import EMStep, FuzzyStep, Gaussians

# Kernels add into a table of `table_shape`. These index its middle axis. Outer products run on from SECOND.
MASS = 0
FIRST = 1
SECOND = 2

# They also add into `N_SCALARS` numbers: the other fields of a `FuzzyStep`, or of an `EMStep`.
N_SCALARS = 3
OBJECTIVE = 0
SQUARED_MEMBERSHIPS = 1
ANY_MOVED = 2
NEG_LOG2_LIKELIHOOD = 0


def padded_width(d: int) -> int:
    return -(-d // 4) * 4


def padded(values: NDArray[Any], d: int | None = None) -> NDArray[Any]:
    """Return a copy of an array that is, or broadcasts to, (k, d), filled out with zeros to `padded_width`."""
    d = d or values.shape[1]
    wide = np.zeros((len(values), padded_width(d)), values.dtype)
    wide[:, :d] = values
    return wide


def table_shape(k: int, d: int, order: Order) -> tuple[int, int, int]:
    width = padded_width(d)
    second_height = {Order.FIRST: 0, Order.SQUARES: 1, Order.PRODUCTS: width}[order]
    return k, SECOND + second_height, width


def unpack_moments(table: NDArray[np.float64], d: int, order: Order) -> Moments:
    if order == Order.FIRST:
        second = np.empty(0)
    elif order == Order.SQUARES:
        second = table[:, SECOND, :d]
    else:
        products = table[:, SECOND : SECOND + d, :d]
        filled = np.arange(d)[:, None] >= np.arange(d)  # Kernels fill only the lower triangle.
        second = np.where(filled, products, products.swapaxes(1, 2))
    return Moments(table[:, MASS, 0], table[:, FIRST, :d], second)


def as_fuzzy_step(moments: Moments, scalars: NDArray[np.float64]) -> FuzzyStep:
    return FuzzyStep(moments, scalars[OBJECTIVE], scalars[SQUARED_MEMBERSHIPS], bool(scalars[ANY_MOVED]))


def as_em_step(moments: Moments, scalars: NDArray[np.float64]) -> EMStep:
    return EMStep(moments, scalars[NEG_LOG2_LIKELIHOOD])


class PackedGaussians(NamedTuple):
    means: NDArray[Any]  # (k, width), for the `padded_width`.
    factors: NDArray[Any]  # Flat: (k, width) diagonals, or triangles as (k, width / 4 fours of columns, width, 4).
    offsets: NDArray[Any]
    spherical: bool  # Whether each diagonal is one number repeated.
    triangular: bool


def pack_gaussians(gaussians: Gaussians) -> PackedGaussians:
    """Packing takes longer than the E-step of a few rows, so the result is kept."""
    if "packed" not in gaussians.cache:
        means = padded(gaussians.means)
        d = gaussians.means.shape[1]
        spherical = gaussians.factors.shape[1:] == (1,)
        triangular = gaussians.factors.ndim == 3
        factors = _pack_triangles(gaussians.factors) if triangular else padded(gaussians.factors, d).ravel()
        gaussians.cache["packed"] = PackedGaussians(means, factors, gaussians.offsets, spherical, triangular)
    return gaussians.cache["packed"]


def _pack_triangles(triangles: NDArray[Any]) -> NDArray[Any]:
    k, d, _ = triangles.shape
    width = padded_width(d)
    squares = np.zeros((k, width, width), triangles.dtype)
    squares[:, :d, :d] = triangles
    fours = squares.view(f"V{4 * squares.itemsize}")  # NumPy moves four values quicker as a single item.
    return fours.swapaxes(1, 2).ravel().view(squares.dtype)
