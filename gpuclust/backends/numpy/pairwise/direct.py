"""The direct loop, which serves every metric, and the reference sum that settles every decision.

A *loop* estimates a core's sum for a tile of pairs. It has operands `x` and `y`, whose first `width` columns are
summed, and these methods:

- `term(total, a, b)` takes in one column, and `merge(total, part)` joins two runs of columns.
- `bounds(total, tile, j)` turns the total into `(low, high)`, for the rows in the tile and row `j` of `y`. The
  reference sum lies between `low * (1 - rel_error) - abs_error` and `high * (1 + rel_error) + abs_error`.
- `is_filter()` tells whether `low` and `high` can differ.
- `exact()` is the direct loop over the rows as they were given, which settles whatever is left in doubt.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.runtime.jit import by_type, compiled, inline, read_only, routine
from gpuclust.backends.numpy.simd.lowering import VectorType
from gpuclust.backends.numpy.simd.math import power
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    Vector,
    fill,
    floor,
    item,
    lanes,
    load,
    load_wide,
    rotate,
    tail_start,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import MISSING, SQEUCLIDEAN, Core, Metric

RUN_LENGTH = 256  # Columns in one running sum. Short runs keep the rounding of float32 small at any width.
ROUNDOFF = {4: 2.0**-24, 8: 2.0**-53}  # By itemsize.
UNDERFLOW = {4: 2.0**-126, 8: 2.0**-1022}
_UNION_UNIT = 2.0**-26


def raised(x: Vector, p: float) -> Vector:
    """Return x**p: by libm for a number, which the reference needs, and by series for a vector."""
    return x**p


@by_type(raised)
def _raised(x: Any, p: Any) -> Any:
    return power if isinstance(x, VectorType) else raised


class _DirectFields(NamedTuple):
    x: Array
    y: Array
    width: int
    rel_error: float
    abs_error: float
    p: float


@compiled
class Direct(_DirectFields):
    """Differences of the values as given. Subclasses supply the term, which serves vectors and the reference alike."""

    def merge(self, total: Vector, part: Vector) -> Vector:
        return total + part

    def close(self, total: Vector) -> Vector:
        """Turn the total of all the terms into the core's sum."""
        return total

    def close_pair(self, total: float, i: int, j: int) -> float:
        """Do the same for row `i` of `x` and row `j` of `y`."""
        return self.close(total)

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        total = self.close(total)
        return total, total

    def is_filter(self) -> bool:
        return False

    def exact(self) -> Direct:
        return self


@compiled
class Squared(Direct):
    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        gap = a - b
        return total + gap * gap


class Absolute(Direct):
    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + abs(a - b)


class Largest(Direct):
    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return max(total, abs(a - b))

    def merge(self, total: Vector, part: Vector) -> Vector:
        return max(total, part)


class Power(Direct):
    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + raised(abs(a - b), self.p)


class Unequal(Direct):
    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + where(a != b, 1, 0)


class Jaccard(Direct):
    """One total holds two counts: the differences in its whole part, and the union in units of `_UNION_UNIT`."""

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + (abs(a - b) + max(a, b) * _UNION_UNIT)

    def close(self, total: Vector) -> Vector:
        different = floor(total)
        union = (total - different) / _UNION_UNIT
        return different / max(union, 1.0)


class Gower(Direct):
    """The columns that both rows fill are counted in a pass of their own, since a loop carries one total."""

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + where(max(a, b) < MISSING, min(abs(a - b), 1.0), 0.0)

    def close_pair(self, total: float, i: int, j: int) -> float:
        shared = 0
        for f in range(self.width):
            shared += max(item(self.x, i * self.width + f), item(self.y, j * self.width + f)) < MISSING
        return total / shared if shared else 1.0

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        shared = fill(total, 0)
        for f in range(self.width):
            shared += where(max(load(tile, f * lanes(tile)), item(self.y, j * self.width + f)) < MISSING, 1, 0)
        mean = where(shared > 0, total / shared, 1.0)
        return mean, mean


_LOOPS: dict[Core, type[Direct]] = {
    Core.SQUARED: Squared,
    Core.ABSOLUTE: Absolute,
    Core.LARGEST: Largest,
    Core.POWER: Power,
    Core.UNEQUAL: Unequal,
    Core.JACCARD: Jaccard,
    Core.GOWER: Gower,
}
_TERM_WORK = {Power: tuning.POWER_TERM_WORK, Gower: tuning.GOWER_TERM_WORK}


def real_of(x: Array) -> np.dtype[Any]:
    """Return the dtype of a loop's arithmetic on these rows. Integers become float64 as they are loaded."""
    return x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)


def direct(x: Array, y: Array, metric: Metric = SQEUCLIDEAN) -> Direct:
    """Return the direct loop for a metric."""
    if metric.core == Core.JACCARD:
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)  # Only float64 holds both counts.
    width = x.shape[1]
    itemsize = real_of(x).itemsize
    # A power comes from a series, and multiplies its base's error by p.
    rel_error = 2e-12 + metric.p * 1e-15 if metric.core == Core.POWER else rounding_error(width, itemsize)
    abs_error = width * UNDERFLOW[itemsize]
    return _LOOPS[metric.core](read_only(x), read_only(y), width, rel_error, abs_error, float(metric.p))


def pair_work(loop: Any) -> int:
    """Return what the columns of one pair cost, in multiply-adds."""
    return loop.width * _TERM_WORK.get(type(loop), 1)


@cache
def rounding_error(width: int, itemsize: int) -> float:
    """Bound the relative error of a sum of `width` squares, taken in runs, together with that of the reference.

    A term passes through at most `RUN_LENGTH` additions in its run and one for each later run. The 16 covers the
    difference, the square, and the few operations with which a reduction applies the bound.
    """
    return (min(width, RUN_LENGTH) + width // RUN_LENGTH + 16) * ROUNDOFF[itemsize] + width * ROUNDOFF[8]


@routine
def reference_sum(loop: Any, i: int, j: int) -> float:
    """Return the reference sum for row `i` of a direct loop's `x` and row `j` of its `y`."""
    total = 0.0
    for f in range(loop.width):
        a = np.float64(item(loop.x, i * loop.width + f))
        b = np.float64(item(loop.y, j * loop.width + f))
        total = loop.term(total, a, b)
    return loop.close_pair(total, i, j)


@inline
def precise_sum(loop: Any, i: int, j: int) -> float:
    """Return the same sum several times sooner, in another order: to within `precise_error`."""
    width = loop.width
    tail = tail_start(width, WIDE_LANES)
    total = 0.0
    if tail:
        totals = fill(total, 0)
        for f in range(0, tail, WIDE_LANES):
            totals = loop.term(totals, load_wide(loop.x, i * width + f), load_wide(loop.y, j * width + f))
        if WIDE_LANES > 8:  # Merge the lanes pairwise, into the first.
            totals = loop.merge(totals, rotate(totals, 8))
        totals = loop.merge(totals, rotate(totals, 4))
        totals = loop.merge(totals, rotate(totals, 2))
        total = loop.merge(totals, rotate(totals, 1))[0]
    for f in range(tail, width):
        total = loop.term(total, np.float64(item(loop.x, i * width + f)), np.float64(item(loop.y, j * width + f)))
    return loop.close_pair(total, i, j)


@routine
def precise_error(loop: Any) -> float:
    """Bound the relative gap between `precise_sum` and the reference sum."""
    return 4e-12 + loop.width * 2.0**-51
