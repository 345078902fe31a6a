"""The medoids family. Each lane prices one candidate, so a row's medoid is the same across a vector."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.numpy.pairwise.direct import ROUNDOFF, frozen, pair_work
from gpuclust.backends.numpy.pairwise.store import TOLERANCE, finisher, loop_for_values, sharpened
from gpuclust.backends.numpy.pairwise.tiles import new_panel, pack, sweep
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    parallel_map,
    split,
)
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    aligned,
    bits,
    fill,
    item,
    lanes,
    load,
    load_wide,
    store,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Finish, Metric

_RUN = 512  # Rows whose terms are added in the table's dtype, before the sums move to float64.
_ENTRY_WORK = 6  # Of pricing one distance, in multiply-adds.
_ENTRIES_PER_CALL = 10**8  # Python hears Ctrl-C between calls.


class Ranks(NamedTuple):
    """For each row, the distances to its nearest two medoids, and their places in `slots`, all as floats."""

    table: Array
    slots: Array
    weights: Array
    near: Array
    far: Array
    owner: Array
    backup: Array


class Prices(NamedTuple):
    """Scratch space for one vector of candidates: the cost of each medoid's leaving, and then the gain."""

    tile: Array
    recent: Array
    totals: Array
    run: int
    change: Array  # Of each lane's best swap,
    leaver: Array  # and the medoid that it replaces.


class Clusters(NamedTuple):
    """The rows in order of their medoids. A candidate past a medoid's `reach` is nearer to none of its rows than
    their second medoid, and so replacing that medoid costs just its `removal`."""

    order: Array
    starts: Array
    reach: Array
    removal: Array


def fasterpam(table: Array, slots: Array, weights: Array) -> Search:
    return Search(table, slots, weights)


class Search:
    def __init__(self, table: Array, slots: Array, weights: Array) -> None:
        width = VECTOR_BYTES // table.itemsize
        if (short := width - table.shape[1]) > 0:  # Rows of no weight fill the one vector.
            table, weights = np.pad(table, ((0, 0), (0, short))), np.pad(weights, (0, short))
        self.slots, n = slots.copy(), table.shape[1]
        self._ranks = Ranks(frozen(table), self.slots, weights, *np.zeros((4, n), table.dtype))
        self._ranks.far.fill(-1)  # Refilling slot 0 then ranks every row afresh.
        whole = n - n % width  # An overlapping last vector waits for the rest.
        parts = split(whole, _ENTRY_WORK * len(slots), multiple=width)
        parallel_map(lambda part: _rank(self._ranks, 0, part.start, part.stop), parts)
        _rank(self._ranks, 0, whole, n)

    def loss(self) -> float:
        return float((self._ranks.near * self._ranks.weights).sum(dtype=np.float64))

    def swap(self, candidates: Array) -> int:
        ranks, prices = self._ranks, self._prices
        # Both sums are within run × roundoff of the truth, so each swap lowers the loss and the search must end.
        noise = 2 * (prices.run + 4) * ROUNDOFF[ranks.table.itemsize]
        first = quiet = swaps = 0
        while quiet < len(candidates):
            first, quiet, swaps = _swap(ranks, prices, candidates, noise, first, quiet, swaps)
        return swaps

    def changes(self, candidates: Array) -> Array:
        out = np.empty(len(candidates))
        parts = split(len(out), _ENTRY_WORK * len(self._ranks.near), multiple=VECTOR_BYTES // 4)
        parallel_map(lambda part: _changes(self._ranks, self._new_prices(), candidates[part], out[part]), parts)
        return out

    def changes_of_rows(self, x: Array, metric: Metric, candidates: Array) -> Array:
        ranks, k = self._ranks, len(self.slots)
        clusters = Clusters(np.empty(len(x), np.int32), np.zeros(k + 2, np.int64), np.zeros(k), np.zeros(k))
        _group(ranks, clusters, _stretch(metric))
        # Neighbours share a vector, so that a far cluster is far from all its lanes.
        order = np.argsort(ranks.owner[candidates], kind="stable")
        rows, out = candidates[order], np.empty(len(candidates))
        loop = loop_for_values(x, x, metric, ranks.table.dtype)
        reduction = Price(ranks, np.empty(0), finisher(metric), TOLERANCE[ranks.table.itemsize])

        def task(part: slice) -> None:
            found, own = np.empty(part.stop - part.start), reduction._replace(totals=np.empty(3 * VECTOR_BYTES // 4))
            _changes_of_rows(loop, own, clusters, rows[part], new_panel(loop), found)
            out[order[part]] = found

        # The rows come in scattered order, which about doubles their time.
        work = len(x) * (pair_work(loop) + _ENTRY_WORK) * loop.x.itemsize / 2
        parallel_map(task, split(len(rows), work, multiple=VECTOR_BYTES // 4))
        return out

    def _new_prices(self) -> Prices:
        dtype, n, k = self._ranks.table.dtype, len(self._ranks.near), len(self.slots)
        recent = aligned(k + 1, dtype)
        run = _RUN * (1 + k // 64)  # Long enough that moving the k sums takes little of the time.
        return Prices(aligned(n, dtype), recent, np.empty(recent.size), run, *np.empty((2, recent.shape[1])))

    _prices = cached_property(_new_prices)


def _stretch(metric: Metric) -> float:
    """Return 1 if distances obey the triangle inequality, 2 if their square roots do, and otherwise infinity."""
    if metric.core == Core.GOWER or (metric.core == Core.POWER and metric.p < 1):
        return math.inf
    return 2.0 if metric.core == Core.SQUARED and metric.finish == Finish.DIVIDE else 1.0


@inline
def _terms(ranks: Ranks, row: int, distances: Vector) -> tuple[Vector, Vector]:
    """Return one row's share of the cost of its medoid's leaving, and of the gain."""
    near, weight = item(ranks.near, row), item(ranks.weights, row)
    excess = min(distances, item(ranks.far, row)) - near
    return max(excess, 0) * weight, max(-excess, 0) * weight


@inline
def _meet(two: Any, slot: int, distances: Vector) -> Any:
    """Let one more medoid into a vector of rows' nearest two."""
    near, far, owner, backup = two
    backup = where(distances < near, owner, where(distances < far, slot, backup))
    return min(distances, near), min(max(distances, near), far), where(distances < near, slot, owner), backup


@kernel
def _rank(ranks: Ranks, leaver: int, start: int, stop: int) -> None:
    """Update these rows for a new medoid in the slot `leaver`.

    A row that counted on the old one, and finds the new one farther than its second was, meets all k afresh.
    """
    n, width = len(ranks.near), lanes(ranks.table)
    for first in range(start, stop, width):
        row = min(first, n - width)  # The last vector overlaps the one before, and so starts afresh too.
        near, far = load(ranks.near, row), load(ranks.far, row)
        owner, backup = load(ranks.owner, row), load(ranks.backup, row)
        distances, bereft = (
            load(ranks.table, item(ranks.slots, leaver) * n + row),
            (owner == leaver) | (backup == leaver),
        )
        if row < first or bits(bereft & (distances > far)):
            two = fill(near, math.inf), fill(near, math.inf), fill(near, 0), fill(near, 0)
            for slot in range(len(ranks.slots)):
                two = _meet(two, slot, load(ranks.table, item(ranks.slots, slot) * n + row))
        else:
            near, owner = where(owner == leaver, far, near), where(owner == leaver, backup, owner)
            two = _meet((near, where(bereft, math.inf, far), owner, backup), leaver, distances)
        store(ranks.near, row, two[0])
        store(ranks.far, row, two[1])
        store(ranks.owner, row, two[2])
        store(ranks.backup, row, two[3])


@routine
def _price(ranks: Ranks, prices: Prices) -> None:
    """Find the best swap for each candidate in `prices.tile`."""
    recent, totals, n, width = prices.recent, prices.totals, len(ranks.near), lanes(prices.tile)
    gains_at = len(ranks.slots) * width
    for at in range(0, len(totals), WIDE_LANES):
        store(totals, at, fill(totals, 0))
    for start in range(0, n, prices.run):
        for at in range(0, gains_at, width):
            store(recent, at, fill(recent, 0))
        gains = fill(recent, 0)
        for row in range(start, min(start + prices.run, n)):
            cost, gain = _terms(ranks, row, load(prices.tile, row * width))
            at = int(item(ranks.owner, row)) * width
            store(recent, at, load(recent, at) + cost)
            gains += gain
        store(recent, gains_at, gains)
        for at in range(0, len(totals), WIDE_LANES):
            store(totals, at, load(totals, at) + load_wide(recent, at))
    for lane in range(0, width, WIDE_LANES):
        least, leaver = load(totals, lane), fill(totals, 0)
        for slot in range(1, len(ranks.slots)):
            cost = load(totals, slot * width + lane)
            least, leaver = min(cost, least), where(cost < least, slot, leaver)
        store(prices.change, lane, least - load(totals, gains_at + lane))
        store(prices.leaver, lane, leaver)


@kernel
def _swap(
    ranks: Ranks, prices: Prices, candidates: Array, noise: float, first: int, quiet: int, swaps: int
) -> tuple[int, int, int]:
    """Go round the candidates from `first`, until all have been `quiet` since the last swap or the budget is spent."""
    width, budget = lanes(prices.tile), _ENTRIES_PER_CALL
    gains = prices.totals[-width:]
    while quiet < len(candidates) and budget > 0:
        count = min(width, len(candidates) - first)
        pack(ranks.table, candidates, first, prices.tile)
        helpful = 2
        while helpful > 1:  # Others that would have helped deserve a new price.
            _price(ranks, prices)
            best, helpful, budget = 0, 0, budget - prices.tile.size
            for lane in range(count):
                if prices.change[lane] < -noise * gains[lane]:
                    best = lane if not helpful or prices.change[lane] < prices.change[best] else best
                    helpful += 1
            if helpful:
                leaver = int(prices.leaver[best])
                ranks.slots[leaver] = candidates[first + best]
                _rank(ranks, leaver, 0, len(ranks.near))
                quiet, swaps = 0, swaps + 1
        quiet += 0 if helpful else count
        first = (first + count) % len(candidates)
    return first, quiet, swaps


@kernel
def _changes(ranks: Ranks, prices: Prices, candidates: Array, out: Array) -> None:
    width = lanes(prices.tile)
    for first in range(0, len(candidates), width):
        pack(ranks.table, candidates, first, prices.tile)
        _price(ranks, prices)
        for lane in range(min(width, len(candidates) - first)):
            out[first + lane] = prices.change[lane]


@kernel
def _group(ranks: Ranks, clusters: Clusters, stretch: float) -> None:
    starts = clusters.starts
    for row in range(len(clusters.order)):
        slot, near, far = int(ranks.owner[row]), np.float64(ranks.near[row]), np.float64(ranks.far[row])
        reach = near + far if stretch == 1 else near + far + 2 * math.sqrt(near * far) if stretch == 2 else math.inf
        clusters.reach[slot] = max(clusters.reach[slot], reach if far < math.inf else math.inf)
        clusters.removal[slot] += (far - near) * ranks.weights[row]
        starts[slot + 2] += 1
    for slot in range(2, len(starts)):
        starts[slot] += starts[slot - 1]
    for row in range(len(clusters.order)):
        cursor = int(ranks.owner[row]) + 1  # It ends where the next cluster starts.
        clusters.order[starts[cursor]] = row
        starts[cursor] += 1


@compiled
class Price(NamedTuple):
    ranks: Ranks
    totals: Array  # Three vectors' worth: the cost of the cluster in hand, the gain, and the least cost so far.
    finisher: Any
    tolerance: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        return rows, fill(loop.x, 0), fill(loop.x, 0)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, costs, gains = state
        distances = self.finisher.apply(sharpened(loop, low, high, self.tolerance, rows, 0, j))
        cost, gain = _terms(self.ranks, j, distances)
        return rows, costs + cost, gains + gain

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, costs, gains = state
        for lane in range(lanes(costs)):
            self.totals[lane] += costs[lane]
            self.totals[lanes(costs) + lane] += gains[lane]


@kernel
def _changes_of_rows(loop: Any, price: Price, clusters: Clusters, candidates: Array, panel: Array, out: Array) -> None:
    ranks, width = price.ranks, lanes(panel)
    costs, gains, least = price.totals[:width], price.totals[width : 2 * width], price.totals[2 * width : 3 * width]
    for first in range(0, len(candidates), width):
        rows = candidates[first : first + width]
        for lane in range(width):
            gains[lane], least[lane] = 0.0, math.inf
        for slot in range(len(ranks.slots)):
            line, closest = ranks.slots[slot] * len(ranks.near), math.inf
            for row in rows:
                closest = min(closest, item(ranks.table, line + row))
            beyond = closest > clusters.reach[slot]
            for lane in range(width):
                costs[lane] = clusters.removal[slot] if beyond else 0.0
            if not beyond:
                sweep(loop, price, rows, clusters.order[clusters.starts[slot] : clusters.starts[slot + 1]], panel, _RUN)
            for lane in range(width):
                least[lane] = min(least[lane], costs[lane])
        for lane in range(len(rows)):
            out[first + lane] = least[lane] - gains[lane]
