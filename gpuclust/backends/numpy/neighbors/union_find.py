"""The reduction that joins the rows within a radius, in a union-find forest that all threads share.

A root is only ever hung under a lower one, by compare-and-swap. So whatever the timing, each tree ends up as one
connected component with its first row at the root, and anything once read from the forest stays true of it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.neighbors.radius_count import is_within
from gpuclust.backends.numpy.neighbors.traversal import Search, Wave, possibly_within, surely_within, walk
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.atomics import differs, peek, swap_if
from gpuclust.backends.numpy.simd.vector import Vector, bits, fill, item, lanes, lowest, on_stack, put
from gpuclust.backends.protocol import Array


def link(loop: Any, tree: Tree, bound: float) -> Array:
    rows, parents, united = tree.members, np.arange(len(loop.y), dtype=np.int32), np.zeros(len(tree.spans), np.int32)
    Search(loop, tree, rows, at_home=True).run(_link, parents, united, bound)
    flatten(parents)
    return parents if len(rows) == len(parents) else parents.take(rows)


@parallel_kernel
def _link(
    part: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, parents: Array, united: Array, bound: float
) -> None:
    walk(part, wave, loop, tree, rows, Link(parents, united, on_stack(rows, 1), bound))


@kernel
def flatten(parents: Array) -> None:
    for row in range(len(parents)):
        put(parents, row, item(parents, item(parents, row)))


@compiled
class Link(NamedTuple):
    """A tile meets only the rows up to its own. Most are joined up already, and whole nodes of them are skipped."""

    parents: Array
    united: Array  # For each node, whether its members are known to be in one tree.
    roots: Array  # Of the tile in hand, as last seen.
    bound: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        last = min(first + lanes(loop.x), len(rows)) - 1
        for lane in range(lanes(loop.x)):
            put(self.roots, lane, shared_root(self.parents, item(rows, min(first + lane, last))))
        inside, outside = surely_within(loop, self.bound), possibly_within(loop, self.bound)
        return rows[first : last + 1], fill(loop.x, inside), fill(loop.x, outside)

    def enter(self, loop: Any, state: Any, tree: Any, trail: Any, node: int, low: Vector) -> Any:
        rows, near = state[0], low <= state[2]
        head = item(tree.members, item(tree.spans, 2 * node))
        if head >= item(rows, len(rows) - 1) or not bits(near):
            return state, False
        if _is_united(self.parents, self.united, tree.members, tree.spans, node, item(rows, 0)):
            return state, bits(near & differs(self.roots, 0, shared_root(self.parents, head), low)) != 0
        return state, True

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, inside, outside = state
        apart = bits((low <= outside) & differs(self.roots, 0, peek(self.parents, j), low)) & ((1 << len(rows)) - 1)
        if apart:
            root, sure = shared_root(self.parents, j), bits(high <= inside)
            while apart:
                lane = lowest(apart)
                apart &= apart - 1
                mine = shared_root(self.parents, item(self.roots, lane))
                if mine != root and (sure >> lane & 1 or is_within(loop.exact(), item(rows, lane), j, self.bound)):
                    mine = root = unite(self.parents, mine, root)
                put(self.roots, lane, mine)
            for lane in range(len(rows), lanes(low)):
                put(self.roots, lane, item(self.roots, len(rows) - 1))
        return state

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        pass


@inline
def _is_united(parents: Array, united: Array, members: Array, spans: Array, node: int, before: int) -> bool:
    """Tell whether a node's members are in one tree. Only those `before` a row have had their turn to be."""
    if peek(united, node):
        return True
    begin, end = item(spans, 2 * node), item(spans, 2 * node + 1)
    return item(members, end - 1) < before and _check(parents, united, members, spans, node, begin, end)


@routine
def _check(parents: Array, united: Array, members: Array, spans: Array, node: int, begin: int, end: int) -> bool:
    root = shared_root(parents, item(members, begin))
    if 2 * node >= len(spans):
        for i in range(begin + 1, end):
            if shared_root(parents, item(members, i)) != root:
                return False
    else:
        middle = item(spans, 4 * node + 1)
        if (begin < middle and not peek(united, 2 * node)) or (middle < end and not peek(united, 2 * node + 1)):
            return False
        if shared_root(parents, item(members, end - 1)) != root:
            return False
    put(united, node, 1)
    return True


@inline
def shared_root(parents: Array, row: int) -> int:
    """Any ancestor is a right parent for a row that is not a root, so shortening the path needs no lock."""
    root = peek(parents, row)
    above = peek(parents, root)
    if above != root:
        while above != root:
            higher = peek(parents, above)
            if higher != above:
                put(parents, root, higher)
            root, above = above, higher
        put(parents, row, root)
    return root


@inline
def unite(parents: Array, a: int, b: int) -> int:
    while a != b and not swap_if(parents, max(a, b), max(a, b), min(a, b)):
        a, b = shared_root(parents, a), shared_root(parents, b)
    return min(a, b)
