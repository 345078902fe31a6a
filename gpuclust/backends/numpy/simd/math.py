"""Logarithms and powers of vectors, right to a few units in the last place. Libm's take one number at a time."""

from __future__ import annotations

import math

from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.simd.shuffle import exponent, power_of_two
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, Vector, fill, lanes, rint, where

_LN2 = math.log(2)
_SQRT2 = math.sqrt(2)
_INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(13))


@inline
def log2(x: Vector) -> Vector:
    """For x from the least normal number to a quarter of the largest. Smaller x gives a finite, very low result."""
    whole = exponent(x * _SQRT2)
    fraction = x * power_of_two(-whole)  # Between 1/√2 and √2.
    s = (fraction - 1) / (fraction + 1)  # ln(fraction) = 2 (s + s³/3 + s⁵/5 + …), and s² < 0.03.
    n_terms = 10 if lanes(x) == WIDE_LANES else 4
    series = fill(x, 0)
    for n in range(n_terms):
        series = series * (s * s) + 2 / _LN2 / (2 * (n_terms - n) - 1)
    return series * s + whole


@inline
def exp2(x: Vector) -> Vector:
    """For finite x up to the largest exponent. Results below the normal range are 0."""
    whole = rint(x)
    rest = (x - whole) * _LN2
    n_terms = 13 if lanes(x) == WIDE_LANES else 8
    series = fill(x, 0)
    for n in range(n_terms):  # Taylor's series, by Horner's rule.
        series = series * rest + _INVERSE_FACTORIALS[n_terms - 1 - n]
    return series * power_of_two(whole)


@inline
def power(x: Vector, p: float) -> Vector:
    """For x >= 0 and p > 0."""
    return where(x > 0, exp2(log2(x) * p), 0)
