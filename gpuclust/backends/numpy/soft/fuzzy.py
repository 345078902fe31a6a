"""A round of fuzzy c-means, a panel of rows at a time: distances, then weights, then sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.numpy.centroids.fixed_sums import or_empty
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.pairwise.tiles import pack
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.math import power
from gpuclust.backends.numpy.simd.vector import Vector, fill, item, lane_max, lane_sum, lanes, load, put, store, where
from gpuclust.backends.numpy.soft.blocking import Blocks, Panel, converted, over_blocks, panel_at, rows_in, tiles_of
from gpuclust.backends.numpy.soft.memberships import soften
from gpuclust.backends.numpy.soft.moments import add_first
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order, padded


def fuzzy_step(x: Array, weights: Array | None, centers: Array, m: float, before: Array | None, tol: float) -> Moments:
    (k, d), pivots = centers.shape, padded(centers)
    both = centers if before is None else np.concatenate((centers, before))
    # Threads share this flag with no lock. It only ever rises, and one that misses the news merely checks for longer.
    decided = np.array([before is None])

    def operands(wave: slice) -> tuple[Any, ...]:
        return direct(converted(x[wave], centers.dtype), both), or_empty(weights)[wave], m, tol, decided, pivots

    work = k * (2 * d + (16 if m == 2 else 60)) * centers.itemsize / 4
    return over_blocks(_round, len(x), centers, Order.FIRST, work, operands)


@parallel_kernel
def _round(
    part: Range, blocks: Blocks, loop: Any, importance: Array, m: float, tol: float, decided: Array, pivots: Array
) -> None:
    """`loop.y` holds the centres, and after them the old ones."""
    panel = panel_at(blocks, part.worker)
    for block in range(part.start, part.stop):
        x, own = loop.x[rows_in(blocks, block)], importance[rows_in(blocks, block)]
        _add_block(
            loop, x, own, m, tol, decided, pivots, blocks.order, panel, blocks.tables[block], blocks.tallies[block]
        )


@inline
def _add_block(
    loop: Any,
    x: Array,
    importance: Array,
    m: float,
    tol: float,
    decided: Array,
    pivots: Array,
    order: Array,
    panel: Panel,
    table: Array,
    tallies: Array,
) -> None:
    n, k, scratch, n_lanes, exponent = len(x), len(pivots), panel.loose, lanes(x), 1 / (m - 1)
    shares, old_shares = scratch[:k], scratch[k:]
    least = 2.0**-110 if scratch.itemsize == 4 else 2.0**-1000  # Denormal weights would slow the sums on some CPUs.
    for start in range(0, n, len(panel.values) * n_lanes):
        rows = order[start : min(n, start + len(panel.values) * n_lanes)]
        objective = crispness = fill(scratch, 0)
        for t in range(tiles_of(rows, panel)):
            tile, weights, own = (
                panel.values[t],
                panel.weights[t],
                _importance(importance, start + t * n_lanes, n, scratch),
            )
            pack(x, rows, t * n_lanes, tile)
            nearest, total = soften(loop, tile, order[:k], exponent, weights, shares)
            inverse = 1 / total

            # A membership is share / total, and share^m = share × ratio. So a pair takes no second power.
            scale, squares = own * (inverse * inverse if m == 2 else power(inverse, m)), fill(scratch, 0)
            for j in range(k):
                share = load(shares, j * n_lanes)
                weight = load(weights, j * n_lanes) * share * scale
                store(weights, j * n_lanes, where(weight > least, weight, 0))
                squares += share * share
            objective += scale * total * nearest
            crispness += own * squares * inverse * inverse

            if not decided[0]:
                old_total = soften(loop, tile, order[k : 2 * k], exponent, old_shares, old_shares)[1]
                if lane_max(where(own > 0, _largest_change(shares, inverse, old_shares, 1 / old_total), 0)) > tol:
                    tallies[2], decided[0] = 1, True
        tallies[0] += lane_sum(objective)
        tallies[1] += lane_sum(crispness)
        add_first(panel, tiles_of(rows, panel), pivots, loop.width, table)


@inline
def _importance(weights: Array, first: int, n: int, scratch: Array) -> Vector:
    """Return a tile's row weights, which are 1 if there are none. Lanes past the last row get 0."""
    if not len(weights) and first + lanes(scratch) <= n:
        return fill(scratch, 1)
    for lane in range(lanes(scratch)):
        put(scratch, lane, 0.0 if first + lane >= n else item(weights, first + lane) if len(weights) else 1.0)
    return load(scratch, 0)


@inline
def _largest_change(shares: Array, scale: Vector, old_shares: Array, old_scale: Vector) -> Vector:
    change = fill(shares, 0)
    for j in range(len(shares)):
        new, old = load(shares, j * lanes(shares)) * scale, load(old_shares, j * lanes(shares)) * old_scale
        change = max(max(new, old) - min(new, old), change)  # A plain difference could fuse, and not be 0 for equals.
    return change
