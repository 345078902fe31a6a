"""The E-step of a Gaussian mixture, a panel of rows at a time: costs, then responsibilities, then sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.linalg.products import project
from gpuclust.backends.numpy.pairwise.direct import direct, frozen
from gpuclust.backends.numpy.pairwise.tiles import meet, pack
from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.math import exp2, log2
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    aligned,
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
from gpuclust.backends.numpy.soft.blocking import (
    WAVE_VALUES,
    Blocks,
    Panel,
    converted,
    over_blocks,
    panel_at,
    rows_in,
    step_of,
    tiles_of,
)
from gpuclust.backends.numpy.soft.memberships import Keep, unpack
from gpuclust.backends.numpy.soft.moments import add_second, clear_past
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order, padded
from gpuclust.backends.protocol.soft import NEGLIGIBLE, Gaussians, Posterior

_JUDGED_TILES = 8  # At a time, so that a triangular factor is read once for them all.


class _Model(NamedTuple):
    """With the means, which are the loop's `y`, this is `Gaussians.packed`."""

    factors: Array
    offsets: Array
    spherical: bool


def em_step(x: Array, gaussians: Gaussians, pivots: Array) -> Moments:
    wide_pivots, order = gaussians.packed[0] if pivots is gaussians.means else padded(pivots), gaussians.order

    def operands(wave: slice) -> tuple[Any, ...]:
        return *_operands(x[wave], gaussians), wide_pivots, NEGLIGIBLE[pivots.itemsize]

    return over_blocks(_round, len(x), pivots, order, 2 * _work(pivots, order), operands)


def e_step(x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
    n, (k, d), real = len(x), gaussians.means.shape, gaussians.means.dtype
    labels, costs, shares = np.empty(n, np.int32), np.empty(n, real), np.empty((n, k * responsibilities), real)
    work, n_lanes = _work(gaussians.means, gaussians.order), VECTOR_BYTES // real.itemsize
    workers, n_tiles, height = workers_for(n * work), min(_JUDGED_TILES, -(-n // n_lanes)), max(d, k + 1) | 1
    scratch = aligned(workers * 3 * n_tiles * height, real).reshape(workers, 3, n_tiles, height, n_lanes)
    order, wave = np.arange(max(k, n_tiles * n_lanes), dtype=np.int32), max(workers * n_lanes, WAVE_VALUES // d)
    for start in range(0, n, wave):
        arguments = *_operands(x[start : start + wave], gaussians), scratch, order, labels, costs, shares, start
        parallel_for(_judge, min(wave, n - start), work, *arguments, workers=workers, multiple=n_lanes)
    return Posterior(labels, costs, shares if responsibilities else None)


def weighted_moments(x: Array, weights: Array, pivots: Array, order: Order) -> Moments:
    def operands(wave: slice) -> tuple[Any, ...]:
        return frozen(converted(x[wave], np.float64)), frozen(weights[wave]), padded(pivots)

    return over_blocks(_moments, len(x), pivots, order, _work(pivots, order), operands)


def _work(means: Array, order: Order) -> float:
    k, d = means.shape
    return k * (24 + (2 * d if order == Order.SQUARES else d * (d + 8) / 2)) * means.itemsize / 4


def _operands(x: Array, gaussians: Gaussians) -> tuple[Any, _Model]:
    (means, factors, offsets), frame = gaussians.packed, gaussians.frame
    rows = project(x, frame.origin.astype(np.float64), frame.matrix) if frame else converted(x, means.dtype)
    return direct(rows, means), _Model(factors, offsets, gaussians.factors.shape[1:] == (1,))


@parallel_kernel
def _round(part: Range, blocks: Blocks, loop: Any, model: _Model, pivots: Array, negligible: float) -> None:
    panel, everyone, n_lanes = panel_at(blocks, part.worker), blocks.order[: len(pivots)], lanes(loop.x)
    for block in range(part.start, part.stop):
        x = loop.x[rows_in(blocks, block)]
        for start in range(0, len(x), len(panel.values) * n_lanes):
            rows, total = blocks.order[start : min(len(x), start + len(panel.values) * n_lanes)], 0.0
            _costs(loop, x, rows, everyone, model, panel)
            for t in range(tiles_of(rows, panel)):
                costs = _normalize(panel.weights[t], len(everyone), negligible)[1]
                store(panel.loose, 0, where(lane_numbers(costs) < len(rows) - t * n_lanes, costs, 0))
                for lane in range(0, n_lanes, WIDE_LANES):
                    total += lane_sum(load_wide(panel.loose, lane))
            blocks.tallies[block, 0] += total
            clear_past(panel.weights, len(rows), 0, len(everyone))
            add_second(x, rows, panel, pivots, blocks.tables[block])


@parallel_kernel
def _judge(
    part: Range,
    loop: Any,
    model: _Model,
    scratch: Array,
    order: Array,
    labels: Array,
    costs: Array,
    responsibilities: Array,
    first_row: int,
) -> None:
    own, everyone, n_lanes = scratch[part.worker], order[: len(loop.y)], lanes(loop.x)
    panel = Panel(own[0], own[1], own[2], own[2, 0], order)
    for start in range(part.start, part.stop, len(panel.values) * n_lanes):
        rows = order[: min(part.stop - start, len(panel.values) * n_lanes)]
        _costs(loop, loop.x[start:], rows, everyone, model, panel)
        for t in range(tiles_of(rows, panel)):
            label, cost = _normalize(panel.weights[t], len(everyone), 0.0)
            at, count = first_row + start + t * n_lanes, min(n_lanes, len(rows) - t * n_lanes)
            _write(labels, at, count, label, panel.loose)
            _write(costs, at, count, cost, panel.loose)
            if responsibilities.size:
                unpack(panel.weights[t], everyone, panel.loose, responsibilities, at, count)


@parallel_kernel
def _moments(part: Range, blocks: Blocks, all_rows: Array, all_weights: Array, pivots: Array) -> None:
    panel, n_lanes = panel_at(blocks, part.worker), lanes(all_rows)
    for block in range(part.start, part.stop):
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
    factors, offsets, spherical = model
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
