"""Sparse rows against dense centres, which are transposed so that each stored value meets a vector of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.integers import count_bits
from gpuclust.backends.numpy.jit import compiled, inline, kernel
from gpuclust.backends.numpy.loops import direct, frozen
from gpuclust.backends.numpy.simd import (
    VECTOR_BYTES,
    WIDE_LANES,
    aligned,
    bits,
    fill,
    item,
    lane_max,
    lane_sum,
    lanes,
    load,
    load_wide,
    lowest,
    put,
    store,
    where,
)
from gpuclust.backends.numpy.sums import add_digits, or_empty, spread_labels
from gpuclust.backends.numpy.team import Share, delegated, seats_for, spread
from gpuclust.backends.numpy.tiles import indices, pack
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.sparse import UNSURE, SparseRows, sparse_slack
from gpuclust.backends.protocol.sums import FixedPoint

_slack = inline(sparse_slack)
_RUN = 512


@compiled
class Stored(NamedTuple):
    """`SparseRows` for compiled code."""

    starts: Array
    ends: Array
    columns: Array
    values: Array

    def entries(self, i: int) -> range:
        return range(item(self.starts, i), item(self.ends, i))


def nearest(x: SparseRows, centers: Array) -> Array:
    return _against_all(_nearest, x, centers, np.empty(len(x), np.int32))


def matrix(x: SparseRows, centers: Array) -> Array:
    return _against_all(_matrix, x, centers, np.empty((len(x), len(centers))))


def paired(x: SparseRows, centers: Array, index: Array) -> Array:
    out = np.empty(len(x))
    spread(_paired, len(x), 80 * _length(x), _stored(x), frozen(centers), _squared_norms(centers), frozen(index), out)
    return out


def reference(x: SparseRows, y: SparseRows) -> Array:
    out, loop = np.empty(len(x)), direct(np.empty((0, 0)), np.empty((0, 0)))  # Only its term is used.
    spread(_reference, len(x), 100 * (_length(x) + _length(y)), loop, _stored(x), _stored(y), out)
    return out


def transfer(
    x: SparseRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
) -> None:
    operands = _stored(x), or_empty(weights), frozen(sources), frozen(targets), *fixed[:2], 2.0**fixed.bits, sums
    spread_labels(_transfer, len(sums), 100 * len(x) * _length(x), *operands)


def nudge(x: SparseRows, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
    operands = _stored(x), or_empty(weights), frozen(labels), centers, counts, counts.copy()
    spread_labels(_nudge, len(centers), 8 * centers.size + 50 * len(x) * _length(x), *operands)


def _stored(x: SparseRows) -> Stored:
    return Stored(*map(frozen, (x.starts, x.ends, x.columns, x.values)))


def _length(x: SparseRows) -> float:
    """Return about how many steps a row takes."""
    some = slice(None, None, 1 + len(x) // 256)
    return 4 + float((x.ends[some] - x.starts[some]).sum()) / max(1, len(x.ends[some]))


def _against_all(task: Callable[..., None], x: SparseRows, centers: Array, out: Array) -> Array:
    """The task is given the centres as tiles, and their squared norms, with infinity for the spare lanes."""
    (k, width), n_lanes, centers = centers.shape, VECTOR_BYTES // centers.itemsize, frozen(centers)
    n_tiles, norms = -(-k // n_lanes), _squared_norms(centers, -(-k // WIDE_LANES) * WIDE_LANES)
    tiles = aligned(n_tiles * width, centers.dtype).reshape(n_tiles, width, n_lanes)
    spread(_transpose, n_tiles, 300 * width, centers, indices(slice(0, k)), tiles)
    seats = seats_for(len(x) * (work := 8 * len(norms) * _length(x)))
    spread(task, len(x), work, _stored(x), tiles, norms, np.empty((seats, len(norms) + 16)), out, seats=seats)
    return out


def _squared_norms(centers: Array, size: int = 0) -> Array:
    norms = np.full(max(size, len(centers)), math.inf)
    spread(_norms, len(centers), 8 * centers.shape[1], frozen(centers), norms)
    return norms


@kernel
def _transpose(share: Share, centers: Array, rows: Array, tiles: Array) -> None:
    if delegated(share):
        return
    for t in range(share.first, share.end):
        pack(centers, rows, t * lanes(tiles), tiles[t])


@kernel
def _norms(share: Share, centers: Array, norms: Array) -> None:
    if delegated(share):
        return
    width = centers.shape[1]
    whole = width - width % WIDE_LANES
    for j in range(share.first, share.end):
        total = 0.0
        for start in range(0, whole, _RUN):
            run = fill(total, 0)
            for f in range(start, min(start + _RUN, whole), WIDE_LANES):
                run += load_wide(centers, j * width + f) * load_wide(centers, j * width + f)
            total += lane_sum(run)
        for f in range(whole, width):
            total += np.float64(centers[j, f]) * centers[j, f]
        norms[j] = total


@inline
def _estimate(x: Stored, i: int, tiles: Array, norms: Array, estimates: Array) -> float:
    """Write row i's squared distances to the centres, and return its own squared norm."""
    n_lanes, square = lanes(tiles), 0.0
    for first in range(0, len(norms), 2 * WIDE_LANES):  # Two vectors a pass hide each other's latency.
        second = min(first + WIDE_LANES, len(norms) - WIDE_LANES)
        a = first // n_lanes * tiles.shape[1] * n_lanes + first % n_lanes
        b = second // n_lanes * tiles.shape[1] * n_lanes + second % n_lanes
        square, first_dots, second_dots = 0.0, fill(square, 0), fill(square, 0)
        for at in x.entries(i):
            value, line = np.float64(item(x.values, at)), item(x.columns, at) * n_lanes
            square, first_dots = square + value * value, first_dots + load_wide(tiles, a + line) * value
            if second > first:
                second_dots += load_wide(tiles, b + line) * value
        store(estimates, second, load(norms, second) + square - 2 * second_dots)
        store(estimates, first, load(norms, first) + square - 2 * first_dots)
    return square


@inline
def _error(x: Stored, i: int, width: int, squares: float) -> float:
    return _slack(item(x.ends, i) - item(x.starts, i) + _RUN + width // _RUN) * squares + 1e-300


@inline
def _if_sure(estimate: float, error: float) -> float:
    return where(error < 1e-9 * estimate, estimate, UNSURE)


@kernel
def _nearest(share: Share, x: Stored, tiles: Array, norms: Array, scratch: Array, labels: Array) -> None:
    if delegated(share):
        return
    width, estimates = tiles.shape[1], scratch[share.seat]
    for i in range(share.first, share.end):
        square, least = _estimate(x, i, tiles, norms, estimates), fill(norms, math.inf)
        for first in range(0, len(norms), WIDE_LANES):
            least = min(least, load(estimates, first) + _error(x, i, width, square + load(norms, first)))
        ceiling, n_close, best = -lane_max(-least) * (1 + _slack(width)), 0, 0
        for first in range(0, len(norms), WIDE_LANES):  # The spare lanes are NaN here, and so never close.
            close = bits(load(estimates, first) - _error(x, i, width, square + load(norms, first)) <= ceiling)
            n_close, best = n_close + count_bits(close), first + lowest(close) if close else best
        labels[i] = best if n_close == 1 else UNSURE


@kernel
def _matrix(share: Share, x: Stored, tiles: Array, norms: Array, scratch: Array, out: Array) -> None:
    if delegated(share):
        return
    estimates = scratch[share.seat]
    for i in range(share.first, share.end):
        square = _estimate(x, i, tiles, norms, estimates)
        for j in range(out.shape[1]):
            out[i, j] = _if_sure(estimates[j], _error(x, i, tiles.shape[1], square + norms[j]))


@kernel
def _paired(share: Share, x: Stored, centers: Array, norms: Array, index: Array, out: Array) -> None:
    if delegated(share):
        return
    width = centers.shape[1]
    for i in range(share.first, share.end):
        squares, dot = item(norms, index[i]), 0.0
        for at in x.entries(i):
            value = np.float64(item(x.values, at))
            squares, dot = squares + value * value, dot + value * item(centers, index[i] * width + item(x.columns, at))
        out[i] = _if_sure(squares - 2 * dot, _error(x, i, width, squares))


@kernel
def _reference(share: Share, loop: Any, x: Stored, y: Stored, out: Array) -> None:
    if delegated(share):
        return
    for i in range(share.first, share.end):
        out[i] = merged_sum(loop, x, x.starts[i], x.ends[i], y, y.starts[i], y.ends[i])


@inline
def merged_sum(loop: Any, x: Any, a: int, a_end: int, y: Any, b: int, b_end: int) -> float:
    """Return the reference sum between two runs of sorted entries. Columns that neither fills would add nothing."""
    total = 0.0
    while a < a_end or b < b_end:
        f, g = item(x.columns, a) if a < a_end else 2**31, item(y.columns, b) if b < b_end else 2**31
        total = loop.term(total, item(x.values, a) if f <= g else 0.0, item(y.values, b) if g <= f else 0.0)
        a, b = a + (f <= g), b + (g <= f)
    return total


@kernel
def _transfer(
    share: Share,
    x: Stored,
    weights: Array,
    sources: Array,
    targets: Array,
    scale: float,
    weight_scale: float,
    base: float,
    sums: Array,
) -> None:
    if delegated(share):
        return
    for i in range(len(sources)):
        for label, sign in ((sources[i], -1.0), (targets[i], 1.0)):
            if sources[i] != targets[i] and share.first <= label < share.end:
                start, weight = label * sums.shape[1] * sums.shape[2], sign * (weights[i] if len(weights) else 1.0)
                for at in x.entries(i):
                    add_digits(sums, start + item(x.columns, at), item(x.values, at) * weight * scale, base)
                add_digits(sums, start + sums.shape[2] - 1, weight * weight_scale, base)


@kernel
def _nudge(
    share: Share, x: Stored, weights: Array, labels: Array, centers: Array, counts: Array, before: Array
) -> None:
    if delegated(share):
        return
    first, end = share.first, share.end
    for i in range(len(labels)):
        if first <= labels[i] < end:
            counts[labels[i]] += weights[i] if len(weights) else 1.0
    for j in range(first, end):
        if counts[j] > before[j]:
            kept = centers.dtype.type(before[j] / counts[j])
            for f in range(centers.shape[1]):
                centers[j, f] *= kept
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        if first <= labels[i] < end and weight > 0:
            start, step = labels[i] * centers.shape[1], weight / counts[labels[i]]
            for at in x.entries(i):
                place = start + item(x.columns, at)
                put(centers, place, item(centers, place) + step * item(x.values, at))
