"""Sums over rows that lose no digits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backends.numpy import threads
from gpuclust.backends.numpy.bitwise import add_rounded
from gpuclust.backends.numpy.jit import inline, kernel
from gpuclust.backends.numpy.loops import frozen
from gpuclust.backends.numpy.simd import (
    WIDE_LANES,
    Vector,
    bits,
    fill,
    item,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_wide,
    put,
    where,
)
from gpuclust.backends.numpy.team import Share, delegated, seats_for, spread
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.sums import Extent, FixedPoint

_NO_WEIGHTS = frozen(np.empty(0))
_NO_COPIES = np.empty((0, 0, 0, 0), np.int64)
_PRIVATE_BYTES = 2**21  # Up to this size in all, each thread adds into sums of its own.


def or_empty(weights: Array | None) -> Array:
    """Return weights as kernels take them: empty if every row has weight 1."""
    return _NO_WEIGHTS if weights is None else frozen(weights)


def spread_labels(task: Callable[..., None], k: int, work: float, *args: Any) -> None:
    """Share out `k` labels. Each share looks at every row, so there is one for each seat."""
    seats = seats_for(work)
    spread(task, k, work / k, *args, seats=seats, multiple=-(-k // seats))


def extent(values: Array) -> Extent:
    if values.dtype.kind != "f":
        largest = max(float(values.max()), -float(values.min()))
        return Extent(largest, 1.0 if largest else math.inf)
    flat, work = frozen(values.reshape(-1)), 2 * values.itemsize
    found = np.zeros((seats := seats_for(len(flat) * work), 2))
    found[:, 1] = math.inf
    spread(_extent, len(flat), work, flat, found, seats=seats)
    highs, lows = found.T.tolist()
    return Extent(max(highs), min(lows))


def moments(x: Array, pivot: Array) -> tuple[Array, Array]:
    (n, d), x = x.shape, frozen(x)
    fold = max(1, 64 // d)  # Narrow rows are read several at a time, to fill the vectors.
    height = max(64, 2**16 // d, n // 256)
    totals, pivots = np.zeros((-(-n // height), 2, fold * d)), pivot[None].repeat(fold, 0).reshape(-1)
    spread(_moments, len(totals), min(n, height) * d * 10, x.reshape(-1), height * d, pivots, totals)
    first, second = totals.reshape(-1, 2, fold, d).sum((0, 2))
    return first, second


def by_label(x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
    sums, moves = np.zeros((k, fixed.limbs, x.shape[1] + 1), np.int64), np.empty((len(x), 3), np.int32)
    spread(_arrivals, len(x), 30, frozen(labels), moves)
    transfer(x, weights, moves, fixed, sums)
    return sums


def transfer(x: Array, weights: Array | None, moves: Array, fixed: FixedPoint, sums: Array) -> None:
    """For each move `(row, source, target)`, take the row from one label's sums to another's. −1 is no label."""
    (k, limbs, columns), scales = sums.shape, (fixed.scale, fixed.weight_scale, 2.0**fixed.bits)
    seats = seats_for(len(moves) * (work := 150 + 20 * limbs * columns))
    # Where a vector is quicker for the last few columns, the copies leave room for it.
    padded = columns + (-columns % WIDE_LANES if x.shape[1] % WIDE_LANES > 2 else 0)
    too_large = 8 * k * limbs * padded * seats > max(_PRIVATE_BYTES, x.nbytes / 8)
    by_labels = seats == 1 or len(moves) < 2 * k * seats or too_large
    for part in threads.blocks(len(moves), 1 + int(seats * threads.MOST_WORK / work)):
        n, operands = part.stop - part.start, (frozen(x), or_empty(weights), *scales, moves[part], sums)
        if by_labels:
            spread_labels(_transfer, k, n * work, *operands, _NO_COPIES)
        else:
            spare = 1 + 16 // (limbs * columns)  # Labels that keep the seats' cache lines apart.
            copies = np.zeros((seats, k + spare, limbs, padded), np.int64)
            spread(_transfer, n, work, *operands, copies, seats=seats)
            sums += np.add.reduce(copies[:, :k, :, :columns])


@kernel
def _extent(share: Share, everything: Array, found: Array) -> None:
    if delegated(share):
        return
    values = everything[share.first : share.end]
    whole = len(values) - len(values) % lanes(values)
    highs, lows, zeros = fill(values, 0), fill(values, math.inf), fill(values, 0)
    for start in range(0, whole, lanes(values)):
        sizes = abs(load(values, start))
        highs, lows = max(sizes, highs), min(where(sizes > 0, sizes, math.inf), lows)
        zeros += sizes * 0  # NaN from here on if a value is not finite.
    high, low, zero = np.float64(lane_max(highs)), np.float64(-lane_max(-lows)), np.float64(lane_sum(zeros))
    for start in range(whole, len(values)):
        size = np.float64(abs(values[start]))
        high, low, zero = max(high, size), min(low, where(size > 0, size, math.inf)), zero + size * 0
    put(found, 2 * share.seat, max(item(found, 2 * share.seat), where(zero == 0, high, math.inf)))
    put(found, 2 * share.seat + 1, min(item(found, 2 * share.seat + 1), low))


@kernel
def _moments(share: Share, values: Array, block_size: int, pivots: Array, totals: Array) -> None:
    if delegated(share):
        return
    for block in range(share.first, share.end):
        first, second, stop = totals[block, 0], totals[block, 1], min(len(values), (block + 1) * block_size)
        for start in range(block * block_size, stop, len(pivots)):
            for f in range(min(len(pivots), stop - start)):
                gap = item(values, start + f) - pivots[f]
                first[f] += gap
                second[f] += gap * gap


@kernel
def _arrivals(share: Share, labels: Array, moves: Array) -> None:
    if delegated(share):
        return
    for i in range(share.first, share.end):
        put(moves, 3 * i, i)
        put(moves, 3 * i + 1, -1)
        put(moves, 3 * i + 2, item(labels, i))


@kernel
def _transfer(
    share: Share,
    x: Array,
    weights: Array,
    scale: float,
    weight_scale: float,
    base: float,
    moves: Array,
    sums: Array,
    copies: Array,
) -> None:
    """A share is of the moves if each seat has a copy of the sums, and otherwise of the labels."""
    if delegated(share):
        return
    first_label, end_label = share.first, share.end
    if len(copies):
        moves, sums, first_label, end_label = moves[share.first : share.end], copies[share.seat], 0, len(sums)
    d, stride = x.shape[1], sums.shape[1] * sums.shape[2]
    whole = d - d % WIDE_LANES
    last_read = x.size - WIDE_LANES if sums.shape[2] == whole + WIDE_LANES else -1  # For the last columns' vector.
    for move in range(len(moves) if first_label < end_label else 0):
        row = item(moves, 3 * move)
        for side in range(2):
            label = item(moves, 3 * move + 1 + side)
            if first_label <= label < end_label:
                weight = (item(weights, row) if len(weights) else 1.0) * (2 * side - 1)  # Rounding is symmetric.
                start = label * stride
                for f in range(0, whole, WIDE_LANES):
                    add_digits(sums, start + f, load_wide(x, row * d + f) * weight * scale, base)
                if row * d + whole <= last_read:
                    rest = load_wide(x, row * d + whole) * weight * scale
                    rest = where(lane_numbers(rest) < d - whole, rest, weight * weight_scale)
                    add_digits(sums, start + whole, rest, base)
                    continue
                for f in range(whole, d):
                    add_digits(sums, start + f, item(x, row * d + f) * weight * scale, base)
                if len(weights):
                    add_digits(sums, start + d, weight * weight_scale, base)
                else:  # One digit holds a count.
                    add_rounded(sums, start + d, weight * weight_scale)


@inline
def add_digits(sums: Array, offset: int, value: Vector, base: float) -> None:
    """Add a scaled value, or a vector of them, to the digits from `offset` on, as `FixedPoint` lays down."""
    for limb in range(sums.shape[1]):
        value = (value - add_rounded(sums, offset + limb * sums.shape[2], value)) * base
        if not bits(value != 0):  # The last digits are there for the smallest values, which are few.
            break
