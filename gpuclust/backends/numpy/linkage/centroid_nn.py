"""Clusters as centres: the cost of a pair, and the reduction to each cluster's cheapest partner.

A cost is 2 |gap|² / (h_i + h_j), where a cluster's *lightness* h is 1 / size under Ward's method and otherwise 1.
Searches filter on the anchors, and take the cost itself only of the pairs that pass.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.neighbors.traversal import MOST_LANES, Search, Wave, possibly_within, walk
from gpuclust.backends.numpy.pairwise.argmin import filter_pays
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.pairwise.dot_filter import Operands
from gpuclust.backends.numpy.runtime.jit import compiled, inline, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    Vector,
    bits,
    fill,
    item,
    lane_sum,
    lanes,
    load,
    lowest,
    on_stack,
    put,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Centers, Method

_WARD, _MEDIAN = int(Method.WARD), int(Method.MEDIAN)
# Rounding two centres near p moves their distance r by e <= 2**-52 |p|, and (r + e)² <= (1 + 2**-18) r² + 2**19 e².
_PADDING, BLUR = 1 + 2.0**-17, 2.0**-84


@routine
def center_cost(centers: Centers, i: int, j: int) -> float:
    """The same for (j, i), to the last bit."""
    anchors, offsets, slots, sizes, method = centers
    d, total = anchors.shape[1], 0.0
    a, b, p, q, whole = i * d, j * d, item(slots, i) * d, item(slots, j) * d, d - d % WIDE_LANES
    if whole:
        totals = fill(total, 0)
        for f in range(0, whole, WIDE_LANES):
            gaps = (load(anchors, a + f) - load(anchors, b + f)) + (load(offsets, p + f) - load(offsets, q + f))
            totals += gaps * gaps
        total = lane_sum(totals)
    for f in range(whole, d):
        gap = (item(anchors, a + f) - item(anchors, b + f)) + (item(offsets, p + f) - item(offsets, q + f))
        total += gap * gap
    ours, theirs = item(sizes, i), item(sizes, j)
    return total * (2 * (ours * theirs) / (ours + theirs)) if method == _WARD else total


@inline
def move_center(centers: Centers, kept: int, gone: int) -> None:
    anchors, offsets, slots, sizes, method = centers
    sizes[kept] += sizes[gone]
    share = 0.5 if method == _MEDIAN else sizes[gone] / sizes[kept]
    ours, theirs, slots[kept] = offsets[slots[kept]], offsets[slots[gone]], gone
    for f in range(anchors.shape[1]):
        offsets[gone, f] = ours[f] + share * ((anchors[gone, f] - anchors[kept, f]) + (theirs[f] - ours[f]))


def search_tree(centers: Centers) -> tuple[Array, Tree]:
    """Return the clusters' lightness, and a tree over them in the order that they have."""
    m, d = centers.anchors.shape
    lightness = 1 / centers.sizes if centers.method == _WARD else np.ones(m)
    leaf = max(MOST_LANES, min(128, 4 << (d - 1).bit_length()))  # Boxes rule out less as the features grow.
    return lightness, Tree.over(centers.anchors, leaf, boxed=True)


def nearest_centers(centers: Centers, rows: Array) -> tuple[Array, Array]:
    points, (lightness, tree) = centers.anchors, search_tree(centers)
    loop = Operands.for_decisions(points).between(points, points) if filter_pays(points, 48) else direct(points, points)
    nearest, costs, ranges = np.empty(len(rows), np.int32), np.empty(len(rows)), tree.ranges(lightness)
    Search(loop, tree, rows, at_home=True).run(_search, (centers, lightness, ranges, nearest, costs))
    return nearest, costs


@parallel_kernel
def _search(part: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, fields: Any) -> None:
    walk(part, wave, loop, tree, rows, Cheapest(on_stack(loop.x, 3), *fields))


@compiled
class Cheapest(NamedTuple):
    """Cluster j can matter to a lane if its low is at most `ceiling × (lightness + h_j) + floor`."""

    scratch: Array  # The lanes' ceilings, lightness and floors.
    centers: Centers
    lightness: Array
    ranges: Array  # Of the lightness in each node.
    nearest: Array
    costs: Array

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        n_lanes, points = lanes(loop.x), loop.exact().x
        for lane in range(n_lanes):
            at = min(first + lane, len(rows) - 1)
            i, square = item(rows, at), 0.0
            for f in range(points.shape[1]):
                square += item(points, i * points.shape[1] + f) ** 2
            self.nearest[at], self.costs[at] = i, math.inf
            self.scratch[lane] = math.inf if at == first + lane else -math.inf
            self.scratch[n_lanes + lane] = item(self.lightness, i)
            floor = min(possibly_within(loop, BLUR * square), 2.0**127 if loop.is_filter() else 1e300)
            self.scratch[2 * n_lanes + lane] = floor
        return rows, first, load(self.scratch, 0), load(self.scratch, n_lanes), load(self.scratch, 2 * n_lanes)

    def enter(self, loop: Any, state: Any, tree: Any, trail: Any, node: int, low: Vector) -> Any:
        _, _, ceiling, lightness, floor = state
        return state, bits(low <= ceiling * (lightness + item(self.ranges, 2 * node + 1)) + floor) != 0

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, first, ceiling, lightness, floor = state
        near = bits(low <= ceiling * (lightness + item(self.lightness, j)) + floor)
        if near:
            while near:
                lane = lowest(near)
                near &= near - 1
                at = first + lane
                i, best = item(rows, at), item(self.costs, at)
                cost = center_cost(self.centers, i, j) if i != j else math.inf
                if cost < best or (cost == best and i ^ j < i ^ item(self.nearest, at)):
                    put(self.nearest, at, j)
                    put(self.costs, at, cost)
                    put(self.scratch, lane, cost * (_PADDING / 2) * (1 + 2 * loop.rel_error))
            ceiling = load(self.scratch, 0)
        return rows, first, ceiling, lightness, floor

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        pass
