"""Fuzzy memberships: a tile's squared distances to all the centres, turned into shares that add up to 1."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.numpy.pairwise.direct import RUN, direct
from gpuclust.backends.numpy.pairwise.tiles import indices, meet, new_panel, pack
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    parallel_map,
    split,
)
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

_MOST_WHOLE = 100  # The usual values of m (2, 1.5, 1.25, 1.2, 1.1) give whole exponents, which need no logarithm.


def memberships(x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
    loop, k = direct(x, centers), len(centers)
    out, everyone = np.empty((len(x), k), dtype), indices(slice(0, k))

    def task(part: slice) -> None:
        spare = aligned(2 * k + 1, centers.dtype)
        _memberships(loop, indices(part), everyone, 1 / (m - 1), new_panel(loop)[0], spare, out)

    parallel_map(task, split(len(x), k * (loop.width + 40), most=2**16))
    return out


@compiled
class Keep(NamedTuple):
    """Stores a tile's sums, and finds the least."""

    sums: Array

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        store(self.sums, position * lanes(low), low)
        return min(low, state)


@routine
def soften(
    loop: Any, tile: Array, centers: Array, exponent: float, ratios: Array, shares: Array
) -> tuple[Vector, Vector]:
    """Write a vector for each centre: the ratio of the least squared distance to its own, and that to the `exponent`.

    Return the least squared distance and the sum of the shares. Ratios lie in [0, 1], so no power of them overflows,
    however close m is to 1.
    """
    k, n_lanes, whole = len(centers), lanes(tile), int(exponent + 0.5)
    nearest = meet(loop, Keep(ratios), fill(tile, math.inf), tile, centers)
    multiplies = whole <= _MOST_WHOLE and abs(exponent - whole) < 1e-14 * exponent
    for j in range(k):
        squares = load(ratios, j * n_lanes)
        ratio = where(squares > nearest, nearest / squares, 1)
        store(ratios, j * n_lanes, ratio)
        store(shares, j * n_lanes, _whole_power(ratio, whole) if multiplies else ratio)
    if not multiplies:  # The steps of `power`, in two loops. In one, the chain of operations is too long to overlap.
        for j in range(k):
            ratio = load(shares, j * n_lanes)
            store(shares, j * n_lanes, where(ratio > 0, log2(ratio) * exponent, -2000))
        for j in range(k):
            store(shares, j * n_lanes, exp2(load(shares, j * n_lanes)))
    total = fill(tile, 0)
    for start in range(0, k, RUN):
        part = fill(tile, 0)
        for j in range(start, min(start + RUN, k)):
            part += load(shares, j * n_lanes)
        total += part
    return nearest, total


@inline
def _whole_power(x: Vector, n: int) -> Vector:
    result, n = x, n - 1
    while n:
        if n & 1:
            result = result * x
        x, n = x * x, n >> 1
    return result


@kernel
def _memberships(
    loop: Any, rows: Array, centers: Array, exponent: float, tile: Array, scratch: Array, out: Array
) -> None:
    n_lanes, shares, spare = lanes(tile), scratch[: len(centers)], scratch[len(centers) :]
    for first in range(0, len(rows), n_lanes):
        pack(loop.x, rows, first, tile)
        scale = 1 / soften(loop, tile, centers, exponent, spare, shares)[1]
        for j in range(len(centers)):
            store(shares, j * n_lanes, load(shares, j * n_lanes) * scale)
        unpack(shares, centers, spare, out, rows[first], min(n_lanes, len(rows) - first))


@routine
def unpack(tile: Array, columns: Array, spare: Array, out: Array, first: int, count: int) -> None:
    """Undo `pack`: write the first `count` lanes of `tile[columns]` as rows of `out`, from `first` on.

    `spare` is of the tile's dtype, and has a vector for each column and one more.
    """
    k, n_lanes = len(columns), lanes(tile)
    at_once, side = REGISTER_BYTES * n_lanes // VECTOR_BYTES, 16 * n_lanes // VECTOR_BYTES
    for step in range(0, k, at_once):
        j = max(0, min(step, k - at_once))  # The last overlaps the one before. A short row spills on to the next.
        starts = row_starts(tile, columns, j)
        for lane in range(0, n_lanes, side):
            transpose(tile, starts, lane, spare, lane * k + j, k)
    for at in range(count * k):
        put(out, first * k + at, item(spare, at))
