"""Weighted sums about pivots, over a panel of rows whose weights are still in cache.

Each lane holds a row, as in `tiles`. A sum runs down the panel's tiles in registers, and its lanes are added up once,
into float64. A component that few of the panel's rows belong to gathers those rows first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.numpy.pairwise.tiles import pack
from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.simd.vector import bits, fill, item, lane_sum, lanes, load, lowest, sqrt, store
from gpuclust.backends.numpy.soft.blocking import Panel, step_of, tiles_of
from gpuclust.backends.protocol import Array

_STRIP = 8  # Features whose tiles stay in the first-level cache while every component meets them.
_GATHER_FROM = 24  # Terms in a row's second moment. With fewer, finding a component's rows costs more than it saves.


@routine
def clear_past(weights: Array, n_rows: int, first: int, end: int) -> None:
    """Give no weight, in these components, to the lanes that only repeat the last row."""
    tile, used = divmod(n_rows, lanes(weights))
    for j in range(first, end if used else first):
        for lane in range(used, lanes(weights)):
            weights[tile, j, lane] = 0


@inline
def _add(table: Array, j: int, line: int, f: int, totals: Any) -> None:
    table[np.uint64(j), np.uint64(line), np.uint64(f)] += lane_sum(totals)


@inline
def _add_mass(weights: Array, slot: int, n_tiles: int, table: Array, j: int) -> None:
    total = fill(weights, 0)
    for t in range(n_tiles):
        total += load(weights, t * step_of(weights) + slot * lanes(weights))
    _add(table, j, 0, 0, total)


@routine
def add_first(panel: Panel, n_tiles: int, pivots: Array, d: int, table: Array) -> None:
    """Add the moments of `Order.FIRST`."""
    values, weights, n_lanes = panel.values, panel.weights, lanes(panel.values)
    for j in range(len(pivots)):
        _add_mass(weights, j, n_tiles, table, j)
    for strip in range(0, d, _STRIP):
        for j in range(len(pivots)):
            for f in range(strip, min(strip + _STRIP, d), 4):
                at = j * pivots.shape[1] + f
                p0, p1, p2, p3 = item(pivots, at), item(pivots, at + 1), item(pivots, at + 2), item(pivots, at + 3)
                s0 = s1 = s2 = s3 = fill(values, 0)
                at, weight_at, end = f * n_lanes, j * n_lanes, n_tiles * step_of(values)
                while at < end:
                    weight = load(weights, weight_at)
                    s0 += weight * (p0 - load(values, at))  # This way round, the value needs no register.
                    s1 += weight * (p1 - load(values, at + n_lanes))
                    s2 += weight * (p2 - load(values, at + 2 * n_lanes))
                    s3 += weight * (p3 - load(values, at + 3 * n_lanes))
                    at, weight_at = at + step_of(values), weight_at + step_of(weights)
                _add(table, j, 1, f, -s0)
                _add(table, j, 1, f + 1, -s1)
                _add(table, j, 1, f + 2, -s2)
                _add(table, j, 1, f + 3, -s3)


@routine
def add_second(x: Array, rows: Array, panel: Panel, pivots: Array, table: Array) -> None:
    """Add the moments of the table's order, for the panel that holds `x[rows]`. This spoils the panel's weights."""
    k, d, products, n_later = len(pivots), x.shape[1], table.shape[1] > 3, 0
    gathers = (d * d // 2 if products else 2 * d) >= _GATHER_FROM
    later = panel.picked[len(panel.weights) * lanes(panel.weights) :]
    for j in range(k):
        values, slot, n_tiles = panel.values, j, tiles_of(rows, panel)
        count = _pick(rows, panel, j, k, len(rows) // (2 if products else 4)) if gathers else -1
        if count == 0:
            continue
        if count > 0:
            picked = panel.picked[:count]
            values, slot, n_tiles = panel.spare, k, tiles_of(picked, panel)
            clear_past(panel.weights, count, k, k + 1)
            for t in range(n_tiles):
                pack(x, picked, t * lanes(values), values[t])
        _add_mass(panel.weights, slot, n_tiles, table, j)
        if products:
            _add_products(values, panel.weights, slot, n_tiles, pivots[j], d, panel.loose, table, j)
        elif count > 0:
            _add_squares(values, panel.weights, slot, n_tiles, pivots[j], 0, d, table, j)
        else:
            later[n_later] = j
            n_later += 1
    for strip in range(0, d, _STRIP):
        for j in later[:n_later]:
            end = min(strip + _STRIP, d)
            _add_squares(panel.values, panel.weights, j, tiles_of(rows, panel), pivots[j], strip, end, table, j)


@inline
def _pick(rows: Array, panel: Panel, j: int, spare: int, most: int) -> int:
    """List component j's rows, and copy their weights to the spare slot. Return how many, or −1 if over `most`."""
    weights, n_lanes, count = panel.weights, lanes(panel.weights), np.uint64(0)
    for t in range(tiles_of(rows, panel)):
        at = t * step_of(weights) + j * n_lanes
        members = bits(load(weights, at) > 0)
        while members:
            lane = lowest(members)
            members &= members - 1
            panel.picked[count] = item(rows, t * n_lanes + lane)
            weights[count // np.uint64(n_lanes), spare, count % np.uint64(n_lanes)] = item(weights, at + lane)
            count += np.uint64(1)
        if np.int64(count) > min(most, (t + 2) * n_lanes * 3 // 4):  # A dense start is as good as a dense whole.
            return -1
    return int(np.int64(count))


@inline
def _add_squares(
    values: Array, weights: Array, slot: int, n_tiles: int, pivot: Array, start: int, stop: int, table: Array, j: int
) -> None:
    n_lanes = lanes(values)
    for f in range(start, stop, 2):
        p0, p1 = item(pivot, f), item(pivot, f + 1)
        first0 = first1 = second0 = second1 = fill(values, 0)
        at, weight_at, end = f * n_lanes, slot * n_lanes, n_tiles * step_of(values)
        while at < end:
            weight, gap0, gap1 = load(weights, weight_at), p0 - load(values, at), p1 - load(values, at + n_lanes)
            part0, part1 = weight * gap0, weight * gap1
            first0, first1 = first0 - part0, first1 - part1
            second0, second1 = second0 + part0 * gap0, second1 + part1 * gap1
            at, weight_at = at + step_of(values), weight_at + step_of(weights)
        _add(table, j, 1, f, first0)
        _add(table, j, 1, f + 1, first1)
        _add(table, j, 2, f, second0)
        _add(table, j, 2, f + 1, second1)


@inline
def _add_products(
    values: Array, weights: Array, slot: int, n_tiles: int, pivot: Array, d: int, gaps: Array, table: Array, j: int
) -> None:
    """Write the gaps times the roots of the weights, a line for each feature, and multiply the lines two by two."""
    n_lanes = lanes(values)
    line = (n_tiles | 1) * n_lanes
    for t in range(n_tiles):
        at = t * step_of(weights) + slot * n_lanes
        store(weights, at, sqrt(load(weights, at)))
    for f in range(d + d % 2):
        first, center = fill(values, 0), item(pivot, f)
        for t in range(n_tiles):
            root = load(weights, t * step_of(weights) + slot * n_lanes)
            gap = (load(values, t * step_of(values) + f * n_lanes) - center) * root
            store(gaps, f * line + t * n_lanes, gap)
            first += gap * root
        _add(table, j, 1, f, first)
    for strip in range(0, d, _STRIP):
        for a in range(strip, d, 2):
            for b in range(strip, min(strip + _STRIP, a + 2), 2):
                s00 = s01 = s10 = s11 = fill(values, 0)
                for t in range(n_tiles):
                    a0, a1 = load(gaps, a * line + t * n_lanes), load(gaps, (a + 1) * line + t * n_lanes)
                    b0, b1 = load(gaps, b * line + t * n_lanes), load(gaps, (b + 1) * line + t * n_lanes)
                    s00, s01, s10, s11 = s00 + a0 * b0, s01 + a0 * b1, s10 + a1 * b0, s11 + a1 * b1
                _add(table, j, 2 + a, b, s00)
                _add(table, j, 2 + a, b + 1, s01)
                _add(table, j, 3 + a, b, s10)
                _add(table, j, 3 + a, b + 1, s11)
