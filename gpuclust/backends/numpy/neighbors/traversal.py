"""The index walk: a tile of rows goes through a k-d tree together, and meets the leaves that any of them needs.

It takes the loops and reductions of `tiles.sweep`, and asks one thing more of a reduction:

- `enter(loop, state, tree, trail, node, low)` returns the new state, and whether to open the node. `low` stands for the
  lows of all its rows.

So few features and many differ only in the loop that runs in the leaves, and in how much the boxes rule out.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.pairwise.direct import RUN, pair_work
from gpuclust.backends.numpy.pairwise.tiles import meet, pack
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    Range,
    parallel_for,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    Vector,
    aligned,
    fill,
    item,
    lane_sum,
    lanes,
    load,
    on_stack,
    put,
    store,
)
from gpuclust.backends.protocol import Array

MOST_LANES = VECTOR_BYTES // 4
_DEEPEST = 34
_WAVE_SECONDS = 0.2
_WAVE_TERMS = 6e8  # Of whole vectors, for each worker. They take under a second.
_LINE = 16  # Items that keep the workers' cache lines apart.
_PIECES = 16  # Of a wave, for each worker. Rows differ widely in cost.


class Wave(NamedTuple):
    """Some of the rows of a search, and the two parts of a `Trail` for each worker."""

    offset: int  # The row from which shares count.
    at_home: bool  # Whether the rows are the tree's own, so that each tile can start from its own leaf.
    tiles: Array
    given: Array
    allowances: Array  # The rows that each worker's tiles may still meet in this wave.
    done: Array  # For each tile of the search.


class Trail(NamedTuple):
    """The rows in hand."""

    tile: Array
    given: Array  # The same rows as they were given, if the loop reads others. Float64 takes two tiles.


class Search:
    """A walk for each of `rows`, which keeps about `kept` others. Scratch space is needed for `workers` threads."""

    def __init__(self, loop: Any, tree: Tree, rows: Array, at_home: bool, kept: int = 0) -> None:
        self._arguments, self._at_home, self._cost = (loop, tree, rows), at_home, pair_work(loop) + kept + 20
        met = min(len(loop.y), (kept + 64) * 2 ** min(loop.exact().width, 30))  # A guess, which only sets the workers.
        self._work_each = met * self._cost
        self.workers = workers_for(len(rows) * self._work_each)

    def run(self, task: Callable[..., None], *args: Any) -> None:
        """Spread `task(span, wave, loop, tree, rows, *args)` over the rows.

        What a row costs is known only once it has been searched. So that Ctrl-C is heard, the first wave has as few
        rows as the worst case allows, and waves grow while they prove quick. A long one may then run into dear rows,
        so a worker that has used up its allowance leaves the other tiles to the next wave.
        """
        (loop, _, rows), workers = self._arguments, self.workers
        tiles, source = (
            aligned(workers * loop.x.shape[1], loop.x.dtype).reshape(workers, loop.x.shape[1], -1),
            loop.exact(),
        )
        given = tiles[:, None]
        if loop.is_filter():
            given = aligned(workers * 2 * source.width, source.x.dtype).reshape(workers, 2, source.width, -1)
        n_lanes, allowances = tiles.shape[2], np.empty(workers * _LINE, np.int64)
        done = np.zeros(-(-len(rows) // n_lanes) + 1, np.bool_)  # The last is never set, and ends the scan below.
        start, least, size = 0, workers * MOST_LANES, workers * MOST_WORK / (len(loop.y) * self._cost)
        while start < len(rows):
            began, count = time.perf_counter(), min(least * math.ceil(size / least), len(rows) - start)
            most = count / (workers * _PIECES) if workers > 1 else count
            allowances.fill(math.ceil(_WAVE_TERMS / self._cost))
            arguments = Wave(start, self._at_home, tiles, given, allowances, done), *self._arguments, *args
            parallel_for(task, count, self._work_each, *arguments, workers=workers, most=most, multiple=MOST_LANES)
            size = count * min(8, _WAVE_SECONDS / (time.perf_counter() - began + 1e-9))
            start += n_lanes * int(done[start // n_lanes :].argmin())


@inline
def walk(span: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, reduction: Any) -> None:
    """Reduce the distances from a share of `loop.x[rows]` to the tree's members, which are rows of `loop.y`."""
    trail = Trail(wave.tiles[span.worker], wave.given[span.worker])
    tile, n_lanes, members, n_leaves = trail.tile, lanes(trail.tile), tree.members, len(tree.spans) // 2
    nodes, lows = on_stack(rows, _DEEPEST), on_stack(tile, _DEEPEST)  # The nodes still to be entered, and their lows.
    for first in range(wave.offset + span.start, wave.offset + span.stop, n_lanes):
        allowance = item(wave.allowances, span.worker * _LINE)
        if allowance <= 0 or wave.done[first // n_lanes]:
            continue
        pack(loop.x, rows, first, tile)
        if loop.is_filter():
            for part in range(n_lanes // lanes(trail.given)):
                pack(loop.exact().x, rows, first + part * lanes(trail.given), trail.given[part])
        state = reduction.start(loop, rows, first)
        # All under `searched` is done, or on the stack. It climbs to the root, taking in a sibling at each step.
        node = searched = n_leaves + item(rows, first) // tree.leaf if wave.at_home else 1
        low, height = fill(tile, 0), 0
        while True:
            begin, end = np.int64(item(tree.spans, 2 * node)), np.int64(item(tree.spans, 2 * node + 1))
            opened = False
            if begin < end:
                state, opened = reduction.enter(loop, state, tree, trail, node, low)
            if opened and node < n_leaves:
                node, height = 2 * node, height + 1
                left, right = box_sums(loop, tree, node, trail, False), box_sums(loop, tree, node + 1, trail, False)
                nearer = np.int64(lane_sum(right - left) < 0)
                put(nodes, height - 1, node + 1 - nearer)
                store(lows, (height - nearer) * n_lanes, left)
                store(lows, (height - 1 + nearer) * n_lanes, right)
                node, low = node + nearer, load(lows, height * n_lanes)
                continue
            if opened:
                state = meet(loop, reduction, state, tile, members[begin:end])
                allowance -= end - begin
            if height:
                height -= 1
                node, low = np.int64(item(nodes, height)), load(lows, height * n_lanes)
            elif searched > 1:
                node, searched = searched ^ 1, searched // 2
                low = box_sums(loop, tree, node, trail, False)
            else:
                break
        reduction.finish(loop, state, rows, first, members)
        put(wave.allowances, span.worker * _LINE, allowance)
        wave.done[first // n_lanes] = True


@inline
def box_sums(loop: Any, tree: Tree, node: int, trail: Trail, farthest: bool) -> Vector:
    """Return what stands for the lows of all a node's rows or, with `farthest`, for their highs."""
    source, n_lanes, step = loop.exact(), lanes(trail.tile), lanes(trail.given)
    # One long sum rounds more than the runs that a loop's slack allows for.
    slack = source.rel_error * (source.width // RUN + loop.is_filter())
    factor, shift = (1 + 2 * slack, source.abs_error) if farthest else (1 - slack, -source.abs_error)
    if not loop.is_filter():
        total = _to_box(loop, tree.boxes, node, trail.tile, farthest)
        return total * factor if slack else total
    joined = on_stack(trail.tile, 1)
    for part in range(n_lanes // step):
        total = _to_box(source, tree.boxes, node, trail.given[part], farthest)
        store(joined, part * step, total * factor + shift)
    return load(joined, 0)


@inline
def _to_box(loop: Any, boxes: Array, node: int, tile: Array, farthest: bool) -> Vector:
    d = boxes.shape[2]
    total = fill(tile, math.inf if farthest and d == 0 else 0)
    for f in range(d):
        column = load(tile, f * lanes(tile))
        low, high = item(boxes, 2 * node * d + f), item(boxes, (2 * node + 1) * d + f)
        if farthest:
            total = loop.term(total, max(column - low, high - column), 0.0)
        else:
            total = loop.term(total, column, min(max(column, low), high))
    return total


@inline
def surely_within(loop: Any, bound: float) -> float:
    """Return the greatest high that proves a reference sum to be at most `bound`."""
    return (bound - loop.abs_error) * (1 - loop.rel_error)


@inline
def possibly_within(loop: Any, bound: Vector) -> Vector:
    """Return the greatest low that allows a reference sum of at most `bound`."""
    return (bound + loop.abs_error) * (1 + 2 * loop.rel_error)
