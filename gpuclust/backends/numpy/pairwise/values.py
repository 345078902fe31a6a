"""Distances that are used as values: the quickest loop that is accurate enough, and the step from sum to distance."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.pairwise.direct import Gower, direct, precise_sum, raised
from gpuclust.backends.numpy.pairwise.dot_filter import DotFilter, FilterOperands
from gpuclust.backends.numpy.runtime.jit import compiled, inline
from gpuclust.backends.numpy.simd.vector import (
    Vector,
    asin,
    fill,
    item,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    lowest_bit,
    mask_bits,
    sqrt,
    tail_start,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import MISSING, Core, Finish, Metric

TOLERANCE = {4: 9e-5, 8: 9e-10}  # Of a sum, by the itemsize of the result.

# The sizes of the samples that set the origin, and that test a loop.
_ORIGIN_ROWS = 31
_SAMPLE_ROWS = 24
_SAMPLE_FEATURES = 256


class _Parameter(NamedTuple):
    p: float


@compiled
class Divide(_Parameter):
    def apply(self, total: Vector) -> Vector:
        return total if self.p == 1 else total / self.p


class Sqrt(_Parameter):
    def apply(self, total: Vector) -> Vector:
        return sqrt(total)


class Root(_Parameter):
    def apply(self, total: Vector) -> Vector:
        return raised(total, 1 / self.p)


class Arc(_Parameter):
    def apply(self, total: Vector) -> Vector:
        return 2 * asin(min(sqrt(total) * 0.5, 1.0))


_FINISHERS = {Finish.DIVIDE: Divide, Finish.SQRT: Sqrt, Finish.ROOT: Root, Finish.ARC: Arc}


def finisher(metric: Metric) -> Any:
    """Return the compiled form of a metric's `Finish`."""
    return _FINISHERS[metric.finish](float(metric.p))


class Narrowed(DotFilter):
    """Differences of a dot-product loop's operands: float64 rows in float32, where products would cancel too often.

    Rounding a and b moves the root of a sum s by e <= 2⁻²⁴ (|a| + |b|). That moves s by at most 2 e √s + e², which is
    at most 2⁻¹⁵ s + (2¹⁵ + 1) e². `product_error` is that of adding up.
    """

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        gap = a - b
        return total + gap * gap

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        squares = load(tile, self.width * lanes(tile)) + item(self.y, j * self.y.shape[1] + self.width)
        margin = total * (self.product_error + 2.0**-15) + squares * 2.0**-31
        return total - margin, total + margin


class CompleteGower(Gower):
    """Rows with no empty cell, whose columns need no counting."""

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + min(abs(a - b), 1.0)

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        mean = total / self.width
        return mean, mean


def loop_for_values(x: Array, y: Array, metric: Metric, dtype: DTypeLike) -> Any:
    """Return the quickest loop whose sums, through `refined_sums`, are right to the tolerance of `dtype`."""
    d = x.shape[1]
    itemsize = np.dtype(dtype).itemsize
    narrows = x.itemsize > itemsize and metric.finish == Finish.DIVIDE  # Float32 may hold a root, but not its square.
    if min(len(x), len(y)) < (tuning.VALUES_LEAST_ROWS_TO_NARROW if narrows else tuning.VALUES_LEAST_ROWS):
        return direct(x, y, metric)
    if metric.core == Core.GOWER and max(x.max(), y.max()) < MISSING:
        return CompleteGower(*direct(x, y, metric))
    if metric.core != Core.SQUARED or d < tuning.VALUES_LEAST_FEATURES:
        return direct(x, y, metric)

    operands = FilterOperands(x[:: max(1, len(x) // _ORIGIN_ROWS)], dtype if narrows else x.dtype)
    sums, squares = _sampled_pairs(x, y, operands.origin)
    most_refined = tuning.VALUES_MOST_REFINED_IF_NARROWED if narrows else tuning.VALUES_MOST_REFINED

    def mostly_suffices(error: float) -> bool:
        """Judge a loop whose error is this share of |a|² + |b|²."""
        n_refined = np.count_nonzero(sums * TOLERANCE[itemsize] < error * squares)
        return n_refined < most_refined * sums.size and sums.max() > 1e-20

    if mostly_suffices(operands.error(d)):
        return operands.between(x, y)
    if narrows and mostly_suffices(2.0**-29):
        loop = operands.between(x, y)
        return Narrowed(*loop) if isinstance(loop, DotFilter) else loop
    return direct(x, y)


def _sampled_pairs(x: Array, y: Array, origin: Array) -> tuple[Array, Array]:
    """Return |a − b|² and |a|² + |b|² about `origin`, for some pairs and some of their features."""
    features = slice(None, None, math.ceil(len(origin) / _SAMPLE_FEATURES))

    def sample(rows: Array, start: int) -> Array:
        odd_step = (len(rows) // _SAMPLE_ROWS) | 1
        return rows[start::odd_step, features] - origin[features]

    a = sample(x, 0)
    b = sample(y, 1)  # Other rows, if `y` is `x`.
    squares = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    sums = squares - 2 * np.einsum("ik,jk->ij", a, b)  # BLAS would leave its threads spinning.
    return sums, squares


@inline
def refined_sums(loop: Any, low: Vector, high: Vector, tolerance: float, rows: Array, first: int, j: int) -> Vector:
    """Return a tile's sums to within a relative `tolerance`. Pairs whose bounds are too wide are summed again."""
    too_wide = mask_bits(high - low > low * (2 * tolerance)) if loop.is_filter() else 0
    totals = (low + high) * 0.5 if loop.is_filter() else low
    while too_wide:
        lane = lowest_bit(too_wide)
        too_wide &= too_wide - 1
        total = _sum_of_differences(loop, rows[min(first + lane, len(rows) - 1)], j)
        totals = where(lane_numbers(totals) == lane, total, totals)
    return totals


@inline
def _sum_of_differences(loop: Any, i: int, j: int) -> float:
    """Return a pair's sum. Narrowed operands, which are in cache, do for all but the closest pairs.

    By the bound of `Narrowed` and the test below, narrowing costs 2⁻¹⁵ + 2⁻¹⁷ of the sum, and adding up under 2⁻¹⁶.
    """
    x, y = loop.x, loop.y
    d = loop.width
    n_lanes = lanes(x)
    if x.itemsize < loop.exact().x.itemsize and d <= 256 * n_lanes:
        a = i * x.shape[1]
        b = j * y.shape[1]
        tail = tail_start(d, 2 * n_lanes)
        evens = odds = fill(x, 0)
        for f in range(0, tail, 2 * n_lanes):
            even_gaps = load(x, a + f) - load(y, b + f)
            odd_gaps = load(x, a + f + n_lanes) - load(y, b + f + n_lanes)
            evens += even_gaps * even_gaps
            odds += odd_gaps * odd_gaps
        total = np.float64(lane_sum(evens + odds))
        for f in range(tail, d):
            total += np.float64(item(x, a + f) - item(y, b + f)) ** 2
        if total > 2.0**-14 * (item(x, a + d) + item(y, b + d)) + 1e-20:
            return total
    return precise_sum(loop.exact(), i, j)
