"""Sums over rows that lose no digits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.shuffle import add_rounded
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    Vector,
    bits,
    item,
    lane_numbers,
    load_wide,
    put,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint

_NO_WEIGHTS = frozen(np.empty(0))
_NO_COPIES = np.empty((0, 0, 0, 0), np.int64)
_PRIVATE_BYTES = 2**21  # Up to this size in all, each thread adds into sums of its own.


def or_empty(weights: Array | None) -> Array:
    """Return weights as kernels take them: empty if every row has weight 1."""
    return _NO_WEIGHTS if weights is None else frozen(weights)


def spread_labels(task: Callable[..., None], k: int, work: float, *args: Any) -> None:
    """Share out `k` labels. Each share looks at every row, so there is one for each worker."""
    workers = workers_for(work)
    parallel_for(task, k, work / k, *args, workers=workers, multiple=-(-k // workers))


def sums_by_label(x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
    sums, moves = np.zeros((k, fixed.limbs, x.shape[1] + 1), np.int64), np.empty((len(x), 3), np.int32)
    parallel_for(_arrivals, len(x), 30, frozen(labels), moves)
    transfer(x, weights, moves, fixed, sums)
    return sums


def transfer(x: Array, weights: Array | None, moves: Array, fixed: FixedPoint, sums: Array) -> None:
    """For each move `(row, source, target)`, take the row from one label's sums to another's. −1 is no label."""
    (k, limbs, columns), scales = sums.shape, (fixed.scale, fixed.weight_scale, 2.0**fixed.bits)
    workers = workers_for(len(moves) * (work := 150 + 20 * limbs * columns))
    # Where a vector is quicker for the last few columns, the copies leave room for it.
    padded = columns + (-columns % WIDE_LANES if x.shape[1] % WIDE_LANES > 2 else 0)
    too_large = 8 * k * limbs * padded * workers > max(_PRIVATE_BYTES, x.nbytes / 8)
    by_labels = workers == 1 or len(moves) < 2 * k * workers or too_large
    for part in blocks(len(moves), 1 + int(workers * MOST_WORK / work)):
        n, operands = part.stop - part.start, (frozen(x), or_empty(weights), *scales, moves[part], sums)
        if by_labels:
            spread_labels(_transfer, k, n * work, *operands, _NO_COPIES)
        else:
            spare = 1 + 16 // (limbs * columns)  # Labels that keep the workers' cache lines apart.
            copies = np.zeros((workers, k + spare, limbs, padded), np.int64)
            parallel_for(_transfer, n, work, *operands, copies, workers=workers)
            sums += np.add.reduce(copies[:, :k, :, :columns])


@parallel_kernel
def _arrivals(span: Range, labels: Array, moves: Array) -> None:
    for i in range(span.start, span.stop):
        put(moves, 3 * i, i)
        put(moves, 3 * i + 1, -1)
        put(moves, 3 * i + 2, item(labels, i))


@parallel_kernel
def _transfer(
    span: Range,
    x: Array,
    weights: Array,
    scale: float,
    weight_scale: float,
    base: float,
    moves: Array,
    sums: Array,
    copies: Array,
) -> None:
    """A share is of the moves if each worker has a copy of the sums, and otherwise of the labels."""
    first_label, end_label = span.start, span.stop
    if len(copies):
        moves, sums, first_label, end_label = moves[span.start : span.stop], copies[span.worker], 0, len(sums)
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
