"""The E-step of a Gaussian mixture, a panel of rows at a time: costs, then responsibilities, then sums."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.numpy import threads
from gpuclust.backends.numpy.elementary import exp2, log2
from gpuclust.backends.numpy.jit import inline, kernel, routine
from gpuclust.backends.numpy.loops import direct, frozen
from gpuclust.backends.numpy.memberships import Keep, unpack
from gpuclust.backends.numpy.moments import Panel, add_second, clear_past, over_blocks, step_of, tiles_of
from gpuclust.backends.numpy.simd import fill, item, lanes, load, store, where
from gpuclust.backends.numpy.tiles import indices, meet, pack
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.mixtures import NEGLIGIBLE, Gaussians, Verdict
from gpuclust.backends.protocol.moments import Moments, Order, padded

_NO_TABLE = np.empty((0, 0, 0))


def round(x: Array, gaussians: Gaussians, pivots: Array) -> Moments:
    packed, wide_pivots, no_out = gaussians.packed(), padded(pivots), np.empty((0, 0), pivots.dtype)

    def add(block: slice, panel: Panel, moments: Moments) -> None:
        costs = _expect(x[block], gaussians, packed, panel, wide_pivots, moments.table, no_out)[1]
        moments.tallies[0] = np.add.reduce(costs, dtype=np.float64)

    with single_threaded_blas() if gaussians.frame else nullcontext():
        return over_blocks(len(x), pivots, gaussians.order, 2 * _work(gaussians.means, gaussians.order), add)


def judge(x: Array, gaussians: Gaussians, responsibilities: bool) -> Verdict:
    (n, d), k, real, packed = x.shape, len(gaussians.means), gaussians.means.dtype, gaussians.packed()
    labels, costs, out = np.empty(n, np.int32), np.empty(n, real), np.empty((n, k * responsibilities), real)

    def task(part: slice) -> None:
        panel = Panel.empty(part.stop - part.start, d, k, real, Order.FIRST)
        labels[part], costs[part] = _expect(x[part], gaussians, packed, panel, packed[0], _NO_TABLE, out[part])

    with single_threaded_blas() if gaussians.frame else nullcontext():
        threads.run(task, threads.split(n, _work(gaussians.means, gaussians.order), most=max(256, 2**20 // d)))
    return Verdict(labels, costs, out if responsibilities else None)


def moments(x: Array, weights: Array, pivots: Array, order: Order) -> Moments:
    wide_pivots = padded(pivots)

    def add(block: slice, panel: Panel, moments: Moments) -> None:
        rows = frozen(x[block].astype(np.float64, copy=False))
        _moments(rows, indices(slice(0, len(rows))), frozen(weights[block]), panel, wide_pivots, moments.table)

    return over_blocks(len(x), pivots, order, _work(pivots, order), add)


def _work(means: Array, order: Order) -> float:
    k, d = means.shape
    return k * (24 + (2 * d if order == Order.SQUARES else d * (d + 8) / 2)) * means.itemsize / 4


def _expect(
    rows: Array,
    gaussians: Gaussians,
    packed: tuple[Array, Array, Array],
    panel: Panel,
    pivots: Array,
    table: Array,
    out: Array,
) -> tuple[Array, Array]:
    n, real, spherical = len(rows), pivots.dtype, gaussians.factors.shape[1:] == (1,)
    loop = direct(gaussians.frame.enter(rows) if gaussians.frame else rows.astype(real, copy=False), packed[0])
    labels, costs = np.empty(n + 32, np.int32), np.empty(n + 32, real)  # Whole vectors are written.
    order, negligible = indices(slice(0, max(n, len(pivots)))), NEGLIGIBLE[real.itemsize] if table.size else 0.0
    _steps(loop, order, packed[1], packed[2], spherical, negligible, panel, pivots, table, labels, costs, out)
    return labels[:n], costs[:n]


@kernel
def _steps(
    loop: Any,
    order: Array,
    factors: Array,
    offsets: Array,
    spherical: bool,
    negligible: float,
    panel: Panel,
    pivots: Array,
    table: Array,
    labels: Array,
    costs: Array,
    out: Array,
) -> None:
    """Label and cost the rows. Add their sums to `table`, and write responsibilities to `out`, unless it is empty."""
    x, means, values, weights = loop.x, loop.y, panel.values, panel.weights
    (n, d), k, n_lanes, triangular = x.shape, len(means), lanes(x), len(factors) > means.size
    for start in range(0, n, len(values) * n_lanes):
        rows = order[start : min(n, start + len(values) * n_lanes)]
        n_tiles = tiles_of(rows, panel)
        for t in range(n_tiles):
            pack(x, rows, t * n_lanes, values[t])
            if spherical:
                _spherical_costs(loop, values[t], order[:k], factors, offsets, weights[t])
            elif not triangular:
                _diagonal_costs(values[t], means, factors, offsets, d, weights[t])
        for j in range(k if triangular else 0):  # A factor stays in cache while the tiles pass.
            _triangular_costs(panel, n_tiles, means, factors, offsets, d, j)
        for t in range(n_tiles):
            _normalize(weights[t], k, negligible, labels, costs, start + t * n_lanes)
            if out.size:
                count = min(n_lanes, len(rows) - t * n_lanes)
                unpack(weights[t], order[:k], panel.gaps, out, start + t * n_lanes, count)
        if table.size:
            clear_past(weights, len(rows), 0, k)
            add_second(x, rows, panel, pivots, table)


@kernel
def _moments(x: Array, order: Array, weights: Array, panel: Panel, pivots: Array, table: Array) -> None:
    n_lanes = lanes(x)
    for start in range(0, len(x), len(panel.values) * n_lanes):
        rows = order[start : start + len(panel.values) * n_lanes]
        for t in range(tiles_of(rows, panel)):
            pack(x, rows, t * n_lanes, panel.values[t])
            pack(weights, rows, t * n_lanes, panel.weights[t])
        clear_past(panel.weights, len(rows), 0, len(pivots))
        add_second(x, rows, panel, pivots, table)


@inline
def _spherical_costs(loop: Any, tile: Array, everyone: Array, factors: Array, offsets: Array, costs: Array) -> None:
    meet(loop, Keep(costs), fill(tile, 0), tile, everyone)
    for j in range(len(everyone)):
        factor = item(factors, j * loop.y.shape[1])
        store(costs, j * lanes(tile), load(costs, j * lanes(tile)) * factor * factor + item(offsets, j))


@routine
def _diagonal_costs(tile: Array, means: Array, factors: Array, offsets: Array, d: int, costs: Array) -> None:
    """Three components at a time: a fourth would not fit in AVX2's registers."""
    n_lanes, (k, width) = lanes(tile), means.shape
    for j0 in range(0, k, 3):
        j1, j2 = min(j0 + 1, k - 1), min(j0 + 2, k - 1)
        s0 = s1 = s2 = fill(tile, 0)
        f = 0
        while f < d:
            column = load(tile, f * n_lanes)
            z0 = (column - item(means, j0 * width + f)) * item(factors, j0 * width + f)
            z1 = (column - item(means, j1 * width + f)) * item(factors, j1 * width + f)
            z2 = (column - item(means, j2 * width + f)) * item(factors, j2 * width + f)
            s0, s1, s2, f = s0 + z0 * z0, s1 + z1 * z1, s2 + z2 * z2, f + 1
        store(costs, j0 * n_lanes, s0 + item(offsets, j0))
        store(costs, j1 * n_lanes, s1 + item(offsets, j1))
        store(costs, j2 * n_lanes, s2 + item(offsets, j2))


@inline
def _triangular_costs(panel: Panel, n_tiles: int, means: Array, factors: Array, offsets: Array, d: int, j: int) -> None:
    values, gaps, n_lanes, width = panel.values, panel.spare, lanes(panel.values), means.shape[1]
    for t in range(n_tiles):
        total = fill(values, 0)
        for strip in range(0, d, 4):
            end, at = min(strip + 4, d), (j * width + strip) * width
            for f in range(strip, end):
                store(gaps, f * n_lanes, load(values, t * step_of(values) + f * n_lanes) - item(means, j * width + f))
            z0 = z1 = z2 = z3 = fill(values, 0)
            for f in range(end):
                gap = load(gaps, f * n_lanes)
                z0, z1 = z0 + gap * item(factors, at + 4 * f), z1 + gap * item(factors, at + 4 * f + 1)
                z2, z3 = z2 + gap * item(factors, at + 4 * f + 2), z3 + gap * item(factors, at + 4 * f + 3)
            total += (z0 * z0 + z1 * z1) + (z2 * z2 + z3 * z3)
        store(panel.weights, t * step_of(panel.weights) + j * n_lanes, total + item(offsets, j))


@routine
def _normalize(tile: Array, k: int, negligible: float, labels: Array, costs: Array, at: int) -> None:
    """Turn a tile's costs into responsibilities. A cost that has overflowed counts as `ceiling`."""
    ceiling = 2.0**120 if tile.itemsize == 4 else 2.0**1000
    n_lanes, least, label = lanes(tile), fill(tile, ceiling), fill(tile, 0)
    for j in range(k):
        cost = load(tile, j * n_lanes)
        least, label = min(cost, least), where(cost < least, j, label)
    total = fill(tile, 0)
    for j in range(k):
        share = exp2(least - min(load(tile, j * n_lanes), ceiling))
        share = where(share > negligible, share, 0)
        store(tile, j * n_lanes, share)
        total += share
    inverse = 1 / total
    for j in range(k):
        store(tile, j * n_lanes, load(tile, j * n_lanes) * inverse)
    store(labels, at, label)
    store(costs, at, least - log2(total))
