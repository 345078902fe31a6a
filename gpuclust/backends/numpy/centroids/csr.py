"""Sparse rows against dense centres, which are transposed so that each stored value meets a vector of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.centroids.fixed_sums import add_digits, or_empty, spread_labels
from gpuclust.backends.numpy.pairwise.direct import direct, frozen
from gpuclust.backends.numpy.pairwise.tiles import indices, pack
from gpuclust.backends.numpy.runtime.jit import compiled, inline
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.atomics import count_bits
from gpuclust.backends.numpy.simd.vector import (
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
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.csr import UNSURE, CsrRows, sparse_slack
from gpuclust.backends.protocol.fixed_point import FixedPoint

_slack = inline(sparse_slack)
_RUN = 512


@compiled
class Stored(NamedTuple):
    """`CsrRows` for compiled code."""

    starts: Array
    ends: Array
    columns: Array
    values: Array

    def entries(self, i: int) -> range:
        return range(item(self.starts, i), item(self.ends, i))


def csr_argmin(x: CsrRows, centers: Array) -> Array:
    return _against_all(_nearest, x, centers, np.empty(len(x), np.int32))


def csr_distances(x: CsrRows, centers: Array) -> Array:
    return _against_all(_matrix, x, centers, np.empty((len(x), len(centers))))


def csr_paired(x: CsrRows, centers: Array, index: Array) -> Array:
    out = np.empty(len(x))
    parallel_for(
        _paired, len(x), 80 * _length(x), _stored(x), frozen(centers), _squared_norms(centers), frozen(index), out
    )
    return out


def csr_reference(x: CsrRows, y: CsrRows) -> Array:
    out, loop = np.empty(len(x)), direct(np.empty((0, 0)), np.empty((0, 0)))  # Only its term is used.
    parallel_for(_reference, len(x), 100 * (_length(x) + _length(y)), loop, _stored(x), _stored(y), out)
    return out


def csr_transfer(
    x: CsrRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
) -> None:
    operands = _stored(x), or_empty(weights), frozen(sources), frozen(targets), *fixed[:2], 2.0**fixed.bits, sums
    spread_labels(_transfer, len(sums), 100 * len(x) * _length(x), *operands)


def csr_minibatch_update(x: CsrRows, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
    operands = _stored(x), or_empty(weights), frozen(labels), centers, counts, counts.copy()
    spread_labels(_nudge, len(centers), 8 * centers.size + 50 * len(x) * _length(x), *operands)


def _stored(x: CsrRows) -> Stored:
    return Stored(*map(frozen, (x.starts, x.ends, x.columns, x.values)))


def _length(x: CsrRows) -> float:
    """Return about how many steps a row takes."""
    some = slice(None, None, 1 + len(x) // 256)
    return 4 + float((x.ends[some] - x.starts[some]).sum()) / max(1, len(x.ends[some]))


def _against_all(task: Callable[..., None], x: CsrRows, centers: Array, out: Array) -> Array:
    """The task is given the centres as tiles, and their squared norms, with infinity for the spare lanes."""
    (k, width), n_lanes, centers = centers.shape, VECTOR_BYTES // centers.itemsize, frozen(centers)
    n_tiles, norms = -(-k // n_lanes), _squared_norms(centers, -(-k // WIDE_LANES) * WIDE_LANES)
    tiles = aligned(n_tiles * width, centers.dtype).reshape(n_tiles, width, n_lanes)
    parallel_for(_transpose, n_tiles, 300 * width, centers, indices(slice(0, k)), tiles)
    workers = workers_for(len(x) * (work := 8 * len(norms) * _length(x)))
    parallel_for(
        task, len(x), work, _stored(x), tiles, norms, np.empty((workers, len(norms) + 16)), out, workers=workers
    )
    return out


def _squared_norms(centers: Array, size: int = 0) -> Array:
    norms = np.full(max(size, len(centers)), math.inf)
    parallel_for(_norms, len(centers), 8 * centers.shape[1], frozen(centers), norms)
    return norms


@parallel_kernel
def _transpose(part: Range, centers: Array, rows: Array, tiles: Array) -> None:
    for t in range(part.start, part.stop):
        pack(centers, rows, t * lanes(tiles), tiles[t])


@parallel_kernel
def _norms(part: Range, centers: Array, norms: Array) -> None:
    width = centers.shape[1]
    whole = width - width % WIDE_LANES
    for j in range(part.start, part.stop):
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


@parallel_kernel
def _nearest(part: Range, x: Stored, tiles: Array, norms: Array, scratch: Array, labels: Array) -> None:
    width, estimates = tiles.shape[1], scratch[part.worker]
    for i in range(part.start, part.stop):
        square, least = _estimate(x, i, tiles, norms, estimates), fill(norms, math.inf)
        for first in range(0, len(norms), WIDE_LANES):
            least = min(least, load(estimates, first) + _error(x, i, width, square + load(norms, first)))
        ceiling, n_close, best = -lane_max(-least) * (1 + _slack(width)), 0, 0
        for first in range(0, len(norms), WIDE_LANES):  # The spare lanes are NaN here, and so never close.
            close = bits(load(estimates, first) - _error(x, i, width, square + load(norms, first)) <= ceiling)
            n_close, best = n_close + count_bits(close), first + lowest(close) if close else best
        labels[i] = best if n_close == 1 else UNSURE


@parallel_kernel
def _matrix(part: Range, x: Stored, tiles: Array, norms: Array, scratch: Array, out: Array) -> None:
    estimates = scratch[part.worker]
    for i in range(part.start, part.stop):
        square = _estimate(x, i, tiles, norms, estimates)
        for j in range(out.shape[1]):
            out[i, j] = _if_sure(estimates[j], _error(x, i, tiles.shape[1], square + norms[j]))


@parallel_kernel
def _paired(part: Range, x: Stored, centers: Array, norms: Array, index: Array, out: Array) -> None:
    width = centers.shape[1]
    for i in range(part.start, part.stop):
        squares, dot = item(norms, index[i]), 0.0
        for at in x.entries(i):
            value = np.float64(item(x.values, at))
            squares, dot = squares + value * value, dot + value * item(centers, index[i] * width + item(x.columns, at))
        out[i] = _if_sure(squares - 2 * dot, _error(x, i, width, squares))


@parallel_kernel
def _reference(part: Range, loop: Any, x: Stored, y: Stored, out: Array) -> None:
    for i in range(part.start, part.stop):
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


@parallel_kernel
def _transfer(
    part: Range,
    x: Stored,
    weights: Array,
    sources: Array,
    targets: Array,
    scale: float,
    weight_scale: float,
    base: float,
    sums: Array,
) -> None:
    for i in range(len(sources)):
        for label, sign in ((sources[i], -1.0), (targets[i], 1.0)):
            if sources[i] != targets[i] and part.start <= label < part.stop:
                start, weight = label * sums.shape[1] * sums.shape[2], sign * (weights[i] if len(weights) else 1.0)
                for at in x.entries(i):
                    add_digits(sums, start + item(x.columns, at), item(x.values, at) * weight * scale, base)
                add_digits(sums, start + sums.shape[2] - 1, weight * weight_scale, base)


@parallel_kernel
def _nudge(part: Range, x: Stored, weights: Array, labels: Array, centers: Array, counts: Array, before: Array) -> None:
    first, end = part.start, part.stop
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
