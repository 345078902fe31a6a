"""The reduction that counts, or weighs, the rows within a radius."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.neighbors.traversal import Search, Wave, box_sums, possibly_within, surely_within, walk
from gpuclust.backends.numpy.pairwise.direct import precise, precise_error, reference
from gpuclust.backends.numpy.runtime.jit import compiled, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.atomics import add_to, count_bits, peek
from gpuclust.backends.numpy.simd.vector import Vector, bits, fill, item, lane_numbers, lanes, lowest, put, where
from gpuclust.backends.protocol import Array

_MOST_IN_A_LANE = 2.0**23  # Float32 counts exactly to twice this.
_MUTUAL_FROM = 24  # Features.
_SAMPLE = 64  # A first look for enough neighbours goes n / this far each way.
_NEVER = 2**63 - 1


def count(loop: Any, tree: Tree, bound: float, weights: Array | None, enough: int) -> Array:
    rows, n = tree.members, len(tree.members)
    running = np.zeros(0 if weights is None else n + 1, np.int64)
    if weights is not None:
        np.cumsum(weights, out=running[1:])
    plain = Count(np.zeros(n, np.int64), running, bound, enough, n, False)

    def run(reduction: Count, rows: Array, among: Tree) -> None:
        Search(loop, among, rows, at_home=True).run(_count, reduction)

    if weights is not None or (tree.boxes.size and loop.exact().width < _MUTUAL_FROM):
        run(plain, rows, tree)
        return plain.counts
    # These rows meet most others, so each pair should be met once. But a row that soon has enough need meet few.
    if enough < n:
        run(plain._replace(window=n // _SAMPLE), rows, tree)
        done = plain.counts >= enough
        rows, plain.counts[~done] = rows[~done], 0
        if done.any():
            run(plain, rows, tree.among(tree.members[done]))
    run(plain._replace(enough=_NEVER, mutual=True), rows, tree.among(rows))
    return plain.counts


@routine
def is_within(loop: Any, i: int, j: int, bound: float) -> bool:
    """Tell whether the reference sum of a direct loop's rows `i` and `j` is at most `bound`."""
    total = precise(loop, i, j)
    if abs(total - bound) <= total * precise_error(loop) + loop.abs_error:
        total = reference(loop, i, j)
    return total <= bound


@parallel_kernel
def _count(part: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, reduction: Count) -> None:
    walk(part, wave, loop, tree, rows, reduction)


@compiled
class Count(NamedTuple):
    """Unweighted rows that are surely inside add up in a vector. All else goes straight to `counts`.

    A lane that has enough is closed by an `outside` of minus infinity.
    """

    counts: Array
    running: Array  # The weight of the rows before each position, or empty if each weighs 1.
    bound: float
    enough: int
    window: int  # Leaves more positions away than this are left out.
    mutual: bool  # A tile meets no earlier rows, and counts itself for the later ones.

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        zero = fill(loop.x, 0)
        outside = where(lane_numbers(zero) < len(rows) - first, zero + possibly_within(loop, self.bound), -math.inf)
        return rows[first : first + lanes(zero)], zero + surely_within(loop, self.bound), outside, zero

    def enter(self, loop: Any, state: Any, tree: Any, trail: Any, node: int, low: Vector) -> Any:
        rows, inside, outside, tally = state
        outside = where(tally >= self.enough, -math.inf, outside)
        if bits(tally >= _MOST_IN_A_LANE):
            self.finish(loop, state, rows, 0, rows)
            tally = fill(tally, 0)
        near = bits(low <= outside)
        if near:
            begin, end, row = item(tree.spans, 2 * node), item(tree.spans, 2 * node + 1), item(rows, 0)
            head, tail = item(tree.members, begin), item(tree.members, end - 1)
            if head > row + self.window or tail < row - (0 if self.mutual else self.window):
                near = 0
            elif self.enough > tree.leaf and not self.mutual:
                whole = near if not near & bits(box_sums(loop, tree, node, trail, True) >= inside) else 0
                outside, near = self.credit(rows, whole, begin, end, outside), near ^ whole
        return (rows, inside, outside, tally), near != 0

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, inside, outside, tally = state
        if self.mutual and j < item(rows, 0):
            return state
        near = low <= outside
        doubtful, credited = bits(near & (high > inside)), 0
        sure = bits(near) & ~doubtful
        if len(self.running):
            credited = sure
        else:
            tally += where(near & (high <= inside), 1, 0)
        if doubtful | credited:
            while doubtful:
                lane = lowest(doubtful)
                doubtful &= doubtful - 1
                credited |= np.int64(is_within(loop.exact(), item(rows, lane), j, self.bound)) << lane
            outside = self.credit(rows, credited, j, j + 1, outside)
        if self.mutual and sure | credited and j > item(rows, len(rows) - 1):
            add_to(self.counts, j, count_bits(sure | credited))
        return rows, inside, outside, tally

    def credit(self, rows: Array, mask: int, begin: int, end: int, outside: Vector) -> Vector:
        """Count a run of members for the lanes in the mask."""
        weight = item(self.running, end) - item(self.running, begin) if len(self.running) else end - begin
        while mask:
            lane = lowest(mask)
            mask &= mask - 1
            closed = lane if self.raise_count(item(rows, lane), weight) >= self.enough else -1
            outside = where(lane_numbers(outside) == closed, -math.inf, outside)
        return outside

    def raise_count(self, row: int, weight: int) -> int:
        if self.mutual:
            add_to(self.counts, row, weight)
        else:
            put(self.counts, row, item(self.counts, row) + weight)
        return peek(self.counts, row)

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        for lane in range(len(state[0])):
            self.raise_count(item(state[0], lane), int(state[3][lane]))
