"""The E-step of a Gaussian mixture, a panel of rows at a time: costs, then responsibilities, then sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.numpy.decomposition import project
from gpuclust.backends.numpy.elementary import exp2, log2
from gpuclust.backends.numpy.jit import inline, kernel, routine
from gpuclust.backends.numpy.loops import direct, frozen
from gpuclust.backends.numpy.memberships import Keep, unpack
from gpuclust.backends.numpy.moments import add_second, clear_past
from gpuclust.backends.numpy.panels import Blocks, Panel, converted, over_blocks, panel_at, rows_in, step_of, tiles_of
from gpuclust.backends.numpy.simd import (
    WIDE_LANES,
    Vector,
    fill,
    item,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_wide,
    store,
    where,
)
from gpuclust.backends.numpy.team import Share, delegated
from gpuclust.backends.numpy.tiles import meet, pack
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.mixtures import NEGLIGIBLE, Gaussians, Verdict
from gpuclust.backends.protocol.moments import Moments, Order, padded


class _Model(NamedTuple):
    """With the means, which are the loop's `y`, this is `Gaussians.packed`."""

    factors: Array
    offsets: Array
    spherical: bool
    negligible: float


def round(x: Array, gaussians: Gaussians, pivots: Array) -> Moments:
    return _expect(x, gaussians, pivots, gaussians.order, _verdict(0, 0, pivots.dtype))


def judge(x: Array, gaussians: Gaussians, responsibilities: bool) -> Verdict:
    verdict = _verdict(len(x), len(gaussians.means) * responsibilities, gaussians.means.dtype)
    _expect(x, gaussians, gaussians.means, None, verdict)
    return verdict if responsibilities else verdict._replace(responsibilities=None)


def moments(x: Array, weights: Array, pivots: Array, order: Order) -> Moments:
    def operands(wave: slice) -> tuple[Any, ...]:
        return frozen(converted(x[wave], np.float64)), frozen(weights[wave]), padded(pivots)

    return over_blocks(_moments, len(x), pivots, order, _work(pivots, order), operands)


def _verdict(n: int, k: int, real: DTypeLike) -> Verdict:
    return Verdict(np.empty(n, np.int32), np.empty(n, real), np.empty((n, k), real))


def _work(means: Array, order: Order) -> float:
    k, d = means.shape
    return k * (24 + (2 * d if order == Order.SQUARES else d * (d + 8) / 2)) * means.itemsize / 4


def _expect(x: Array, gaussians: Gaussians, pivots: Array, order: Order | None, verdict: Verdict) -> Moments:
    (means, factors, offsets), frame, real, sums = gaussians.packed(), gaussians.frame, pivots.dtype, order is not None
    model = _Model(factors, offsets, gaussians.factors.shape[1:] == (1,), NEGLIGIBLE[real.itemsize] * sums)
    wide_pivots = means if pivots is gaussians.means else padded(pivots)

    def operands(wave: slice) -> tuple[Any, ...]:
        rows = project(x[wave], frame.origin.astype(np.float64), frame.matrix) if frame else converted(x[wave], real)
        return direct(rows, means), model, wide_pivots, verdict, wave.start

    return over_blocks(_steps, len(x), pivots, order, (1 + sums) * _work(pivots, gaussians.order), operands)


@kernel
def _steps(share: Share, blocks: Blocks, loop: Any, model: _Model, pivots: Array, verdict: Any, first_row: int) -> None:
    """Add the rows' sums to the tables, and write their part of the verdict. Whatever is empty is left out."""
    if delegated(share):
        return
    panel, everyone, n_lanes = panel_at(blocks, share.seat), blocks.order[: len(pivots)], lanes(loop.x)
    for block in range(share.first, share.end):
        x, table = loop.x[rows_in(blocks, block)], blocks.tables[block]
        for start in range(0, len(x), len(panel.values) * n_lanes):
            rows, total = blocks.order[start : min(len(x), start + len(panel.values) * n_lanes)], 0.0
            _costs(loop, x, rows, everyone, model, panel)
            for t in range(tiles_of(rows, panel)):
                labels, costs = _normalize(panel.weights[t], len(everyone), model.negligible)
                at, count = first_row + block * blocks.size + start + t * n_lanes, min(n_lanes, len(rows) - t * n_lanes)
                store(panel.loose, 0, where(lane_numbers(costs) < count, costs, 0))
                for lane in range(0, n_lanes, WIDE_LANES):
                    total += lane_sum(load_wide(panel.loose, lane))
                if len(verdict.labels):
                    _write(verdict.labels, at, count, labels, panel.loose)
                    _write(verdict.costs, at, count, costs, panel.loose)
                if verdict.responsibilities.size:
                    unpack(panel.weights[t], everyone, panel.loose, verdict.responsibilities, at, count)
            blocks.tallies[block, 0] += total
            if table.size:
                clear_past(panel.weights, len(rows), 0, len(everyone))
                add_second(x, rows, panel, pivots, table)


@kernel
def _moments(share: Share, blocks: Blocks, all_rows: Array, all_weights: Array, pivots: Array) -> None:
    if delegated(share):
        return
    panel, n_lanes = panel_at(blocks, share.seat), lanes(all_rows)
    for block in range(share.first, share.end):
        x, weights = all_rows[rows_in(blocks, block)], all_weights[rows_in(blocks, block)]
        for start in range(0, len(x), len(panel.values) * n_lanes):
            rows = blocks.order[start : min(len(x), start + len(panel.values) * n_lanes)]
            for t in range(tiles_of(rows, panel)):
                pack(x, rows, t * n_lanes, panel.values[t])
                pack(weights, rows, t * n_lanes, panel.weights[t])
            clear_past(panel.weights, len(rows), 0, len(pivots))
            add_second(x, rows, panel, pivots, blocks.tables[block])


@inline
def _write(out: Array, at: int, count: int, vector: Vector, scratch: Array) -> None:
    if count == lanes(vector):
        store(out, at, vector)
    else:
        store(scratch, 0, vector)
        for lane in range(count):
            out[at + lane] = item(scratch, lane)


@inline
def _costs(loop: Any, x: Array, rows: Array, everyone: Array, model: _Model, panel: Panel) -> None:
    """Fill the panel's values with `x[rows]`, and its weights with their costs."""
    factors, offsets, spherical, _ = model
    means, values, weights, d, n_tiles = loop.y, panel.values, panel.weights, x.shape[1], tiles_of(rows, panel)
    triangular = len(factors) > means.size
    for t in range(n_tiles):
        pack(x, rows, t * lanes(x), values[t])
        if spherical:
            _spherical_costs(loop, values[t], everyone, factors, offsets, weights[t])
        elif not triangular:
            _diagonal_costs(values[t], means, factors, offsets, d, weights[t])
    for j in range(len(means) if triangular else 0):  # A factor stays in cache while the tiles pass.
        _triangular_costs(panel, n_tiles, means, factors, offsets, d, j)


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


@inline
def _normalize(tile: Array, k: int, negligible: float) -> tuple[Vector, Vector]:
    """Turn a tile's costs into responsibilities, and return the rows' own labels and costs."""
    ceiling = 2.0**120 if tile.itemsize == 4 else 2.0**1000  # What a cost that has overflowed counts as.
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
    return label, least - log2(total)
