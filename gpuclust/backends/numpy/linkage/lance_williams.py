"""Clusters whose costs are stored in a square matrix, and updated by Lance and Williams's formulas.

A merge changes one row and one column, and writing the column would miss the cache at every entry. So a merge writes
only its row, and goes in a log. A row *replays* the log when it is next read in full, and is then in cache.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.linkage.generic_linkage import Run
from gpuclust.backends.numpy.runtime.jit import as_index, compiled, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    Vector,
    bits,
    fill,
    item,
    lane_max,
    lane_numbers,
    load,
    lowest,
    put,
    store,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method

_COMPLETE, _WEIGHTED, _WARD, _MEDIAN = map(int, (Method.COMPLETE, Method.WEIGHTED, Method.WARD, Method.MEDIAN))
_ENTRY_WORK = 30  # An entry takes as long as this many multiply-adds.
_CLUSTERS_PER_PAIR = 10  # A round reads every row, and a merge in a run reads a few.
_SHARED_FROM = 512  # Rows. With fewer, one core fills the matrix and merges it, so it had best stay in that cache.


class Stored:
    def __init__(self, matrix: Array, method: Method) -> None:
        n = len(matrix)
        self._table = _Table(matrix, np.arange(n), np.ones(n), np.empty((n, 4)), int(method))
        self.nearest, self.costs = np.empty(n, np.int32), np.empty(n)
        parallel_for(
            _survey, n, n * _ENTRY_WORK, matrix, self.nearest, self.costs, workers=1 if n < _SHARED_FROM else None
        )

    def round_pays(self, n_pairs: int) -> bool:
        return n_pairs * _CLUSTERS_PER_PAIR >= len(self.nearest)

    def merge_round(self, merges: Merges) -> None:
        m = len(self.nearest)
        self._log, self._born, self._pending = merges, np.zeros(m), np.full(m, -1)
        self._pending[merges.kept] = np.arange(len(merges.kept))
        _note_all(self._table, merges)

    def merge_run(self, count: int) -> Merges:
        m, run = len(self.nearest), Run.start(self.nearest, self.costs, count)
        self._log, self._born, self._pending = run.through(self._table), run.born, np.full(m, -1)
        return self._log

    def keep(self, survivors: Array) -> Array:
        table, m, left = self._table, len(self.nearest), len(survivors)
        self.nearest, self.costs, sizes = np.empty(left, np.int32), np.empty(left), np.empty(left)
        arguments = table, self._log, self._born, self._pending, survivors, sizes, self.nearest, self.costs
        workers = workers_for(left * m * _ENTRY_WORK)
        parallel_for(_close_up, left, m * _ENTRY_WORK, *arguments, np.empty((workers, m)), workers=workers)
        self._table = table._replace(rows=table.rows[survivors], sizes=sizes)
        return survivors


@compiled
class _Table(NamedTuple):
    matrix: Array  # A cluster stays in its row, whose entries move left as others go.
    rows: Array
    sizes: Array
    terms: Array  # What `_updated` needs to know of each merge in the log.
    method: int

    def absorb(self, kept: int, gone: int, run: Any) -> None:
        t, ours, theirs = run.done[0], self.matrix[self.rows[kept]], self.matrix[self.rows[gone]]
        _replay(self, run.merges, run.born[kept], t, self.sizes[kept], ours)
        _replay(self, run.merges, run.born[gone], t, self.sizes[gone], theirs)
        _note(self, run.merges, t)
        _combine(self, t, ours, theirs, ours)
        self.sizes[kept], self.sizes[gone] = self.sizes[kept] + self.sizes[gone], 0.0

    def next_partner(self, i: int, born: Array) -> tuple[int, float, int]:
        # Older clusters have not changed since this row was written, so there is nothing to replay.
        row, mine = self.matrix[self.rows[i]], born[i]
        end = min(len(self.rows), int(mine))
        whole = end - end % WIDE_LANES
        least, places = fill(row, math.inf), fill(row, 0)
        for j in range(0, whole, WIDE_LANES):
            costs = where(load(born, j) < mine, load(row, j), math.inf)
            least, places = min(costs, least), where(costs < least, j, places)
        best = -lane_max(-least)
        partner = int((places + lane_numbers(row))[lowest(bits(least == best))]) if best < math.inf else i
        for j in range(whole, end):
            if born[j] < mine and row[j] < best:
                partner, best = j, row[j]
        return partner, best, 4 * len(self.rows)


@inline
def _note(table: _Table, merges: Merges, t: int) -> None:
    ours, theirs, cost = table.sizes[merges.kept[t]], table.sizes[merges.gone[t]], merges.costs[t]
    share = 0.5 if table.method == _WEIGHTED or table.method == _MEDIAN else theirs / (ours + theirs)
    pull = cost if table.method == _WARD else share * (1 - share) * cost if table.method > _WARD else 0.0
    table.terms[t, 0], table.terms[t, 1], table.terms[t, 2], table.terms[t, 3] = share, pull, ours + theirs, theirs


@inline
def _updated(method: int, terms: Array, t: int, kept: Vector, gone: Vector, size: Vector) -> Vector:
    """Return the cost between a cluster of this size and the union from merge t, given those to its parts."""
    if method == _COMPLETE:
        return max(kept, gone)
    share, pull = item(terms, 4 * t), item(terms, 4 * t + 1)
    if method == _WARD:
        both, theirs = item(terms, 4 * t + 2), item(terms, 4 * t + 3)
        return kept + (theirs * (gone - kept) + size * (gone - pull)) * (1 / (both + size))
    return kept - pull + share * (gone - kept)  # In this form, the mean of equal costs is exact.


@routine
def _replay(table: _Table, log: Merges, born: float, end: int, size: float, row: Array) -> None:
    """Each formula gets a loop of its own, which takes about half the time of one that chooses."""
    start = max(0, int(born) + 1 - len(table.rows))
    if table.method == _COMPLETE:
        _replay_by(as_index(_COMPLETE), table.terms, log, start, end, size, row)
    elif table.method == _WARD:
        _replay_by(as_index(_WARD), table.terms, log, start, end, size, row)
    else:
        _replay_by(table.method, table.terms, log, start, end, size, row)


@inline
def _replay_by(method: int, terms: Array, log: Merges, start: int, end: int, size: float, row: Array) -> None:
    for t in range(start, end):
        kept = item(log.kept, t)
        put(row, kept, _updated(method, terms, t, item(row, kept), item(row, item(log.gone, t)), size))


@routine
def _combine(table: _Table, t: int, ours: Array, theirs: Array, out: Array) -> None:
    m, (_, _, sizes, terms, method) = len(table.rows), table
    for j in range(0, m - m % WIDE_LANES, WIDE_LANES):
        store(out, j, _updated(method, terms, t, load(ours, j), load(theirs, j), load(sizes, j)))
    for j in range(m - m % WIDE_LANES, m):
        out[j] = _updated(method, terms, t, ours[j], theirs[j], sizes[j])


@routine
def _least(row: Array, i: int) -> tuple[int, float]:
    """Return the nearest to cluster i and its cost, given the cluster's row."""
    whole, least = len(row) - len(row) % WIDE_LANES, fill(row, math.inf)
    row[i] = math.inf
    for j in range(0, whole, WIDE_LANES):
        least = min(load(row, j), least)
    best, key = -lane_max(-least), 1 << 32
    for j in range(whole, len(row)):
        best = min(best, row[j])
    for j in range(0, whole, WIDE_LANES):
        ties = bits(load(row, j) == best)
        while ties:
            key = min(key, (j + lowest(ties)) ^ i)
            ties &= ties - 1
    for j in range(whole, len(row)):
        key = min(key, j ^ i) if row[j] == best else key
    row[i] = 0.0
    return key ^ i, best


@parallel_kernel
def _survey(part: Range, matrix: Array, nearest: Array, costs: Array) -> None:
    for i in range(part.start, part.stop):
        nearest[i], costs[i] = _least(matrix[i], i)


@kernel
def _note_all(table: _Table, merges: Merges) -> None:
    for t in range(len(merges.kept)):
        _note(table, merges, t)


@parallel_kernel
def _close_up(
    part: Range,
    table: _Table,
    log: Merges,
    born: Array,
    pending: Array,
    survivors: Array,
    sizes: Array,
    nearest: Array,
    costs: Array,
    scratches: Array,
) -> None:
    """Replay the log on some surviving rows, and drop the other columns. `pending` is a row's merge in a round."""
    scratch = scratches[part.worker]
    for new in range(part.start, part.stop):
        i = survivors[new]
        row, t, sizes[new] = table.matrix[table.rows[i]], pending[i], table.sizes[i]
        if t >= 0:
            sizes[new] += table.sizes[log.gone[t]]
            _combine(table, t, row, table.matrix[table.rows[log.gone[t]]], scratch)
        else:
            for j in range(len(scratch)):  # Reading in order first lets the prefetcher work.
                scratch[j] = row[j]
        _replay(table, log, born[i], len(log.kept), sizes[new], scratch)
        for j in range(len(survivors)):
            row[j] = item(scratch, survivors[j])
        nearest[new], costs[new] = _least(row[: len(survivors)], new)
