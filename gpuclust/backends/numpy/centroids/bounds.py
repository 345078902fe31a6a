"""Bounds on distances, rounded the safe way."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.simd.vector import Vector, sqrt
from gpuclust.backends.protocol import Array

PADDING = 2.0**-20  # Outweighs the rounding of a few float32 operations.


class Bounds(NamedTuple):
    """What Hamerly's algorithm keeps for each row."""

    labels: Array
    upper: Array  # On the distance to its own centre.
    lower: Array  # On the distance to every other centre.


@inline
def distance_at_most(loop: Any, high: Vector) -> Vector:
    """Turn a loop's high estimate of a squared distance into an upper bound on the distance."""
    return sqrt(high * (1 + loop.rel_error) + loop.abs_error) * (1 + PADDING)


@inline
def distance_at_least(loop: Any, low: Vector) -> Vector:
    """Turn a loop's low estimate of a squared distance into a lower bound on the distance."""
    return sqrt(max(low * (1 - loop.rel_error) - loop.abs_error, 0)) * (1 - PADDING)
