"""The reduction to each row's closest target in another group.

Threads share the groups' limits, which only fall. A seeker whose least weight is at most its group's final limit has
therefore ruled out no rival, and its answer does not depend on the timing.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.neighbors.traversal import MOST_LANES, Search, Wave, possibly_within, surely_within, walk
from gpuclust.backends.numpy.pairwise.direct import reference
from gpuclust.backends.numpy.runtime.jit import compiled, inline
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.atomics import differs, equals, exceeds, peek, swap_if
from gpuclust.backends.numpy.simd.vector import Vector, bits, fill, item, lanes, load, lowest, on_stack, put, where
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.neighbors import Candidates, Queries

_LAST_RANK = 2**31 - 1
_SPENT = -2  # No target, and none to be had from the list.


def closest(loop: Any, tree: Tree, seekers: Queries, targets: Candidates, at_home: bool) -> tuple[Array, Array]:
    found, weights, known = np.empty(len(seekers.rows), np.int32), np.empty(len(seekers.rows)), _filled(targets)
    # Without groups, whole nodes can tie at a seeker's floor, and their least ranks rule them out.
    ranks = known.ranks if targets.groups is None else known.ranks[:0]
    nodes = Candidates(tree.ranges(ranks), tree.ranges(known.groups), tree.ranges(known.floors))
    fields = known, nodes, seekers.groups, seekers.floors, seekers.limits, found, weights
    Search(loop, tree, seekers.rows, at_home).run(_closest, fields)
    return found, weights


@parallel_kernel
def _closest(part: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, fields: Any) -> None:
    walk(part, wave, loop, tree, rows, Closest(on_stack(rows, 2), on_stack(loop.x, 1), *fields))


def _filled(targets: Candidates) -> Candidates:
    """Compiled code takes an empty array for None."""
    ranks, groups, floors = targets
    return Candidates(ranks, ranks[:0] if groups is None else groups, np.empty(0) if floors is None else floors)


@compiled
class Closest(NamedTuple):
    """The state holds the greatest low that can still matter, and the least low of any other group's row or node."""

    marks: Array  # For each lane its group and then, once it is down to its own floor, the rank to beat.
    scratch: Array
    targets: Any
    nodes: Any  # The `Tree.ranges` of the targets.
    groups: Array
    floors: Array
    limits: Array
    found: Array
    weights: Array

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        for lane in range(lanes(loop.x)):
            at = min(first + lane, len(rows) - 1)
            put(self.found, at, -1)
            put(self.weights, at, math.inf)
            put(self.marks, lane, item(self.groups, at))
            put(self.marks, MOST_LANES + lane, _LAST_RANK if at == first + lane else -1)
            put(self.scratch, lane, possibly_within(loop, peek(self.limits, item(self.groups, at))))
        return rows, first, load(self.scratch, 0), fill(loop.x, math.inf)

    def enter(self, loop: Any, state: Any, tree: Any, trail: Any, node: int, low: Vector) -> Any:
        (rows, first, ceiling, least), (ranks, groups, floors) = state, self.nodes
        low, rank = max(low, _or_else(floors, 2 * node, 0.0)), _or_else(ranks, 2 * node, 0)
        group = _or_else(groups, 2 * node, -1)
        group = group if group == _or_else(groups, 2 * node + 1, -1) else -1
        foreign = differs(self.marks, 0, group, low)
        if bits(foreign & (low <= ceiling) & exceeds(self.marks, MOST_LANES, rank, low)):
            return state, True
        return (rows, first, ceiling, min(where(foreign, low, math.inf), least)), False

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        (rows, first, ceiling, least), known = state, self.targets
        foreign = differs(self.marks, 0, _or_else(known.groups, j, -1), low)
        floor = _or_else(known.floors, j, 0.0)
        low = max(low, floor)
        near = bits(foreign & (low <= ceiling))
        if near:
            rank = item(known.ranks, j)
            near &= bits(exceeds(self.marks, MOST_LANES, rank, low))
            while near:
                lane = lowest(near)
                at, group = first + lane, item(self.marks, lane)
                weight = max(item(self.floors, at), floor)
                if high[lane] > surely_within(loop, weight):
                    weight = max(weight, reference(loop.exact(), item(rows, at), j))
                best = item(self.weights, at)
                if weight < best or (weight == best and rank < item(known.ranks, item(self.found, at))):
                    put(self.found, at, j)
                    put(self.weights, at, weight)
                    put(self.marks, MOST_LANES + lane, rank if weight == item(self.floors, at) else _LAST_RANK)
                    limit = possibly_within(loop, _lower(self.limits, group, weight))
                    ceiling = where(equals(self.marks, 0, group, low), limit, ceiling)
                near &= (near - 1) & bits(low <= ceiling)
        return rows, first, ceiling, min(where(foreign, low, math.inf), least)

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        least = (
            min(state[3], 2.0**127 if loop.x.itemsize == 4 else math.inf) * (1 - 2 * loop.rel_error) - loop.abs_error
        )
        for lane in range(min(lanes(least), len(rows) - first)):
            at = first + lane
            limit = peek(self.limits, item(self.groups, at))
            if item(self.weights, at) > limit:
                put(self.found, at, -1)
                put(self.weights, at, max(least[lane], limit, item(self.floors, at)))


def recall(lists: tuple[Array, Array], targets: Candidates, found: Array, weights: Array, limits: Array) -> None:
    parallel_for(_recall, len(found), 300, lists, _filled(targets), found, weights, limits)


@parallel_kernel
def _recall(part: Range, lists: Any, targets: Any, found: Array, weights: Array, limits: Array) -> None:
    (listed, sums), (ranks, groups, floors) = lists, targets
    k = listed.shape[1]
    for row in range(part.start, part.stop):
        group, target, best = item(groups, row), item(found, row), item(weights, row)
        if target == _SPENT:
            continue
        if target >= 0 and item(groups, target) != group:
            _lower(limits, group, best)
            continue
        put(found, row, _SPENT)
        floor = _or_else(floors, row, 0.0)
        reach = max(item(sums, row * k + k - 1), floor) if k < len(found) else math.inf
        if best > reach:  # The list has failed before.
            continue
        target, best = _SPENT, math.inf
        for at in range(row * k, row * k + k):
            other = item(listed, at)
            if item(groups, other) != group:
                weight = max(item(sums, at), floor)
                if weight > best:
                    break
                weight = max(weight, _or_else(floors, other, 0.0))
                if weight < best or (weight == best and item(ranks, other) < item(ranks, target)):
                    target, best = other, weight
        _lower(limits, group, best)
        put(found, row, target if best <= reach else min(target, -1))
        put(weights, row, min(best, reach))


def hopeful(groups: Array, found: Array, weights: Array, limits: Array, answered: bool) -> Array:
    chosen = np.empty(len(groups), np.bool_)
    parallel_for(_hopeful, len(groups), 40, groups, found, weights, limits, answered, chosen)
    return chosen.nonzero()[0].astype(np.int32)


@parallel_kernel
def _hopeful(
    part: Range, groups: Array, found: Array, weights: Array, limits: Array, answered: bool, chosen: Array
) -> None:
    for row in range(part.start, part.stop):
        within = item(weights, row) <= item(limits, item(groups, row))
        chosen[np.uint64(row)] = within & ((item(found, row) >= 0) == answered)


@inline
def _or_else(values: Array, at: int, default: Any) -> Any:
    return item(values, at) if len(values) else default


@inline
def _lower(limits: Array, group: int, weight: float) -> float:
    """Lower a limit to `weight` at most, and return it."""
    limit = peek(limits, group)
    while weight < limit and not swap_if(limits, group, limit, weight):
        limit = peek(limits, group)
    return min(weight, limit)
