"""The searches of an `Index`, on the rows of a matrix: a dense one, a sparse one, or the `SparseSums` of sparse rows.

Each reads the entries once, which is all its cost, so they run on the host for both backends. Compiled code reads any
of the three as *lines*:

- `open_row(row)` makes a row ready, and returns its number of entries;
- `entry(row, place)` returns the column of one, and a low and a high that its value lies between;
- `measure(row, column, low)` returns the value itself.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.numpy.neighbors.boruvka import hopeful, recall
from gpuclust.backends.numpy.neighbors.csr import Compressed, SparseSums
from gpuclust.backends.numpy.neighbors.topk import Pool, offer, reopen, write_best
from gpuclust.backends.numpy.neighbors.union_find import flatten, shared_root, unite
from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    parallel_map,
    split,
)
from gpuclust.backends.numpy.simd.atomics import add_to
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric
from gpuclust.backends.protocol.neighbors import Candidates, Index, Queries

_SPARE = 16  # Candidates beyond twice the list, after which it is brought up to date.
_ENTRIES_PER_CALL = 2**26  # Python hears Ctrl-C between calls.


class GraphIndex:
    """Row i of a matrix holds its distances to the indexed rows. What a sparse one leaves out is infinitely far."""

    recall, hopeful = staticmethod(recall), staticmethod(hopeful)

    def __init__(self, matrix: Any) -> None:
        self.x, self.order = matrix, np.arange(matrix.shape[1], dtype=np.int32)

    def count_within(self, bound: float, weights: Array | None, enough: int) -> Array:
        counts = np.empty(len(self.order), np.int64)
        _on_rows(_count, self.x, self.order, (bound, _or_ones(weights, len(counts))), counts)
        return counts

    def connected_components(self, bound: float, members: Array) -> Array:
        """Chains follow the rows, which matters where the matrix is not symmetric."""
        firsts = np.full(len(self.order), -2, np.int32)
        firsts[members] = -1
        lines, waiting, first, n_waiting = _lines(self.x), np.empty_like(members), 0, 0
        while first < len(firsts):
            first, n_waiting = _link(lines, bound, firsts, waiting, first, n_waiting, _ENTRIES_PER_CALL)
        return firsts[members]

    def kneighbors(self, x: Any, rows: Array, k: int) -> tuple[Array, Array]:
        found, sums = np.zeros((len(rows), k), np.int32), np.full((len(rows), k), np.inf)

        def search(lines: Any, rows: Array, found: Array, sums: Array) -> None:
            _smallest(lines, rows, found, sums, Pool.of((), 2 * k + _SPARE, self.order))

        _on_rows(search, self._entries(x), rows, (), found, sums)
        return found, sums

    def nearest_other_component(self, seekers: Queries, targets: Candidates) -> tuple[Array, Array]:
        n, found, weights = len(self.order), np.empty_like(seekers.rows), np.empty(len(seekers.rows))
        groups = np.full(n, -1, np.int32) if targets.groups is None else targets.groups
        known = targets.ranks, groups, np.zeros(n) if targets.floors is None else targets.floors
        _on_rows(
            _closest, self._entries(seekers.x), seekers.rows, known, seekers.groups, seekers.floors, found, weights
        )
        if targets.groups is not None:  # With no entry to go by, any row of another group will do.
            strangers = np.where(seekers.groups == groups[0], np.argmax(groups != groups[0]), 0)
            found = np.where(found < 0, strangers, found).astype(np.int32)
        np.minimum.at(seekers.limits, seekers.groups, weights)
        return np.where(weights <= seekers.limits[seekers.groups], found, -1), weights

    def _entries(self, x: Any) -> Any:
        return x


class SparseIndex(GraphIndex):
    """The index of sparse rows. Their sums are symmetric, and dearer than given ones, so pairs are met once."""

    def __init__(self, rows: Any, metric: Metric) -> None:
        self.x, self._metric = rows, metric
        self.order = np.arange(rows.shape[0], dtype=np.int32)

    @cached_property
    def _own_sums(self) -> SparseSums:
        return SparseSums(self.x, self.x, self._metric)

    def _entries(self, x: Any) -> SparseSums:
        return self._own_sums if x is self.x else SparseSums(x, self.x, self._metric)

    def count_within(self, bound: float, weights: Array | None, enough: int) -> Array:
        weights = _or_ones(weights, len(self.order))
        counts = weights.copy()
        self._on_pairs(_tally, self.x, bound, weights, counts)
        return counts

    def connected_components(self, bound: float, members: Array) -> Array:
        parents = np.arange(len(members), dtype=np.int32)
        self._on_pairs(_join, self.x[members], bound, parents)
        flatten(parents)
        return members.take(parents)

    def _on_pairs(self, search: Any, rows: Any, *shared: Any) -> None:
        order = np.random.default_rng(0).permutation(rows.shape[0]).astype(np.int32)  # Later rows take longer.
        _on_rows(search, SparseSums(rows, rows, self._metric, earlier=True), order, shared)


def matrix_index(matrix: Any) -> Index:
    return GraphIndex(matrix)


def csr_index(rows: Any, metric: Metric) -> Index:
    return SparseIndex(rows, metric)


@compiled
class _Dense(NamedTuple):
    matrix: Array

    def open_row(self, row: int) -> int:
        return self.matrix.shape[1]

    def entry(self, row: int, place: int) -> tuple[Any, Any, Any]:
        value = np.float64(self.matrix[np.uint64(row), np.uint64(place)])
        return place, value, value

    def measure(self, row: int, column: int, low: float) -> float:
        return low


class _Sparse(Compressed):
    def open_row(self, row: int) -> int:
        return self.starts[row + 1] - self.starts[row]

    def entry(self, row: int, place: int) -> tuple[Any, Any, Any]:
        at = np.uint64(self.starts[row] + place)
        return np.int64(self.columns[at]), np.float64(self.values[at]), np.float64(self.values[at])

    measure = _Dense.measure


def _or_ones(weights: Array | None, n: int) -> Array:
    return np.ones(n, np.int64) if weights is None else weights


def _lines(matrix: Any) -> Any:
    if isinstance(matrix, SparseSums):
        return matrix.lines()
    return _Sparse(matrix.indptr, matrix.indices, matrix.data) if sparse.issparse(matrix) else _Dense(frozen(matrix))


def _on_rows(search: Any, matrix: Any, rows: Array, shared: tuple[Any, ...], *by_row: Array) -> None:
    matrix = matrix.tocsr() if sparse.issparse(matrix) else matrix
    parts = split(len(rows), 40 * matrix.size / matrix.shape[0])
    parallel_map(lambda part: search(_lines(matrix), rows[part], *shared, *(array[part] for array in by_row)), parts)


@inline
def _is_within(lines: Any, row: int, place: int, bound: float) -> tuple[int, bool]:
    column, low, high = lines.entry(row, place)
    if (low <= bound) != (high <= bound):
        high = lines.measure(row, column, low)
    return column, high <= bound


@kernel
def _count(lines: Any, rows: Array, bound: float, weights: Array, counts: Array) -> None:
    for i, row in enumerate(rows):
        total = 0
        for place in range(lines.open_row(row)):
            column, inside = _is_within(lines, row, place, bound)
            total += weights[np.uint64(column)] * inside
        counts[i] = total


@kernel
def _link(
    lines: Any, bound: float, firsts: Array, waiting: Array, first: int, n_waiting: int, budget: int
) -> tuple[int, int]:
    """Go on with a depth-first search, and return how far it is. A member holds −1 in `firsts` until it is reached."""
    while first < len(firsts) and budget > 0:
        if firsts[first] == -1:
            firsts[first], waiting[0], n_waiting = first, first, 1
        if n_waiting:
            n_waiting -= 1
            row = waiting[n_waiting]
            n_entries = lines.open_row(row)
            for place in range(n_entries):
                column, inside = _is_within(lines, row, place, bound)
                if inside & (firsts[np.uint64(column)] == -1):
                    firsts[column], waiting[n_waiting] = first, column
                    n_waiting += 1
            budget -= n_entries + 64
        first += n_waiting == 0
    return first, n_waiting


@kernel
def _tally(lines: Any, rows: Array, bound: float, weights: Array, counts: Array) -> None:
    for row in rows:
        total = 0
        for place in range(lines.open_row(row)):
            if _is_within(lines, row, place, bound)[1]:
                total += weights[place]
                add_to(counts, place, weights[row])
        add_to(counts, row, total)


@kernel
def _join(lines: Any, rows: Array, bound: float, parents: Array) -> None:
    for row in rows:
        root = shared_root(parents, row)
        for place in range(lines.open_row(row)):
            if _is_within(lines, row, place, bound)[1]:
                root = unite(parents, root, shared_root(parents, place))


@kernel
def _smallest(lines: Any, rows: Array, found: Array, sums: Array, pool: Pool) -> None:
    """Columns come in rising order, so one that only ties with the last on a list has lost."""
    k = found.shape[1]
    for i, row in enumerate(rows):
        size, ceiling = 0, math.inf
        for place in range(lines.open_row(row)):
            column, low, _ = lines.entry(row, place)
            if low < ceiling:
                offer(pool, size, column, lines.measure(row, column, low))
                size += 1
                if size == 2 * k + _SPARE:
                    write_best(pool, size, found, sums, i)
                    reopen(pool, k, found, sums, i)
                    size, ceiling = k, sums[i, k - 1]
        write_best(pool, size, found, sums, i)


@kernel
def _closest(
    lines: Any,
    rows: Array,
    ranks: Array,
    groups: Array,
    floors: Array,
    own_groups: Array,
    own_floors: Array,
    found: Array,
    weights: Array,
) -> None:
    for i, row in enumerate(rows):
        target, best = -1, math.inf
        for place in range(lines.open_row(row)):
            column, low, high = lines.entry(row, place)
            if (low <= best) & (groups[np.uint64(column)] != own_groups[i]) and ranks[column] >= 0:
                weight = max(floors[column], own_floors[i])
                if weight <= best and weight < high:
                    weight = max(lines.measure(row, column, low), weight)
                if weight < best or (weight == best and (target < 0 or ranks[column] < ranks[target])):
                    target, best = column, weight
        found[i], weights[i] = target, best
