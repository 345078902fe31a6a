"""The fixed-point format that makes a sum over rows independent of their order."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpuclust.backends.protocol import Array

MOST_LIMBS = 32  # They reach from the largest value that is accepted to where squares underflow.
_MOST_BITS = 50  # The backends round a term by adding 1.5 × 2**52, which works below 2**51.
_PRODUCT_BITS = 54  # A weight times a value fills a float64, and can round up into one more bit.
_MOST_EXPONENT = 1000  # Of a scale, so that it stays finite.


class Extent(NamedTuple):
    """The range of the magnitudes in an array."""

    largest: float  # Not finite if any value is not.
    smallest: float  # The least above zero, and infinity if all values are zero.

    @property
    def bounded(self) -> bool:
        """Whether float32 holds sums of squared differences in this range. The least terms may still vanish."""
        return 2.0**-30 < self.largest < 2.0**50 or self.largest == 0

    @property
    def moderate(self) -> bool:
        """Whether, as well, no squared difference of float32 values in this range vanishes in float32."""
        return self.bounded and self.smallest > 2.0**-39

    def union(self, other: Extent) -> Extent:
        return Extent(max(self.largest, other.largest), min(self.smallest, other.smallest))


class FixedPoint(NamedTuple):
    """Writes a float64 as `limbs` signed integer digits of `bits` bits each.

    A term v is `weight * value * scale` (multiplied in that order, in float64) or `weight * weight_scale`, so that
    |v| <= 2**bits. Its first digit is v rounded to the nearest integer, ties to even; the later ones come from
    `(v - digit) * 2**bits` in the same way. Digits are added in int64 with no carry. So the order of the rows does
    not matter, and subtracting a row undoes adding it.
    """

    scale: float
    weight_scale: float
    bits: int
    limbs: int

    @classmethod
    def covering(cls, n_rows: int, values: Extent, precision: int, weights: Extent | None = None) -> FixedPoint:
        """Choose the format for `n_rows` rows whose values have `precision` significant bits.

        It is exact if `MOST_LIMBS` digits span the values, and otherwise drops the lowest bits.
        """
        bits = min(_MOST_BITS, 62 - n_rows.bit_length())  # The sum of `n_rows` digits fits in int64.
        top, bottom = _exponents(values)
        weight_top, weight_bottom = (0, 0) if weights is None else _exponents(weights)
        term_bits = precision if weights is None else _PRODUCT_BITS
        bits_spanned = (top - bottom) + (weight_top - weight_bottom) + term_bits
        return cls(
            scale=2.0 ** min(bits - top - weight_top, _MOST_EXPONENT),
            weight_scale=2.0 ** min(bits - weight_top, _MOST_EXPONENT),
            bits=bits,
            limbs=min(MOST_LIMBS, math.ceil(bits_spanned / bits)),
        )

    def decode(self, sums: Array) -> tuple[Array, Array]:
        """Turn sums of shape (k, limbs, d + 1) into float64 totals (k, d) and weights (k,)."""
        radix = 2**self.bits
        total: Array = 0.0
        digits = sums[:, -1]
        for limb in reversed(range(self.limbs - 1)):  # Carrying first keeps neighbouring digits from cancelling.
            carry = (digits + radix // 2) // radix
            total = (total + (digits - carry * radix)) * (1 / radix)
            digits = sums[:, limb] + carry
        total = total + digits
        return total[:, :-1] / self.scale, total[:, -1] / self.weight_scale


def _exponents(extent: Extent) -> tuple[int, int]:
    """Return the binary exponents of the largest and the smallest magnitude."""
    return math.frexp(extent.largest)[1], math.frexp(min(extent.smallest, extent.largest))[1]
