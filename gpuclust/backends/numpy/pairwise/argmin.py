"""The reduction to each row's nearest and second nearest, with an exact recheck where the two are close."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import direct, pair_work, precise, precise_error, real_of, reference
from gpuclust.backends.numpy.pairwise.dot_filter import Operands
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panels, sweep
from gpuclust.backends.numpy.runtime.jit import as_index, compiled, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    parallel_map,
    workers_for,
)
from gpuclust.backends.numpy.runtime.pool import n_threads
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, Vector, bits, fill, item, lanes, lowest, store, where
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Metric

_DEFERRED = -1
_SLAB = 8192
_MOST_ROWS = 2**13  # In one search of `nearest`.
_LANES = VECTOR_BYTES // 4


class Searcher(NamedTuple):
    """Space for searches, with a row of each array for each worker."""

    labels: Array  # For each row searched: its nearest,
    above: Array  # a bound above the sum to that one,
    below: Array  # and a bound below the sums to the others.
    panels: Array  # Each is followed by a vector for each row of `y`.
    exact_panels: Array  # The same, for `loop.exact()`.
    everyone: Array

    @classmethod
    def for_loop(cls, loop: Any, n: int, workers: int) -> Searcher:
        """Make room for `n` rows at each worker, in loops of the same shape as `loop`."""
        m, exact, shape = len(loop.y), loop.exact(), (workers, n + 2 * _LANES)  # Whole vectors are written.
        panels = new_panels(loop, workers, extra=m)
        found = np.empty(shape, np.int32), np.empty(shape, real_of(exact.x)), np.empty(shape, real_of(exact.x))
        return cls(
            *found, panels, panels if exact is loop else new_panels(exact, workers, extra=m), indices(slice(0, m))
        )


def filter_pays(x: Array, m: int) -> bool:
    """Tell whether rows like these are worth rewriting for a product loop, to meet `m` others each."""
    return x.shape[1] * real_of(x).itemsize >= 56 and m >= 48


def argmin(x: Array, y: Array, metric: Metric) -> Array:
    if len(y) <= _SLAB:
        return _nearest_in_slab(x, y, metric)
    # A search keeps a vector for each of the others, so many are met a slab at a time.
    labels, sums, slabs = np.empty(len(x), np.int32), np.full(len(x), math.inf), blocks(len(y), _SLAB)
    source = direct(x, y, metric)
    for wave in blocks(len(slabs), n_threads() if len(x) < 1024 else 1):
        found = parallel_map(lambda slab: _nearest_in_slab(source.x, source.y[slab], metric) + slab.start, slabs[wave])
        for winners in found:
            _keep_nearer(source, winners, labels, sums)
    return labels


@kernel
def _keep_nearer(loop: Any, winners: Array, labels: Array, sums: Array) -> None:
    for i in range(len(labels)):
        total = reference(loop, i, winners[i])
        if total < sums[i]:
            labels[i], sums[i] = winners[i], total


def _nearest_in_slab(x: Array, y: Array, metric: Metric) -> Array:
    source, labels = direct(x, y, metric), np.empty(len(x), np.int32)
    filtered = metric.core == Core.SQUARED and filter_pays(x, len(y)) and filter_pays(x, len(x))
    operands = Operands.for_decisions(y) if filtered else None
    y_operand = operands.write(y) if operands else None
    work, searchers = (pair_work(source) + 4) * (len(y) + 16), {}
    workers, most = workers_for(len(x) * work), min(len(x), _MOST_ROWS)
    # Rows are rewritten for the filter a few at a time, so that they are still in cache for the search.
    for part in blocks(len(x), workers * max(256, 2**20 // x.shape[1]) if operands else max(1, len(x))):
        loop: Any = direct(source.x[part], y) if operands else source
        if operands:
            loop = operands.loop(operands.write(loop.x), y_operand, loop)
        if type(loop) not in searchers:
            searchers[type(loop)] = Searcher.for_loop(loop, most, workers)
        searcher = searchers[type(loop)]
        parallel_for(
            _label, len(loop.x), work, loop, searcher, labels[part], workers=workers, most=most, multiple=_LANES
        )
    return labels


@parallel_kernel
def _label(span: Range, loop: Any, searcher: Searcher, labels: Array) -> None:
    rows = labels[span.start : span.stop]  # They hold the rows' own numbers until the search is over.
    for position in range(len(rows)):
        rows[position] = span.start + position
    search_all(loop, searcher, span.worker, rows, 0)
    for position in range(len(rows)):
        rows[position] = searcher.labels[span.worker, position]


@inline
def search_all(loop: Any, searcher: Searcher, worker: int, rows: Array, offset: int) -> None:
    """Search all of `loop.y` for each of `loop.x[rows]`, and write what is found from `offset` on."""
    offset = as_index(offset)
    search(loop, searcher.panels[worker], searcher, worker, rows, searcher.everyone, offset)
    for first in range(0, len(rows) if loop.is_filter() else 0, _LANES):
        tile, deferred = rows[first : first + _LANES], False
        for lane in range(len(tile)):
            deferred |= searcher.labels[worker, offset + first + lane] == _DEFERRED
        if deferred:
            search(
                loop.exact(), searcher.exact_panels[worker], searcher, worker, tile, searcher.everyone, offset + first
            )


@routine
def search(loop: Any, panel: Array, searcher: Searcher, worker: int, rows: Array, others: Array, offset: int) -> None:
    """Search the sorted `others`. What lies past the results, up to a whole vector, is overwritten."""
    # One recheck costs some four times as much as a pair in the direct loop, which takes the rows that need many.
    patience = max(4, len(others) // 4) if loop.is_filter() else len(others)
    lows = panel[0, loop.x.shape[1] :]
    reduction = Nearest(searcher.labels[worker], searcher.above[worker], searcher.below[worker], offset, lows, patience)
    sweep(loop, reduction, rows, others, panel, len(others))


@compiled
class Nearest(NamedTuple):
    labels: Array
    above: Array
    below: Array
    offset: int
    lows: Array  # Of the tile in hand, for the recheck.
    patience: int

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        far = fill(self.lows, math.inf)
        return far, far, far, fill(self.lows, 0)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        best, second, least_high, label = state
        store(self.lows, position * lanes(low), low)
        return min(low, best), min(max(low, best), second), min(high, least_high), where(low < best, j, label)

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, second, least_high, label = state
        at = self.offset + first
        store(self.labels, at, label)
        store(self.above, at, least_high * (1 + loop.rel_error) + loop.abs_error)
        store(self.below, at, second * (1 - loop.rel_error) - loop.abs_error)
        # Whatever has a low above this ceiling is farther than the one with the least high.
        ceiling = least_high * (1 + 3 * loop.rel_error) + 3 * loop.abs_error
        doubtful = bits(second <= ceiling) & ((1 << min(lanes(label), len(rows) - first)) - 1)
        if len(loop.y) > 2**24:  # Float32 lanes cannot count that high.
            doubtful = (1 << min(lanes(label), len(rows) - first)) - 1
        while doubtful:
            lane = lowest(doubtful)
            doubtful &= doubtful - 1
            row = as_index(rows[first + lane])
            found = _recheck(loop.exact(), row, others, self.lows, lane, ceiling[lane], self.patience)
            self.labels[at + lane], self.above[at + lane] = found[0], found[1] * (1 + loop.rel_error) + loop.abs_error
            self.below[at + lane] = found[2] * (1 - loop.rel_error) - loop.abs_error


@routine
def _recheck(
    loop: Any, i: int, others: Array, lows: Array, lane: int, ceiling: float, patience: int
) -> tuple[int, float, float]:
    """Return the nearest among the candidates, the sum to it, and a bound below the sums to all the rest."""
    n_candidates = 0
    for position in range(len(others) if patience < len(others) else 0):
        n_candidates += item(lows, position * lanes(lows) + lane) <= ceiling
    if n_candidates > patience:
        return _DEFERRED, 0.0, 0.0

    label, best, second = as_index(_DEFERRED), math.inf, math.inf
    for position in range(len(others)):
        if item(lows, position * lanes(lows) + lane) <= ceiling:
            j = as_index(item(others, position))
            total = precise(loop, i, j)
            wins = total < best
            if abs(total - best) <= total * precise_error(loop) + loop.abs_error:
                wins = reference(loop, i, j) < reference(loop, i, label)
            second = min(second, where(wins, best, total))
            if wins:
                label, best = j, total
    return label, best, min(second, ceiling)
