"""Draws in proportion to the squared distance from a growing set of seeds.

Costs are added up over fixed blocks of rows, so a draw picks a block and then a row in it. A step scores all the
candidates in one pass, and notes which rows each might win. Transposing a tile takes longer than meeting so few
candidates, so the tiles are kept from step to step where that pays.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import direct, precise, real_of
from gpuclust.backends.numpy.pairwise.dot_filter import Operands, Product
from gpuclust.backends.numpy.pairwise.tiles import add_up, pack
from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel
from gpuclust.backends.numpy.runtime.memory import can_spare
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.atomics import append_lanes
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    aligned,
    bits,
    fill,
    item,
    lane_sum,
    lanes,
    load,
    load_wide,
    on_stack,
    prefetch,
    put,
    store,
)
from gpuclust.backends.protocol import Array

_BLOCK = 1024
_MOST_TILES = _BLOCK // WIDE_LANES
_AT_ONCE = 16  # Candidates in one pass over a block.
_INDICES = np.empty(0, np.int32)  # Tells `on_stack` the dtype.
_AHEAD = 16  # Rows that are fetched before their turn.


def plusplus(x: Array, weights: Array | None, first: int) -> Seeds:
    return Seeds(x, weights, first)


class State(NamedTuple):
    """For each row, in blocks that are padded with rows of no cost; and for each block, the sum of its costs."""

    closest: Array  # The squared distance to the nearest seed.
    weights: Array  # Empty if all are 1.
    costs: Array


class Seeds:
    def __init__(self, x: Array, weights: Array | None, first: int) -> None:
        n, n_blocks = len(x), -(-len(x) // _BLOCK)
        closest, scaled = np.zeros(n_blocks * _BLOCK, real_of(x)), np.empty(0, real_of(x))
        closest[:n] = math.inf
        if weights is not None:
            scaled = np.zeros_like(closest)
            scaled[:n] = weights / weights.max()
        self.state, self.first, self.n_seeds = State(closest, scaled, np.empty(n_blocks)), first, 1
        self.loop: Any = direct(x, x)
        self.tiles: Array = None
        self._adopt(first, np.full((n_blocks, 1, _MOST_TILES), 2**32 - 1, np.uint32), 0, for_good=True)

    def draw(self, uniforms: Array) -> Array:
        drawn = np.empty(len(uniforms), np.int32)
        _draw(uniforms, self.state, self.first, drawn)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        seeds, wins, (least, most) = candidates.tolist(), *self._score(candidates)
        bar = max(least)
        close = {seed: seeds.index(seed) for seed, gain in zip(seeds, most, strict=True) if gain >= bar}
        if len(close) > 1 and isinstance(self.loop, Product):  # The filter cannot tell these apart.
            least = [-math.inf] * len(seeds)
            for seed, c in close.items():
                least[c] = float(self._adopt(seed, wins, c, for_good=False).sum())
        best = least.index(max(least))
        self._adopt(seeds[best], wins, best, for_good=True)
        self.n_seeds += 1
        if len(close) > max(2, len(seeds) // 2) and least[best] > 0 and isinstance(self.loop, Product):
            self.loop, self.tiles = self.loop.exact(), None  # These rows lie too far from the filter's origin.
        return candidates[best : best + 1]

    def _score(self, candidates: Array) -> tuple[Array, list[list[float]]]:
        """Return the lanes of each tile that each candidate might win, and bounds below and above on their gains."""
        (n, d), m, n_blocks = self.loop.exact().x.shape, len(candidates), len(self.state.costs)
        if fresh := self.tiles is None:
            many_steps = m >= 4  # Callers try 2 + ln k candidates.
            if many_steps and self.n_seeds == 1 and d * real_of(self.loop.x).itemsize >= 128 and n >= 512:
                self.loop = Operands.for_decisions(x := self.loop.x).between(x, x)
            # Wide rows that outgrow the cache are transposed while they are awaited, so their copy pays back slowly.
            pays = many_steps and (m > 4 or self.loop.width < 12 or self.loop.x.nbytes < 2**25)
            pays &= self.loop.exact().x.dtype.kind == "f"  # The tiles would dwarf integers.
            self.workers, self.keeps = workers_for(n * _work(d, m)), pays and can_spare(self.loop.x.nbytes)
            columns, n_lanes = self.loop.x.shape[1], VECTOR_BYTES // real_of(self.loop.x).itemsize
            n_tiles = -(-n // n_lanes) if self.keeps else self.workers
            self.tiles = aligned(n_tiles * columns, real_of(self.loop.x)).reshape(n_tiles, columns, n_lanes)
        gains, wins = np.empty((n_blocks, m, 2)), np.empty((n_blocks, m, _MOST_TILES), np.uint32)
        operands = self.loop, self.state, self.tiles, self.keeps, fresh or not self.keeps, candidates, gains, wins
        parallel_for(_score, n_blocks, min(n, _BLOCK) * _work(self.loop.width, m), *operands, workers=self.workers)
        return wins, np.add.reduce(gains).T.tolist()

    def _adopt(self, seed: int, wins: Array, candidate: int, for_good: bool) -> Array:
        """Return what a candidate gains in each block from the rows that it might win, or hand those over for good."""
        exact, gains, n_lanes = self.loop.exact(), np.empty(len(wins)), VECTOR_BYTES // real_of(self.loop.x).itemsize
        work = min(len(exact.x), _BLOCK) * (20 + 15 * (exact.width + 16) / self.n_seeds)
        parallel_for(_adopt, len(wins), work, exact, self.state, seed, for_good, wins, candidate, n_lanes, gains)
        return gains


def _work(width: int, n_candidates: int) -> float:
    return (width + 4) * (n_candidates + 4)


@parallel_kernel
def _score(
    part: Range,
    loop: Any,
    state: State,
    tiles: Array,
    keeps: bool,
    packs: bool,
    candidates: Array,
    gains: Array,
    wins: Array,
) -> None:
    """`tiles` has room for all the rows if it `keeps` them, and otherwise for a tile at each worker."""
    for block in range(part.start, part.stop):
        own = tiles[block * (_BLOCK // lanes(tiles)) :] if keeps else tiles[part.worker : part.worker + 1]
        for done in range(0, len(candidates), _AT_ONCE):
            some = candidates[done : done + _AT_ONCE]
            _score_block(loop, state, block * _BLOCK, own, keeps, packs, some, gains[block, done:], wins[block, done:])


@inline
def _score_block(
    loop: Any, state: State, start: int, tiles: Array, keeps: bool, packs: bool, some: Array, gains: Array, wins: Array
) -> None:
    totals, most, least = on_stack(tiles, _AT_ONCE), on_stack(tiles, _AT_ONCE), on_stack(tiles, _AT_ONCE)
    rows, n_lanes = on_stack(some, _MOST_TILES)[: min(_BLOCK, len(loop.x) - start)], lanes(tiles)
    for position in range(len(rows) if packs else 0):
        put(rows, position, start + position)
    for c in range(len(some)):
        store(most, c * n_lanes, fill(tiles, 0))
        store(least, c * n_lanes, fill(tiles, 0))
    for t in range((len(rows) + n_lanes - 1) // n_lanes):
        tile = tiles[np.uint64(t * keeps)]
        if packs:
            pack(loop.x, rows, t * n_lanes, tile)
        add_up(loop, tile, some, totals)
        closest = _load_like(tiles, state.closest, start + t * n_lanes)
        weights = _load_like(tiles, state.weights, start + t * n_lanes) if len(state.weights) else fill(tiles, 1)
        for c in range(len(some)):
            at = c * n_lanes
            low, high = loop.bounds(load(totals, at), tile, as_index(item(some, c)))
            if loop.is_filter():
                low, high = (
                    low - loop.abs_error,
                    high + loop.abs_error,
                )  # Squares of float64 rows can vanish in the filter.
                store(least, at, load(least, at) + weights * max(closest - high, 0))
            store(most, at, load(most, at) + weights * max(closest - low, 0))
            put(wins, c * _MOST_TILES + t, bits(low < closest))
    for c in range(len(some)):
        put(gains, 2 * c, lane_sum(load(least if loop.is_filter() else most, c * n_lanes)))
        put(gains, 2 * c + 1, lane_sum(load(most, c * n_lanes)))


@inline
def _load_like(tiles: Array, values: Array, first: int) -> Vector:
    """Load a value for each row of a tile, in the tiles' dtype: the filter's is float32 even for float64 rows."""
    converted = on_stack(tiles, 1)
    for lane in range(0, lanes(tiles), lanes(values)):
        store(converted, lane, load(values, first + lane))
    return load(converted, 0)


@parallel_kernel
def _adopt(
    part: Range, loop: Any, state: State, seed: int, for_good: bool, wins: Array, c: int, n_lanes: int, gains: Array
) -> None:
    flagged = on_stack(_INDICES, _MOST_TILES)  # Twice the room that a block needs.
    for block in range(part.start, part.stop):
        start, end, count, gain = block * _BLOCK, min(len(loop.x), (block + 1) * _BLOCK), as_index(0), 0.0
        for t in range((end - start + n_lanes - 1) // n_lanes):
            first, won = start + t * n_lanes, as_index(item(wins, (block * wins.shape[1] + c) * _MOST_TILES + t))
            count = append_lanes(flagged, count, first, won & ((1 << min(n_lanes, end - first)) - 1), n_lanes)
        for position in range(count):
            i, ahead = as_index(item(flagged, position)), as_index(item(flagged, min(position + _AHEAD, count - 1)))
            prefetch(loop.x, ahead * loop.width)
            prefetch(loop.x, (ahead + 1) * loop.width - 1)
            before = np.float64(item(state.closest, i))
            after = min(before, precise(loop, i, seed))
            gain += (before - after) * _weight(state, i)
            if for_good:
                put(state.closest, i, after)
        gains[block] = gain
        if for_good and count:
            total, ones = fill(gains, 0), fill(gains, 1)
            for i in range(start, start + _BLOCK, WIDE_LANES):
                total += load_wide(state.closest, i) * (load_wide(state.weights, i) if len(state.weights) else ones)
            state.costs[block] = lane_sum(total)


@inline
def _weight(state: State, i: int) -> float:
    return item(state.weights, i) if len(state.weights) else 1.0


@kernel
def _draw(uniforms: Array, state: State, fallback: int, drawn: Array) -> None:
    costs, total = state.costs, 0.0
    for block in range(len(costs)):
        total += costs[block]
    for t in range(len(uniforms)):
        # Where rounding leaves the target past the end, the last block and row with any cost take it.
        target, start, before = uniforms[t] * total, -1, 0.0
        for block in range(len(costs)):
            if costs[block] > 0:
                target, start, before = target - before, block * _BLOCK, costs[block]
                if target < before:
                    break
        drawn[t] = fallback
        for i in range(start, start + _BLOCK if start >= 0 else start):
            cost = item(state.closest, i) * _weight(state, i)
            if cost > 0:
                target, drawn[t] = target - cost, i
                if target < 0:
                    break
