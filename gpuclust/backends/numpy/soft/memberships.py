"""Fuzzy memberships of rows in given centres.

For squared distances d², a centre's *ratio* is min d² / d², and its *affinity* is ratio^(1 / (m − 1)). Memberships
are the affinities over their sum. Ratios lie in [0, 1], so no power of them overflows, however close m is to 1.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.pairwise.direct import RUN_LENGTH, direct
from gpuclust.backends.numpy.pairwise.tiles import pack, reduce_tile
from gpuclust.backends.numpy.runtime.jit import compiled, inline, routine
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel, workers_for
from gpuclust.backends.numpy.simd.math import exp2, log2
from gpuclust.backends.numpy.simd.shuffle import row_starts, transpose
from gpuclust.backends.numpy.simd.vector import (
    REGISTER_BYTES,
    VECTOR_BYTES,
    Vector,
    aligned,
    fill,
    item,
    lanes,
    load,
    put,
    store,
    where,
)
from gpuclust.backends.protocol import Array

# The usual values of m (2, 1.5, 1.25, 1.2, 1.1) give integer exponents, which need no logarithm.
_LARGEST_INTEGER_EXPONENT = 100
_LOG2_OF_ZERO = -2000  # Low enough that `exp2` gives 0.


def memberships(x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
    n, d = x.shape
    k = len(centers)
    n_lanes = VECTOR_BYTES // centers.itemsize
    work_each = k * (d + tuning.MEMBERSHIP_WORK_PER_PAIR)
    workers = workers_for(n * work_each)
    scratch = aligned(workers * (d + 2 * k + 1), centers.dtype).reshape(workers, -1, n_lanes)
    indices = np.arange(max(k, 2 * n_lanes), dtype=np.int32)
    out = np.empty((n, k), dtype)
    arguments = direct(x, centers), 1 / (m - 1), indices, scratch, out
    parallel_for(_memberships, n, work_each, *arguments, workers=workers, multiple=n_lanes)
    return out


@parallel_kernel
def _memberships(part: Range, loop: Any, exponent: float, indices: Array, scratch: Array, out: Array) -> None:
    d = loop.x.shape[1]
    k = len(loop.y)
    own = scratch[part.worker]
    tile = own[:d]
    affinities = own[d : d + k]
    spare = own[d + k :]
    n_lanes = lanes(tile)
    centers = indices[:k]
    for first in range(part.start, part.stop, n_lanes):
        n_left = part.stop - first
        pack(loop.x[first:], indices[: min(n_left, 2 * n_lanes)], 0, tile)  # It prefetches the second tile.
        _, total = find_affinities(loop, tile, centers, exponent, spare, affinities)
        inverse_total = 1 / total
        for j in range(k):
            store(affinities, j * n_lanes, load(affinities, j * n_lanes) * inverse_total)
        unpack(affinities, centers, spare, out, first, min(n_lanes, n_left))


@compiled
class StoreSquares(NamedTuple):
    """A reduction that stores a tile's squared distances. Its state is the least so far."""

    squares: Array

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        store(self.squares, position * lanes(low), low)
        return min(low, state)


@routine
def find_affinities(
    loop: Any, tile: Array, centers: Array, exponent: float, ratios: Array, affinities: Array
) -> tuple[Vector, Vector]:
    """Write a vector for each of `loop.y[centers]` to `ratios`, and then to `affinities`, which may be the same array.

    Return the least squared distance, and the sum of the affinities.
    """
    k = len(centers)
    n_lanes = lanes(tile)
    nearest = reduce_tile(loop, StoreSquares(ratios), fill(tile, math.inf), tile, centers)

    rounded = int(exponent + 0.5)
    is_integer = rounded <= _LARGEST_INTEGER_EXPONENT and abs(exponent - rounded) < 1e-14 * exponent
    for j in range(k):
        square = load(ratios, j * n_lanes)
        ratio = where(square > nearest, nearest / square, 1)
        store(ratios, j * n_lanes, ratio)
        store(affinities, j * n_lanes, _integer_power(ratio, rounded) if is_integer else ratio)
    if not is_integer:  # The steps of `power`, in two loops. In one, the chain of operations is too long to overlap.
        for j in range(k):
            ratio = load(affinities, j * n_lanes)
            store(affinities, j * n_lanes, where(ratio > 0, log2(ratio) * exponent, _LOG2_OF_ZERO))
        for j in range(k):
            store(affinities, j * n_lanes, exp2(load(affinities, j * n_lanes)))

    total = fill(tile, 0)
    for start in range(0, k, RUN_LENGTH):  # Short runs keep the rounding small.
        subtotal = fill(tile, 0)
        for j in range(start, min(start + RUN_LENGTH, k)):
            subtotal += load(affinities, j * n_lanes)
        total += subtotal
    return nearest, total


@inline
def _integer_power(base: Vector, exponent: int) -> Vector:
    """Exponentiation by squaring, for an exponent of 1 or more."""
    result = base
    remaining = exponent - 1
    while remaining:
        if remaining & 1:
            result = result * base
        base = base * base
        remaining >>= 1
    return result


@routine
def unpack(tile: Array, columns: Array, spare: Array, out: Array, first: int, count: int) -> None:
    """Undo `pack`: write the first `count` lanes of `tile[columns]` as rows of `out`, from `first` on.

    `spare` is of the tile's dtype, and has a vector for each column and one more.
    """
    k = len(columns)
    n_lanes = lanes(tile)
    columns_at_once = REGISTER_BYTES * n_lanes // VECTOR_BYTES
    lanes_at_once = 16 * n_lanes // VECTOR_BYTES
    for done in range(0, k, columns_at_once):
        # The last step overlaps the one before. A short row spills on to the next, which is written after it.
        j = max(0, min(done, k - columns_at_once))
        starts = row_starts(tile, columns, j)
        for lane in range(0, n_lanes, lanes_at_once):
            transpose(tile, starts, lane, spare, lane * k + j, k)
    for at in range(count * k):
        put(out, first * k + at, item(spare, at))
