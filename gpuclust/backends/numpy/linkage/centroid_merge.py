"""A run of merges among centres, which move as they merge. One cluster at a time searches a k-d tree.

A union stays in the leaf of the part that was kept, and the boxes above it grow to hold it. Leaves hold float32 copies
of the centres, a cluster to a lane, since with many features a search is bound by the bytes that it reads.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.linkage.centroid_nn import BLUR, center_cost, move_center, search_tree
from gpuclust.backends.numpy.linkage.generic_linkage import Run
from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel, routine
from gpuclust.backends.numpy.simd.vector import WIDE_LANES, Vector, aligned, bits, fill, item, lane_sum, load, lowest
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Centers, Merges, Method

_WARD = int(Method.WARD)
_LANES = 2 * WIDE_LANES
_DEEPEST = 34
_GLANCE = 32  # Features between looks at the sums so far.


def merge_centers(centers: Centers, nearest: Array, costs: Array, count: int) -> Merges:
    lightness, tree = search_tree(centers)
    (m, d), (low, high) = centers.anchors.shape, tree.boxes[1]
    sample = np.sort(centers.anchors[:: max(1, m // 31)], axis=0)
    origin = sample[len(sample) // 2]
    scale = 2.0 ** min(40 - math.frexp((high - low).max())[1], 500)  # Sums of squares then fit in float32.
    n_tiles = -(-m // _LANES)
    tiles, lanes_lightness = aligned(n_tiles * d, np.float32), np.full(n_tiles * _LANES, -math.inf, np.float32)
    tiles[-d:] = 0
    scratch = np.empty(d), np.empty(d, np.float32), np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST)
    moving = _Moving(centers, tree, tree.ranges(lightness), tiles, lanes_lightness, origin, scale, *scratch)
    _copy_all(moving)
    return Run.start(nearest, costs, count).through(moving)


@compiled
class _Moving(NamedTuple):
    centers: Centers
    tree: Tree
    ranges: Array  # Of the lightness in each node. It only falls, so they stay bounds.
    tiles: Array  # (centre − origin) × scale.
    lightness: Array  # −∞ once a cluster is gone.
    origin: Array
    scale: float
    point: Array  # The centre in hand, and its copy.
    copy: Array
    nodes: Array  # A stack of the nodes still to be entered, and their lows.
    lows: Array

    def absorb(self, kept: int, gone: int, run: Any) -> None:
        move_center(self.centers, kept, gone)
        self.lightness[gone] = -math.inf
        _copy(self, kept)
        boxes, node, grew = self.tree.boxes, len(self.tree.spans) // 2 + kept // self.tree.leaf, True
        while node and grew:
            grew = False
            for f in range(len(self.point)):
                value, low, high = self.point[f], boxes[node, 0, f], boxes[node, 1, f]
                grew |= (value < low) | (value > high)
                boxes[node, 0, f], boxes[node, 1, f] = min(low, value), max(high, value)
            node //= 2

    def next_partner(self, i: int, born: Array) -> tuple[int, float, int]:
        tree, d, mine = self.tree, len(self.point), np.float64(self.lightness[i])
        blur, copy_square = _take_up(self, i)
        # Float32 moves a distance by about 2**-23 |copy|, which is covered as `BLUR` covers float64's rounding.
        padding, squared_scale = (1 + 2.0**-9 + d * 2.0**-22) / 2, self.scale * self.scale
        floor = min(2.0**-35 * copy_square + blur * squared_scale, 2.0**120) + d * 2.0**-120
        partner, best, ceiling, reach, n_leaves = i, math.inf, math.inf, math.inf, len(tree.spans) // 2
        # All under `searched` is done, or on the stack. It climbs to the root, taking in a sibling at each step.
        node = searched = n_leaves + i // tree.leaf
        low, height, n_read = 0.0, 0, 0
        while True:
            n_read += 4
            begin, end = item(tree.spans, 2 * node), item(tree.spans, 2 * node + 1)
            if begin < end and low <= ceiling * (mine + item(self.ranges, 2 * node + 1)) + blur:
                if node < n_leaves:
                    left, right = _to_box(self, 2 * node), _to_box(self, 2 * node + 1)
                    nearer = int(right < left)
                    self.nodes[height], self.lows[height] = 2 * node + 1 - nearer, max(left, right)
                    node, low, height = 2 * node + nearer, min(left, right), height + 1
                    continue
                n_read += end - begin
                for first in range(begin, end, _LANES):
                    shares = load(self.lightness, first) + mine
                    sums = _to_tile(self, first, shares * reach + floor)
                    near = bits(sums <= shares * reach + floor)
                    while near:
                        j = first + lowest(near)
                        cost = center_cost(self.centers, i, j) if j != i else math.inf
                        n_read += 4
                        if cost < best:
                            partner, best, ceiling = j, cost, cost * padding
                            reach = max(ceiling * squared_scale, 2.0**-90)  # Zero would not rule out what is gone.
                        near &= (near - 1) & bits(sums <= shares * reach + floor)
                if best == 0:
                    break
            if height:
                height -= 1
                node, low = self.nodes[height], self.lows[height]
            elif searched > 1:
                node, searched = searched ^ 1, searched // 2
                low = _to_box(self, node)
            else:
                break
        return partner, best, n_read * d


@inline
def _take_up(moving: _Moving, i: int) -> tuple[float, float]:
    """Fill `point` and `copy`. Return the most that rounding adds to a squared distance, and the copy's square."""
    anchor, offset = moving.centers.anchors[i], moving.centers.offsets[moving.centers.slots[i]]
    square = copy_square = 0.0
    for f in range(len(moving.point)):
        moving.point[f] = value = anchor[f] + offset[f]
        moving.copy[f] = scaled = (value - moving.origin[f]) * moving.scale
        square, copy_square = square + value * value, copy_square + scaled * scaled
    return BLUR * square, copy_square


@routine
def _copy(moving: _Moving, i: int) -> None:
    _take_up(moving, i)
    for f in range(len(moving.point)):
        moving.tiles[i // _LANES * len(moving.point) + f, i % _LANES] = moving.copy[f]
    moving.lightness[i] = 1 / moving.centers.sizes[i] if moving.centers.method == _WARD else 1.0


@kernel
def _copy_all(moving: _Moving) -> None:
    for i in range(len(moving.centers.sizes)):
        _copy(moving, i)


@inline
def _to_box(moving: _Moving, node: int) -> float:
    boxes, point, d, total = moving.tree.boxes, moving.point, len(moving.point), 0.0
    lows, highs, whole = 2 * node * d, (2 * node + 1) * d, d - d % WIDE_LANES
    if whole:
        totals = fill(total, 0)
        for f in range(0, whole, WIDE_LANES):
            gaps = max(max(load(boxes, lows + f) - load(point, f), load(point, f) - load(boxes, highs + f)), 0.0)
            totals += gaps * gaps
        total = lane_sum(totals)
    for f in range(whole, d):
        gap = item(point, f) - min(max(item(point, f), item(boxes, lows + f)), item(boxes, highs + f))
        total += gap * gap
    return total


@inline
def _to_tile(moving: _Moving, first: int, limits: Vector) -> Vector:
    """Return the squared distances to a tile, or lower bounds once they are all past their limits."""
    tiles, copy, d = moving.tiles, moving.copy, len(moving.copy)
    even = odd = fill(tiles, 0)
    for f in range(0, d - 1, 2):
        at = first * d + f * _LANES
        gaps, others = load(tiles, at) - item(copy, f), load(tiles, at + _LANES) - item(copy, f + 1)
        even, odd = even + gaps * gaps, odd + others * others
        if f % _GLANCE == _GLANCE - 2 and not bits(even + odd <= limits):
            break
    if d % 2:
        gaps = load(tiles, first * d + (d - 1) * _LANES) - item(copy, d - 1)
        even += gaps * gaps
    return even + odd


_PRUNED_FEATURES = 12


def center_round_pays(centers: Centers, n_pairs: int) -> bool:
    """A round rebuilds the tree. A merge in a run is cheap only while the tree's boxes rule most clusters out."""
    m, d = centers.anchors.shape
    return n_pairs >= (m / 16 if d <= _PRUNED_FEATURES else 16 + m / 512)
