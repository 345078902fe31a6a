"""The steps of greedy k-means++ (Arthur and Vassilvitskii, 2007).

Costs are added up over fixed blocks of rows, so a draw picks a block and then a row in it. A step scores all the
candidates in one pass, and marks the rows that each might win. A candidate's *gain* is how far it would lower the total
cost. Only the best one's marked rows are read again.

Transposing a tile takes longer than comparing it with so few candidates, so tiles are kept between steps if that pays.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.pairwise.direct import direct, precise_sum, real_of
from gpuclust.backends.numpy.pairwise.dot_filter import FilterOperands
from gpuclust.backends.numpy.pairwise.tiles import pack, tile_sums
from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel
from gpuclust.backends.numpy.runtime.memory import can_spare
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel, workers_for
from gpuclust.backends.numpy.simd.masks import append_lanes
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    aligned,
    fill,
    item,
    lane_sum,
    lanes,
    load,
    load_wide,
    mask_bits,
    on_stack,
    prefetch,
    put,
    store,
)
from gpuclust.backends.protocol import Array

_BLOCK = 1024  # Rows.
_MOST_TILES = _BLOCK // WIDE_LANES  # In a block.
_MOST_CANDIDATES = 16  # In one pass over a block.
_PREFETCH_ROWS = 16  # Scattered rows are fetched this far ahead of their turn.
_ALL_LANES = 2**32 - 1
_INT32 = np.empty(0, np.int32)  # Tells `on_stack` the dtype.


def plusplus(x: Array, weights: Array | None, first: int) -> PlusPlusSeeds:
    return PlusPlusSeeds(x, weights, first)


class Costs(NamedTuple):
    """The rows are padded to whole blocks with rows of no cost."""

    closest: Array  # Each row's squared distance to the nearest seed.
    weights: Array  # Empty if all are 1.
    by_block: Array  # The total cost of each block.


class TileCache(NamedTuple):
    tiles: Array  # For all the rows if they are `kept`, and otherwise one for each worker.
    kept: bool
    filled: bool


class Scores(NamedTuple):
    """Each array is indexed by block, and then by candidate."""

    gains: Array  # A lower and an upper bound.
    marks: Array  # For each tile, a bit for each row that the candidate might win.


class PlusPlusSeeds:
    def __init__(self, x: Array, weights: Array | None, first: int) -> None:
        n = len(x)
        n_blocks = -(-n // _BLOCK)
        closest = np.zeros(n_blocks * _BLOCK, real_of(x))
        closest[:n] = math.inf
        scaled_weights = np.empty(0, real_of(x))
        if weights is not None:
            scaled_weights = np.zeros_like(closest)
            scaled_weights[:n] = weights / weights.max()
        self._costs = Costs(closest, scaled_weights, np.empty(n_blocks))
        self._first = first
        self._n_seeds = 1
        self._loop: Any = direct(x, x)
        self._cache: TileCache | None = None
        self._workers = 1
        all_rows = np.full((n_blocks, 1, _MOST_TILES), _ALL_LANES, np.uint32)
        self._exact_gain(first, all_rows, 0, commit=True)

    def draw(self, uniforms: Array) -> Array:
        drawn = np.empty(len(uniforms), np.int32)
        _draw(uniforms, self._costs, self._first, drawn)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        rows = candidates.tolist()
        scores = self._score(candidates)
        gains, highest_gains = np.add.reduce(scores.gains).T.tolist()  # They are equal in the direct loop.
        surest_gain = max(gains)
        contenders = {rows.index(row) for row, gain in zip(rows, highest_gains, strict=True) if gain >= surest_gain}
        if self._loop.is_filter() and len(contenders) > 1:
            gains = [-math.inf] * len(rows)
            for c in contenders:
                gains[c] = float(self._exact_gain(rows[c], scores.marks, c, commit=False).sum())
        best = gains.index(max(gains))
        self._exact_gain(rows[best], scores.marks, best, commit=True)
        self._n_seeds += 1

        if self._loop.is_filter() and len(contenders) > max(2, len(rows) // 2) and gains[best] > 0:
            self._loop = self._loop.exact()  # The rows lie too far from the filter's origin for it to decide much.
            self._cache = None
        return candidates[best : best + 1]

    def _score(self, candidates: Array) -> Scores:
        m = len(candidates)
        n_blocks = len(self._costs.by_block)
        cache = self._cache or self._plan(m)
        scores = Scores(np.empty((n_blocks, m, 2)), np.empty((n_blocks, m, _MOST_TILES), np.uint32))
        work = min(len(self._loop.x), _BLOCK) * _work_per_row(self._loop.width, m)
        parallel_for(_score, n_blocks, work, self._loop, self._costs, cache, candidates, scores, workers=self._workers)
        self._cache = TileCache(cache.tiles, cache.kept, filled=cache.kept)
        return scores

    def _plan(self, n_candidates: int) -> TileCache:
        """Choose the loop and the number of workers, and make room for the tiles."""
        x = self._loop.exact().x
        n, d = x.shape
        many_steps = n_candidates >= tuning.PLUSPLUS_MANY_CANDIDATES
        filter_pays = d * real_of(x).itemsize >= tuning.PLUSPLUS_FILTER_ROW_BYTES and n >= tuning.PLUSPLUS_FILTER_ROWS
        if many_steps and filter_pays and self._n_seeds == 1:
            self._loop = FilterOperands.for_decisions(x).between(x, x)
        self._workers = workers_for(n * _work_per_row(d, n_candidates))

        operand = self._loop.x
        memory_bound = (
            self._loop.width >= tuning.PLUSPLUS_WIDE_FEATURES and operand.nbytes >= tuning.PLUSPLUS_CACHE_BYTES
        )
        keeping_pays = n_candidates > tuning.PLUSPLUS_MANY_CANDIDATES if memory_bound else many_steps
        kept = keeping_pays and x.dtype.kind == "f" and can_spare(operand.nbytes)  # Tiles would dwarf integer rows.
        columns = operand.shape[1]
        n_tiles = -(-n // self._n_lanes) if kept else self._workers
        tiles = aligned(n_tiles * columns, real_of(operand)).reshape(n_tiles, columns, self._n_lanes)
        return TileCache(tiles, bool(kept), filled=False)

    def _exact_gain(self, seed: int, marks: Array, candidate: int, commit: bool) -> Array:
        """Return each block's gain from the rows that `candidate` marked. To `commit` is to lower their costs too."""
        exact = self._loop.exact()
        gains = np.empty(len(marks))
        work_per_marked_row = 15 * (exact.width + 16)
        work = min(len(exact.x), _BLOCK) * (20 + work_per_marked_row / self._n_seeds)
        arguments = exact, self._costs, seed, marks, candidate, self._n_lanes, commit, gains
        parallel_for(_exact_gains, len(marks), work, *arguments)
        return gains

    @property
    def _n_lanes(self) -> int:
        return VECTOR_BYTES // real_of(self._loop.x).itemsize


def _work_per_row(width: int, n_candidates: int) -> float:
    return (width + 4) * (n_candidates + 4)


@parallel_kernel
def _score(part: Range, loop: Any, costs: Costs, cache: TileCache, candidates: Array, scores: Scores) -> None:
    tiles_per_block = _BLOCK // lanes(cache.tiles)
    for block in range(part.start, part.stop):
        first_tile = block * tiles_per_block if cache.kept else part.worker
        for first in range(0, len(candidates), _MOST_CANDIDATES):
            some = candidates[first : first + _MOST_CANDIDATES]
            gains = scores.gains[block, first:]
            marks = scores.marks[block, first:]
            _score_block(loop, costs, block * _BLOCK, cache, first_tile, some, gains, marks)


@inline
def _score_block(
    loop: Any,
    costs: Costs,
    start: int,
    cache: TileCache,
    first_tile: int,
    candidates: Array,
    gains: Array,
    marks: Array,
) -> None:
    tiles = cache.tiles
    n_lanes = lanes(tiles)
    rows = on_stack(candidates, _MOST_TILES)[: min(_BLOCK, len(loop.x) - start)]
    if not cache.filled:
        for position in range(len(rows)):
            put(rows, position, start + position)
    totals = on_stack(tiles, _MOST_CANDIDATES)
    least_gains = on_stack(tiles, _MOST_CANDIDATES)
    most_gains = on_stack(tiles, _MOST_CANDIDATES)
    for c in range(len(candidates)):
        store(least_gains, c * n_lanes, fill(tiles, 0))
        store(most_gains, c * n_lanes, fill(tiles, 0))

    for t in range((len(rows) + n_lanes - 1) // n_lanes):
        tile = tiles[np.uint64(first_tile + t if cache.kept else first_tile)]
        if not cache.filled:
            pack(loop.x, rows, t * n_lanes, tile)
        tile_sums(loop, tile, candidates, totals)
        closest = _load_like(tiles, costs.closest, start + t * n_lanes)
        weights = _load_like(tiles, costs.weights, start + t * n_lanes) if len(costs.weights) else fill(tiles, 1)
        for c in range(len(candidates)):
            at = c * n_lanes
            low, high = loop.bounds(load(totals, at), tile, as_index(item(candidates, c)))
            if loop.is_filter():
                low = low - loop.abs_error  # Squares of float64 rows can vanish in the filter.
                high = high + loop.abs_error
                store(least_gains, at, load(least_gains, at) + weights * max(closest - high, 0))
            store(most_gains, at, load(most_gains, at) + weights * max(closest - low, 0))
            put(marks, c * _MOST_TILES + t, mask_bits(low < closest))

    for c in range(len(candidates)):
        put(gains, 2 * c, lane_sum(load(least_gains if loop.is_filter() else most_gains, c * n_lanes)))
        put(gains, 2 * c + 1, lane_sum(load(most_gains, c * n_lanes)))


@inline
def _load_like(tiles: Array, values: Array, first: int) -> Vector:
    """Load a value for each row of a tile, in the tiles' dtype: the filter's is float32 even for float64 rows."""
    converted = on_stack(tiles, 1)
    for lane in range(0, lanes(tiles), lanes(values)):
        store(converted, lane, load(values, first + lane))
    return load(converted, 0)


@parallel_kernel
def _exact_gains(
    part: Range,
    loop: Any,
    costs: Costs,
    seed: int,
    marks: Array,
    candidate: int,
    n_lanes: int,
    commit: bool,
    gains: Array,
) -> None:
    marked = on_stack(_INT32, _MOST_TILES)  # Twice the room that a block needs.
    for block in range(part.start, part.stop):
        start = block * _BLOCK
        count = _list_marked(marks[block, candidate], start, min(len(loop.x), start + _BLOCK), n_lanes, marked)
        gain = 0.0
        for position in range(count):
            ahead = as_index(item(marked, min(position + _PREFETCH_ROWS, count - 1)))
            prefetch(loop.x, ahead * loop.width)
            prefetch(loop.x, (ahead + 1) * loop.width - 1)
            i = as_index(item(marked, position))
            before = np.float64(item(costs.closest, i))
            after = min(before, precise_sum(loop, i, seed))
            gain += (before - after) * _weight(costs, i)
            if commit:
                put(costs.closest, i, after)
        gains[block] = gain
        if commit and count:
            costs.by_block[block] = _cost_of_block(costs, start)


@inline
def _list_marked(marks: Array, start: int, stop: int, n_lanes: int, out: Array) -> int:
    count = as_index(0)
    for t in range((stop - start + n_lanes - 1) // n_lanes):
        first = start + t * n_lanes
        in_range = (1 << min(n_lanes, stop - first)) - 1
        count = append_lanes(out, count, first, as_index(item(marks, t)) & in_range, n_lanes)
    return count


@inline
def _cost_of_block(costs: Costs, start: int) -> float:
    total = fill(costs.by_block, 0)
    ones = fill(costs.by_block, 1)
    for i in range(start, start + _BLOCK, WIDE_LANES):
        total += load_wide(costs.closest, i) * (load_wide(costs.weights, i) if len(costs.weights) else ones)
    return lane_sum(total)


@inline
def _weight(costs: Costs, i: int) -> float:
    return item(costs.weights, i) if len(costs.weights) else 1.0


@kernel
def _draw(uniforms: Array, costs: Costs, first_seed: int, drawn: Array) -> None:
    """Where rounding leaves a target past the end, the last block and row with any cost take it."""
    total = 0.0
    for block in range(len(costs.by_block)):
        total += item(costs.by_block, block)
    for t in range(len(uniforms)):
        block, target = _find_block(costs.by_block, uniforms[t] * total)
        drawn[t] = first_seed
        if block < 0:
            continue
        for i in range(block * _BLOCK, (block + 1) * _BLOCK):
            cost = item(costs.closest, i) * _weight(costs, i)
            if cost > 0:
                drawn[t] = i
                target -= cost
                if target < 0:
                    break


@inline
def _find_block(by_block: Array, target: float) -> tuple[int, float]:
    """Return the block where the running cost passes `target`, or −1, and what is left of `target` at its start."""
    found = -1
    previous_cost = 0.0
    for block in range(len(by_block)):
        cost = item(by_block, block)
        if cost > 0:
            found = block
            target -= previous_cost
            previous_cost = cost
            if target < cost:
                break
    return found, target
