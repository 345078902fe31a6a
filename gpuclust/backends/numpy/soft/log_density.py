"""Each component's density at a tile's rows, and the responsibilities that follow. `Gaussians` defines the terms."""

from __future__ import annotations

from typing import Any

from gpuclust.backends.numpy.pairwise.tiles import pack, reduce_tile
from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.simd.math import exp2, log2
from gpuclust.backends.numpy.simd.vector import Vector, fill, item, lanes, load, store, where
from gpuclust.backends.numpy.soft.blocking import CacheBlock, count_tiles, tile_stride
from gpuclust.backends.numpy.soft.memberships import StoreSquares
from gpuclust.backends.protocol import Array
from gpuclust.backends.soft_layout import PackedGaussians


@inline
def find_neg_log2_joints(
    loop: Any, x: Array, rows: Array, components: Array, gaussians: PackedGaussians, scratch: CacheBlock
) -> None:
    """Fill the cache block's values with `x[rows]`, and its weights with their `neg_log2_joint` in each component."""
    d = x.shape[1]
    n_tiles = count_tiles(rows, scratch)
    for t in range(n_tiles):
        tile = scratch.values[t]
        pack(x, rows, t * lanes(x), tile)
        if gaussians.spherical:
            _spherical(loop, tile, components, gaussians, scratch.weights[t])
        elif not gaussians.triangular:
            _diagonal(tile, gaussians.means, gaussians.factors, gaussians.offsets, d, scratch.weights[t])
    if gaussians.triangular:
        for j in range(len(components)):  # A factor stays in cache while the tiles pass.
            _triangular(scratch, n_tiles, gaussians, d, j)


@inline
def to_responsibilities(tile: Array, k: int, negligible: float) -> tuple[Vector, Vector]:
    """Replace a tile's `neg_log2_joint` by its softmax. Return the rows' labels and `neg_log2_likelihood`."""
    n_lanes = lanes(tile)
    ceiling = 2.0**120 if tile.itemsize == 4 else 2.0**1000  # What a value that has overflowed counts as.
    least = fill(tile, ceiling)
    label = fill(tile, 0)
    for j in range(k):
        neg_log2_joint = load(tile, j * n_lanes)
        label = where(neg_log2_joint < least, j, label)
        least = min(neg_log2_joint, least)

    total = fill(tile, 0)
    for j in range(k):
        odds = exp2(least - min(load(tile, j * n_lanes), ceiling))  # Against the most probable component.
        odds = where(odds > negligible, odds, 0)
        store(tile, j * n_lanes, odds)
        total += odds

    inverse = 1 / total
    for j in range(k):
        store(tile, j * n_lanes, load(tile, j * n_lanes) * inverse)
    return label, least - log2(total)


@inline
def _spherical(loop: Any, tile: Array, components: Array, gaussians: PackedGaussians, out: Array) -> None:
    n_lanes = lanes(tile)
    width = gaussians.means.shape[1]
    reduce_tile(loop, StoreSquares(out), fill(tile, 0), tile, components)
    for j in range(len(components)):
        factor = item(gaussians.factors, j * width)
        store(out, j * n_lanes, load(out, j * n_lanes) * factor * factor + item(gaussians.offsets, j))


@routine
def _diagonal(tile: Array, means: Array, factors: Array, offsets: Array, d: int, out: Array) -> None:
    """Three components at a time: a fourth would not fit in AVX2's registers."""
    n_lanes = lanes(tile)
    k, width = means.shape
    for j0 in range(0, k, 3):
        j1 = min(j0 + 1, k - 1)
        j2 = min(j0 + 2, k - 1)
        s0 = s1 = s2 = fill(tile, 0)
        f = 0
        while f < d:
            column = load(tile, f * n_lanes)
            z0 = (column - item(means, j0 * width + f)) * item(factors, j0 * width + f)
            z1 = (column - item(means, j1 * width + f)) * item(factors, j1 * width + f)
            z2 = (column - item(means, j2 * width + f)) * item(factors, j2 * width + f)
            s0 += z0 * z0
            s1 += z1 * z1
            s2 += z2 * z2
            f += 1
        store(out, j0 * n_lanes, s0 + item(offsets, j0))
        store(out, j1 * n_lanes, s1 + item(offsets, j1))
        store(out, j2 * n_lanes, s2 + item(offsets, j2))


@inline
def _triangular(scratch: CacheBlock, n_tiles: int, gaussians: PackedGaussians, d: int, j: int) -> None:
    """Four columns of z = (row − mean) @ factor at a time. The factor is upper triangular, so later features wait."""
    values = scratch.values
    deviations = scratch.spare_values
    means = gaussians.means
    factors = gaussians.factors
    n_lanes = lanes(values)
    width = means.shape[1]
    for t in range(n_tiles):
        total = fill(values, 0)
        for column in range(0, d, 4):
            end = min(column + 4, d)
            for f in range(column, end):
                value = load(values, t * tile_stride(values) + f * n_lanes)
                store(deviations, f * n_lanes, value - item(means, j * width + f))
            at = (j * width + column) * width
            z0 = z1 = z2 = z3 = fill(values, 0)
            for f in range(end):
                deviation = load(deviations, f * n_lanes)
                z0 += deviation * item(factors, at + 4 * f)
                z1 += deviation * item(factors, at + 4 * f + 1)
                z2 += deviation * item(factors, at + 4 * f + 2)
                z3 += deviation * item(factors, at + 4 * f + 3)
            total += (z0 * z0 + z1 * z1) + (z2 * z2 + z3 * z3)
        store(scratch.weights, t * tile_stride(scratch.weights) + j * n_lanes, total + item(gaussians.offsets, j))
