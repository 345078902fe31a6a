"""The reduction to each row's k nearest.

Each lane keeps k low highs, whose greatest is its *ceiling*, and the tile logs the rows whose low is under that. Few of
those still are at the end, and only they take a reference sum.

Keeping the k least highs in order would cost k for each new one. So a long list is cut into *bins*, which take the
new highs in turn, and each keep their own least. That leaves the ceiling a little higher.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.neighbors.kdtree import Tree
from gpuclust.backends.numpy.neighbors.topk import Pool, offer, reopen, write_best
from gpuclust.backends.numpy.neighbors.traversal import Search, Wave, walk
from gpuclust.backends.numpy.runtime.jit import compiled, inline, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.vector import Vector, aligned, bits, fill, item, lanes, load, put, store
from gpuclust.backends.protocol import Array

_LOG = 4096
_DEPTH = 24


def smallest(loop: Any, tree: Tree, ranks: Array, rows: Array, k: int, at_home: bool) -> tuple[Array, Array]:
    found, sums = np.empty((len(rows), k), np.int32), np.empty((len(rows), k))
    search, depth = Search(loop, tree, rows, at_home, kept=k), math.ceil(k / math.ceil(k / _DEPTH))
    n_highs, room = math.ceil(k / depth) * depth, min(_LOG + 8 * k, len(loop.y)) + tree.leaf + 1
    workers, n_vectors = search.workers, n_highs + tree.leaf + 1 + room
    vectors = aligned(workers * n_vectors, loop.x.dtype).reshape(workers, n_vectors, -1)
    scratch = vectors, n_highs, np.empty((workers, 2, room), np.int32), Pool.of((workers,), k + room, ranks)
    search.run(_smallest, found, sums, depth, scratch)
    return found, sums


@parallel_kernel
def _smallest(
    part: Range, wave: Wave, loop: Any, tree: Tree, rows: Array, found: Array, sums: Array, depth: int, scratch: Any
) -> None:
    (vectors, n_highs, logged, pools), worker = scratch, part.worker
    own, pool = vectors[worker], Pool(pools.rows[worker], pools.sums[worker], pools.ranks, pools.ends[worker])
    highs, fresh, lows = own[:n_highs], own[n_highs : n_highs + tree.leaf + 1], own[n_highs + tree.leaf + 1 :]
    walk(part, wave, loop, tree, rows, Smallest(found, sums, depth, highs, fresh, lows, logged[worker], pool))


@compiled
class Smallest(NamedTuple):
    """The state ends in the log's length, the fresh highs, the length of the lists, and the bin whose turn it is."""

    found: Array
    sums: Array
    depth: int  # Of a bin.
    highs: Array
    fresh: Array  # The highs that the last leaf logged. They wait, so that logging takes no branch.
    lows: Array  # The log: the lows of a row, and its position in the first line of `logged`.
    logged: Array  # The second line is for one lane's candidates.
    pool: Pool

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        far = fill(self.highs, math.inf)
        for place in range(len(self.highs)):
            store(self.highs, place * lanes(far), far)
        return rows, first, far, 0, 0, 0, 0

    def enter(self, loop: Any, state: Any, tree: Any, trail: Any, node: int, low: Vector) -> Any:
        rows, first, ceiling, length, n_fresh, listed, turn = state
        if n_fresh:
            ceiling, turn = _take_in(loop, self, n_fresh, turn)
            if length + len(self.fresh) > len(self.lows):
                _settle(loop.exact(), self, rows, first, ceiling, length, listed)
                length, listed = 0, self.found.shape[1]
        return (rows, first, ceiling, length, 0, listed, turn), bits(low <= ceiling) != 0

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, first, ceiling, length, n_fresh, listed, turn = state
        store(self.lows, length * lanes(low), low)
        store(self.fresh, n_fresh * lanes(low), high)
        put(self.logged, length, j)
        stays = bits(low <= ceiling) != 0
        return rows, first, ceiling, length + stays, n_fresh + stays, listed, turn

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        length, n_fresh, listed, turn = state[3:]
        _settle(loop.exact(), self, rows, first, _take_in(loop, self, n_fresh, turn)[0], length, listed)


@inline
def _take_in(loop: Any, kept: Smallest, n_fresh: int, turn: int) -> tuple[Vector, int]:
    """Insert fresh highs, two to a bin. Return the greatest low that can still enter a list, and the next turn."""
    highs, fresh, depth, n_lanes = kept.highs, kept.fresh, kept.depth, lanes(kept.highs)
    store(fresh, n_fresh * n_lanes, fill(highs, math.inf))
    for entry in range(0, n_fresh, 2):
        a, b = load(fresh, entry * n_lanes), load(fresh, (entry + 1) * n_lanes)
        for place in range(turn, turn + depth):
            high = load(highs, place * n_lanes)
            high, a = min(a, high), max(a, high)
            high, b = min(b, high), max(b, high)
            store(highs, place * n_lanes, high)
        turn = turn + depth if turn + depth < len(highs) else 0
    ceiling, last = load(highs, (depth - 1) * n_lanes), 2 * depth - 1
    while last < len(highs):
        ceiling, last = max(load(highs, last * n_lanes), ceiling), last + depth
    return ceiling * (1 + 3 * loop.rel_error) + 3 * loop.abs_error, turn


@routine
def _settle(loop: Any, kept: Smallest, rows: Array, first: int, ceiling: Vector, length: int, listed: int) -> None:
    """Move what is left under the ceiling from the log to the rows' lists, which hold `listed` so far: none or k."""
    lows, logged, candidates, n_lanes = kept.lows, kept.logged[0], kept.logged[1], lanes(ceiling)
    left = 0
    for entry in range(length):
        low = load(lows, entry * n_lanes)
        store(lows, left * n_lanes, low)
        put(logged, left, item(logged, entry))
        left += bits(low <= ceiling) != 0
    for lane in range(min(n_lanes, len(rows) - first)):
        count, limit = 0, ceiling[lane]
        for entry in range(left):
            put(candidates, count, item(logged, entry))
            count += item(lows, entry * n_lanes + lane) <= limit
        reopen(kept.pool, listed, kept.found, kept.sums, first + lane)
        for c in range(0, count, 4):
            totals = _four_references(loop, item(rows, first + lane), candidates, c, count - 1)
            for i in range(4):
                offer(kept.pool, listed + c + i, item(candidates, c + i), totals[i])
        write_best(kept.pool, listed + count, kept.found, kept.sums, first + lane)


@inline
def _four_references(loop: Any, i: int, others: Array, start: int, last: int) -> tuple[float, float, float, float]:
    """A reference sum is one long chain of additions, so four take no longer than one."""
    d, y = loop.width, loop.y
    j0, j1 = item(others, start), item(others, min(start + 1, last))
    j2, j3 = item(others, min(start + 2, last)), item(others, min(start + 3, last))
    t0 = t1 = t2 = t3 = 0.0
    for f in range(d):
        a = np.float64(item(loop.x, i * d + f))
        t0, t1 = loop.term(t0, a, np.float64(item(y, j0 * d + f))), loop.term(t1, a, np.float64(item(y, j1 * d + f)))
        t2, t3 = loop.term(t2, a, np.float64(item(y, j2 * d + f))), loop.term(t3, a, np.float64(item(y, j3 * d + f)))
    return (
        loop.close_pair(t0, i, j0),
        loop.close_pair(t1, i, j1),
        loop.close_pair(t2, i, j2),
        loop.close_pair(t3, i, j3),
    )
