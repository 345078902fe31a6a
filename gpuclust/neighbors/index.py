"""Rows in an index, with equal ones merged, so that a million copies of a row cost no more than one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import Finish, Metric
from gpuclust.backends.protocol.neighbors import Index

_BLOCK = 2**21  # Values that are worked on at once.
_FEWEST_TO_OVERWRITE = 32  # Features. Narrower rows are copied sooner, and their copy is small beside a search.
_WORK_A_ROW = 1e4  # Sorting it into a tree and walking that, in multiply-adds, as timed on a CPU.
_MOST_COPIES = 16  # Merging pays once the average row has about this many.


class IndexedRows:
    """An index whose positions may each stand for several equal rows.

    `rows` gives the row at each position, `positions` the position that stands for each row, and `copies` how many
    rows each position stands for. That is None if nothing was merged.
    """

    def __init__(self, backend: Backend, index: Index, metric: Metric, rows: Array, leaders: Array = None) -> None:
        self.backend, self.index, self.metric, self.rows, self._leaders = backend, index, metric, rows, leaders
        self.n_rows = len(rows if leaders is None else leaders)
        self.copies = None if leaders is None else backend.xp.bincount(self.positions)

    @classmethod
    def of(cls, backend: Backend, x: Array, metric: Metric, kept: int = 1, *, overwrite: bool = False) -> IndexedRows:
        """Index placed rows. Where equal ones are many, the first `kept` stay, and the first stands for the rest.

        `overwrite` says that `x` is a working copy, such as a metric's coordinates, which the caller gives up.
        """
        is_wide = x.shape[1] >= _FEWEST_TO_OVERWRITE
        if not _has_many_copies(backend, x, kept):
            index = backend.neighbors.index(x, metric, overwrite and is_wide)
            return cls(backend, index, metric, index.order)
        leaders = _leaders(backend, x, kept)
        staying = backend.xp.flatnonzero(leaders == backend.xp.arange(len(x))).astype(np.int32)
        index = backend.neighbors.index(x.take(staying, axis=0), metric, is_wide)
        return cls(backend, index, metric, staying.take(index.order), leaders)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def everyone(self) -> Array:
        return self.backend.xp.arange(len(self), dtype=np.int32)

    @cached_property
    def positions(self) -> Array:
        positions = self.backend.xp.empty(self.n_rows, np.int32)
        positions[self.rows] = self.everyone
        return positions if self._leaders is None else positions.take(self._leaders)

    def by_row(self, values: Array) -> Array:
        """Turn an array that goes by position into one that goes by row."""
        if self._leaders is not None or values.ndim > 1:
            return values.take(self.positions, axis=0)
        out = self.backend.xp.empty_like(values)
        out[self.rows] = values
        return out

    def merged(self) -> tuple[Array, Array]:
        """Return the rows that stand for others, once for each, and those others."""
        if self._leaders is None:
            return self.rows[:0], self.rows[:0]
        xp = self.backend.xp
        others = xp.flatnonzero(self._leaders != xp.arange(self.n_rows)).astype(np.int32)
        return self._leaders.take(others), others

    def nearest(self, k: int, x: Array | None = None, rows: Array | None = None) -> tuple[Array, Array]:
        """Return `Index.kneighbors`, by default for the index's own rows. The lists are cut short if the index is."""
        x, rows = self.index.x if x is None else x, self.everyone if rows is None else rows
        return self.index.kneighbors(x, rows, min(k, len(self)))

    def kth_sums(self, lists: tuple[Array, Array], k: int) -> Array:
        """Return the sum to the k-th nearest row, counting all the copies, from lists that reach that far."""
        listed, sums = lists
        if self.copies is None:
            return sums[:, k - 1].copy()
        places = (self.copies.take(listed).cumsum(axis=1) < k).sum(axis=1)
        return self.backend.xp.take_along_axis(sums, places[:, None], axis=1).ravel()


def search_work(x: Array, y: Array) -> float:
    """An index leaves each row some hundreds of others to meet in few dimensions, and all of them in many."""
    return _WORK_A_ROW * len(x) + x.size * min(len(y), 250 * 2 ** min(x.shape[1], 30))


def distances_of(xp: Any, sums: Array, metric: Metric) -> Array:
    """Apply a metric's `Finish` to an array of sums."""
    match metric.finish:
        case Finish.DIVIDE:
            return sums / metric.p
        case Finish.SQRT:
            return xp.sqrt(sums)
        case Finish.ROOT:
            return sums ** (1 / metric.p)
        case Finish.ARC:
            return 2 * xp.arcsin(xp.minimum(xp.sqrt(sums) / 2, 1.0))


def fingerprints(backend: Backend, x: Array) -> Array:
    """Return a uint64 for each row that depends on its values alone. The high bits are well mixed."""
    xp, (n, d) = backend.xp, x.shape
    factors = backend.asarray(np.random.default_rng(0).integers(2**64, size=d, dtype=np.uint64) | np.uint64(1))
    out, step = xp.empty(n, np.uint64), max(1, _BLOCK // d)
    for start in range(0, n, step):
        words = (x[start : start + step].astype(np.float64) + 0.0).view(np.uint64)  # Adding turns −0 into 0.
        words ^= words >> np.uint64(29)
        words *= factors
        words ^= words >> np.uint64(32)
        out[start : start + step] = words.sum(axis=1) * np.uint64(0x9E3779B97F4A7C15)
    return out


def _has_many_copies(backend: Backend, x: Array, kept: int) -> bool:
    """Judge from a sample, in which a row with c copies meets c × size / n of them. Only speed depends on this."""
    n = len(x)
    if n <= 32 * _MOST_COPIES:
        return False
    picks = np.unique(np.random.default_rng(0).integers(n, size=2 * math.isqrt(n)))
    prints = backend.to_host(fingerprints(backend, x.take(backend.asarray(picks), axis=0)))
    counts = np.unique(prints, return_counts=True)[1]
    return bool((counts * (counts - 1)).sum() * n / len(picks) ** 2 > max(_MOST_COPIES, 2 * kept))


def _leaders(backend: Backend, x: Array, kept: int) -> Array:
    """Return for each row the first one equal to it, or itself if it is among the first `kept` such."""
    xp, (n, d) = backend.xp, x.shape
    places, low_bits = xp.arange(n), np.uint64(2**31 - 1)
    # Equal rows end up side by side and in order, unless a stray one with the same 33 bits parts them.
    order = (xp.sort(fingerprints(backend, x) & ~low_bits | places.astype(np.uint64)) & low_bits).astype(np.int32)
    is_first, step = xp.ones(n, bool), max(1, _BLOCK // d)
    for start in range(0, n - 1, step):
        block = x.take(order[start : start + step + 1], axis=0)
        is_first[start + 1 : start + step + 1] = (block[1:] != block[:-1]).any(axis=1)
    firsts = xp.flatnonzero(is_first).take(is_first.cumsum() - 1)
    leaders = xp.empty(n, np.int32)
    leaders[order] = order.take(xp.where(places - firsts < kept, places, firsts))
    return leaders
