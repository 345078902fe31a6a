"""The reduction that stores every distance, as a matrix or in condensed order, and the distances of chosen pairs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import Gower, direct, frozen, pair_work, precise, raised
from gpuclust.backends.numpy.pairwise.dot_filter import Operands, Product
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panel, sweep
from gpuclust.backends.numpy.runtime.jit import as_index, compiled, inline, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    parallel_map,
    split,
)
from gpuclust.backends.numpy.simd.shuffle import row_starts, transpose
from gpuclust.backends.numpy.simd.vector import (
    REGISTER_BYTES,
    VECTOR_BYTES,
    Vector,
    asin,
    bits,
    fill,
    item,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    lowest,
    sqrt,
    store,
    where,
)
from gpuclust.backends.numpy.tuning import LEAST_WORK_PER_TASK
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import MISSING, Core, Finish, Metric

TOLERANCE = {4: 9e-5, 8: 9e-10}  # Of a sum, by the itemsize of the result.
_SPAN = 16  # Rows of the result that are written side by side.
_STRIP = 64  # Columns of the result that are taken together along the diagonal.
FULL, _UPPER, _CONDENSED = range(3)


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


@inline
def sharpened(loop: Any, low: Vector, high: Vector, tolerance: float, rows: Array, first: int, j: int) -> Vector:
    """Return a tile's sums to within a relative `tolerance`, working out again those that the loop left vaguer."""
    vague = bits(high - low > low * (2 * tolerance)) if loop.is_filter() else 0
    totals = (low + high) * 0.5 if loop.is_filter() else low
    while vague:
        lane = lowest(vague)
        vague &= vague - 1
        total = _settled(loop, rows[min(first + lane, len(rows) - 1)], j)
        totals = where(lane_numbers(totals) == lane, total, totals)
    return totals


@inline
def _settled(loop: Any, i: int, j: int) -> float:
    """Return a pair's sum from differences. Narrowed operands, which are in cache, do for all but the closest pairs.

    By the bound of `Rounded` and the test below, narrowing costs 2⁻¹⁵ + 2⁻¹⁷ of the sum, and adding up under 2⁻¹⁶.
    """
    x, y, d, n_lanes = loop.x, loop.y, loop.width, lanes(loop.x)
    if x.itemsize < loop.exact().x.itemsize and d <= 256 * n_lanes:
        a, b, whole = i * x.shape[1], j * y.shape[1], d - d % (2 * n_lanes)
        evens = odds = fill(x, 0)
        for f in range(0, whole, 2 * n_lanes):
            gaps, more = load(x, a + f) - load(y, b + f), load(x, a + f + n_lanes) - load(y, b + f + n_lanes)
            evens, odds = evens + gaps * gaps, odds + more * more
        total = np.float64(lane_sum(evens + odds))
        for f in range(whole, d):
            total += np.float64(item(x, a + f) - item(y, b + f)) ** 2
        if total > 2.0**-14 * (item(x, a + d) + item(y, b + d)) + 1e-20:
            return total
    return precise(loop.exact(), i, j)


class Rounded(Product):
    """Differences of a product's operands: float64 rows in float32, where products would cancel too often.

    Rounding a and b moves the root of a sum s by e <= 2⁻²⁴ (|a| + |b|). That moves s by at most 2 e √s + e², which is
    at most 2⁻¹⁵ s + (2¹⁵ + 1) e². `error` is that of adding up.
    """

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        gap = a - b
        return total + gap * gap

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        squares = load(tile, self.width * lanes(tile)) + item(self.y, j * self.y.shape[1] + self.width)
        margin = total * (self.error + 2.0**-15) + squares * 2.0**-31
        return total - margin, total + margin


class Filled(Gower):
    """Rows with no empty cell, whose columns need no counting."""

    def term(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + min(abs(a - b), 1.0)

    def bounds(self, total: Vector, tile: Array, j: int) -> tuple[Vector, Vector]:
        mean = total / self.width
        return mean, mean


def loop_for_values(x: Array, y: Array, metric: Metric, dtype: DTypeLike) -> Any:
    """Return the quickest loop whose sums, once `sharpened`, are right to the tolerance of `dtype`."""
    d, itemsize = x.shape[1], np.dtype(dtype).itemsize
    # Float32 may hold a root, but not the sum under it.
    narrows = x.itemsize > itemsize and metric.finish == Finish.DIVIDE
    if min(len(x), len(y)) < (32 if narrows else 128):
        return direct(x, y, metric)
    if metric.core == Core.GOWER and max(x.max(), y.max()) < MISSING:
        return Filled(*direct(x, y, metric))
    if metric.core != Core.SQUARED or d < 16:
        return direct(x, y, metric)
    operands = Operands(x[:: len(x) // 31], dtype if narrows else x.dtype)
    sums, squares = _sampled_pairs(x, y, operands.origin)

    def seldom_vague(error: float) -> bool:
        vague = np.count_nonzero(sums * TOLERANCE[itemsize] < error * squares)
        return vague < (0.06 if narrows else 0.03) * sums.size and sums.max() > 1e-20

    if seldom_vague(operands.error(d)):
        return operands.between(x, y)
    if narrows and seldom_vague(2.0**-29):
        loop = operands.between(x, y)
        return Rounded(*loop) if isinstance(loop, Product) else loop
    return direct(x, y)


def _sampled_pairs(x: Array, y: Array, origin: Array) -> tuple[Array, Array]:
    """Return |a − b|² and |a|² + |b|² about `origin`, for some pairs and some of their features."""
    some = slice(None, None, -(-len(origin) // 256))
    a, b = (rows[start :: len(rows) // 24 | 1, some] - origin[some] for start, rows in ((0, x), (1, y)))
    squares = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    sums = squares - 2 * np.einsum("ik,jk->ij", a, b)  # BLAS would leave its threads spinning.
    return sums, squares


def matrix(x: Array, y: Array | None, metric: Metric, dtype: DTypeLike) -> Array:
    if y is not None and x.dtype.kind != "f":
        return _matrix_of_integers(x, y, metric, dtype)
    if y is not None and 1 in (len(x), len(y)):  # Transposing rows into tiles would not pay for a single meeting.
        many, one = (y, x) if len(x) == 1 else (x, y)
        distances = paired(many, one, np.zeros(len(many), np.int32), metric)
        return distances.astype(dtype, copy=False).reshape(len(x), len(y))
    out = np.empty((len(x), len(x if y is None else y)), dtype)
    # A cheap distance is quicker to work out again than to fetch.
    mirrored = y is None and (x.shape[1] >= 48 or metric.core == Core.POWER or metric.finish == Finish.ARC)
    _fill(loop_for_values(x if y is None else y, x, metric, dtype), metric, _UPPER if mirrored else FULL, out)
    if mirrored:
        rows, n = indices(slice(0, len(x))), len(x)
        parts = split(n, 20 * n, most=256, multiple=VECTOR_BYTES)[::-1]
        parallel_map(lambda part: _mirror(out, rows, part.start, part.stop), parts)
    return out


def _matrix_of_integers(x: Array, y: Array, metric: Metric, dtype: DTypeLike) -> Array:
    out = np.empty((len(x), len(y)), dtype)

    def task(part: slice) -> None:
        out[part] = matrix(x[part].astype(np.float64), y, metric, dtype)

    parallel_map(task, blocks(len(x), max(128, 2**18 // max(x.shape[1], len(y)))))
    return out


def condensed(x: Array, metric: Metric, dtype: DTypeLike) -> Array:
    out = np.empty(len(x) * (len(x) - 1) // 2, dtype)
    _fill(loop_for_values(x, x, metric, dtype), metric, _CONDENSED, out)
    return out


def paired(x: Array, y: Array, index: Array, metric: Metric) -> Array:
    out, loop = np.empty(len(x)), direct(x, y, metric)
    parallel_for(_paired, len(x), 60 + 8 * pair_work(loop), loop, finisher(metric), frozen(index), out)
    return out


@parallel_kernel
def _paired(span: Range, loop: Any, finish: Any, index: Array, out: Array) -> None:
    for i in range(span.start, span.stop):
        out[i] = finish.apply(precise(loop, i, as_index(index[i])))


def _fill(loop: Any, metric: Metric, layout: int, out: Array) -> None:
    """Lanes run along the rows of the result, so `loop.y` gives its rows and `loop.x` its columns."""
    n, m, work = len(loop.y), len(loop.x), pair_work(loop) + 20
    reduction = Store(out.reshape(-1), layout, finisher(metric), TOLERANCE[out.itemsize])
    if n < 256 and layout == FULL:
        row_blocks = [(slice(0, n), piece) for piece in split(m, (n + 16) * work, multiple=VECTOR_BYTES)]
    elif layout == FULL:
        row_blocks = [(band, slice(0, m)) for band in split(n, (m + 16) * work, multiple=_SPAN)]
    else:  # Bands shorten down the triangle, so threads need several each to finish together.
        most = max(64, n // 16) if n * m * work > 4 * LEAST_WORK_PER_TASK else n
        row_blocks = [(band, slice(band.start, m)) for band in split(n, m * work / 2, most, _SPAN)]

    def task(block: tuple[slice, slice]) -> None:
        store_block(loop, reduction, indices(block[0]), indices(block[1]), new_panel(loop, many=True))

    parallel_map(task, row_blocks)


@kernel
def store_block(loop: Any, reduction: Store, rows: Array, columns: Array, panel: Array) -> None:
    """Where these rows cross the diagonal of a triangle, a strip of columns takes only those down to its own end."""
    first = 0
    while first < len(columns):
        crosses = reduction.layout != FULL and columns[first] < rows[-1]
        strip = columns[first : first + _STRIP if crosses else len(columns)]
        sweep(loop, reduction, strip, rows[: strip[-1] + 1 - rows[0] if crosses else len(rows)], panel, _SPAN)
        first += len(strip)


@compiled
class Store(NamedTuple):
    out: Array
    layout: int
    finisher: Any
    tolerance: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        return rows, first, np.int64(rows[first]), min(lanes(loop.x), len(rows) - first)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, first, column, end = state
        distances = self.finisher.apply(sharpened(loop, low, high, self.tolerance, rows, first, j))
        start, at = 0, j * len(loop.x) + column
        if self.layout == _CONDENSED:
            start, at = max(0, j + 1 - column), at - (j + 1) * (j + 2) // 2
        if end - start == lanes(low):
            store(self.out, at, distances)
        else:
            for lane in range(start, end):
                self.out[np.uint64(at + lane)] = distances[lane]
        return state

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        pass


@kernel
def _mirror(out: Array, rows: Array, start: int, stop: int) -> None:
    """Fill these rows below the diagonal from the columns above it."""
    n, side, count = len(out), 16 * lanes(out) // VECTOR_BYTES, REGISTER_BYTES * lanes(out) // VECTOR_BYTES
    whole = stop - (stop - start) % side
    for column in range(0, start, count):
        starts = row_starts(out, rows, column)
        for row in range(start, whole, side):
            transpose(out, starts, row, out, row * n + column, n)
    for row in range(start, stop):
        for column in range(start if row < whole else 0, row):
            out[row, column] = out[column, row]
