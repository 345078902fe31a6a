"""Keeping each row's nearest centre up to date as the centres move.

Each row keeps a bound above its distance to its centre and one below its distance to every other (Hamerly, 2010).
A round loosens both by the centres' moves, and reads only the rows whose bounds then overlap. Those meet their
cluster's neighbourhood where that is small, and otherwise all the centres, through the product filter if they are wide.
The widest rows first try their `rivals`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.centroids.center_neighbors import BEYOND, CLOSEST, DRIFT, PADDING, THREAT, Neighborhoods
from gpuclust.backends.numpy.centroids.fixed_sums import transfer
from gpuclust.backends.numpy.centroids.rivals import Rivals, duel, remember
from gpuclust.backends.numpy.pairwise.argmin import Searcher, search, search_all
from gpuclust.backends.numpy.pairwise.direct import Squared, direct, frozen, real_of
from gpuclust.backends.numpy.pairwise.dot_filter import Operands, Product
from gpuclust.backends.numpy.pairwise.tiles import GROUP
from gpuclust.backends.numpy.runtime.jit import as_index, inline, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.atomics import add_to, append_lanes
from gpuclust.backends.numpy.simd.shuffle import row_starts, transpose
from gpuclust.backends.numpy.simd.vector import (
    REGISTER_BYTES,
    VECTOR_BYTES,
    bits,
    item,
    lanes,
    load,
    on_stack,
    prefetch,
    put,
    sqrt,
    store,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint

_LARGEST_NEIGHBORHOOD = 512
_LANES = VECTOR_BYTES // 4
_READ, _MOVED = range(2)


def assignment(x: Array, weights: Array | None, fixed: FixedPoint) -> Assignment:
    return Assignment(x, weights, fixed)


class Ledger(NamedTuple):
    """What a round reads and writes."""

    labels: Array
    upper: Array
    lower: Array
    moves: Array  # `(row, old label, new label)`, in any order.
    counts: Array  # Of the rows read and moved in this round.
    # The rest have a row for each worker.
    radii: Array
    queues: Array  # Scratch space for four lists of rows.
    ends: Array  # Of each cluster's rows in a list.


class Assignment:
    neighborhoods: Neighborhoods
    ledger: Ledger
    rivals: Rivals | None
    n_read: int  # Rows in the last round, and so most likely in the next.
    most_rows: int  # In one share.

    def __init__(self, x: Array, weights: Array | None, fixed: FixedPoint) -> None:
        self.x, self.weights, self.fixed = frozen(x), weights, fixed
        self.labels = np.empty(len(x), np.int32)
        self.centers: Array = None
        self.filter = _Filter(self.x)

    def update(self, centers: Array) -> Array:
        centers, old = frozen(centers), self.centers
        if fresh := old is None or len(old) != len(centers):
            self._reset(len(centers))
        elif not self.neighborhoods.move(old, centers):
            return self.sums
        elif self.rivals:
            self.rivals.drift(self.neighborhoods.table[:, DRIFT])
        self.centers, loop = centers, self.filter.loop(centers, self.n_read)
        if len(moves := self._assign(loop, fresh, grouped=not fresh and self._survey(loop))):
            transfer(self.x, self.weights, moves, self.fixed, self.sums)
        return self.sums

    def _assign(self, loop: Any, fresh: bool, grouped: bool) -> Array:
        """Bring the labels and bounds up to date, and return the moves."""
        (n, d), k, ledger, hoods = self.x.shape, len(loop.y), self.ledger, self.neighborhoods
        if (searcher := self.searchers.get(type(loop))) is None:
            searcher = self.searchers[type(loop)] = Searcher.for_loop(loop, self.most_rows, len(ledger.radii))
        if measure := self.rounds_to_survey == 0:
            ledger.radii.fill(0)
        ledger.counts.fill(0)
        rivals = self.rivals if isinstance(loop, Product) else None
        parallel_for(
            _assign,
            n,
            _work(self.n_read / n, k, d),
            *(loop, searcher, rivals, ledger, hoods.table, hoods.sizes, hoods.members, fresh, grouped, measure),
            workers=len(ledger.radii),
            most=self.most_rows,
            multiple=_LANES,
            worst_each=_work(1, k, d),
        )
        self.n_read, n_moved = ledger.counts.tolist()
        return ledger.moves[:n_moved]

    def _reset(self, k: int) -> None:
        (n, d), dtype = self.x.shape, real_of(self.x)
        self.labels.fill(-1)
        self.sums = np.zeros((k, self.fixed.limbs, d + 1), np.int64)
        self.n_read, workers = n, workers_for(n * _work(1, k, d))
        self.most_rows = min(n, max(2**15, min(128 * k, n // workers + 1)))  # Scratch space for these stays in cache.
        self.ledger = Ledger(
            self.labels,
            upper=np.zeros(n + _LANES, dtype),  # Whole vectors are read and written.
            lower=np.zeros(n + _LANES, dtype),
            moves=np.empty((n, 3), np.int32),
            counts=np.empty(2, np.int64),
            radii=np.empty((workers, k + _LANES), dtype),
            queues=np.empty((workers, 4, self.most_rows + 2 * _LANES), np.int32),
            ends=np.empty((workers, k + _LANES), np.int64),
        )
        self.searchers: dict[type, Searcher] = {}
        self.rivals = Rivals.if_useful(self.x, k, workers)
        self.neighborhoods = Neighborhoods(k, min(int(0.7 * k), _LARGEST_NEIGHBORHOOD), dtype)
        # Comparing the centres with one another is work too. After a survey that finds nothing, the next waits longer.
        self.rounds_to_survey, self.last_wait = 0 if n >= 2 * k and k > 2 and n * k * d > 1e6 else math.inf, 0

    def _survey(self, loop: Any) -> bool:
        """Survey the neighbourhoods if that is due, and tell whether to search within them."""
        if self.rounds_to_survey > 0:
            self.rounds_to_survey -= 1
            return False
        hoods, k = self.neighborhoods, len(loop.y)
        hoods.survey(loop._replace(x=loop.y), np.maximum.reduce(self.ledger.radii))
        found = np.count_nonzero(hoods.sizes <= 0.7 * k) > k * k / len(self.x)
        self.rounds_to_survey = self.last_wait = 0 if found else min(2 * self.last_wait + 1, 7)
        return bool(found) and k * (loop.width + 4) >= 200


def _work(share_read: float, k: int, d: int) -> float:
    return 40 + share_read * (d + 8) * (k + 16)


class _Filter:
    """Gives each round its loop. The rows are rewritten for the filter once that would have paid for itself."""

    def __init__(self, x: Array) -> None:
        self.x, self.debt = x, len(x) * (400 + 12 * x.shape[1]) + 3e6
        self.errors = direct(x, x)[2:]  # The loop's width and error bounds, which no round changes.
        self.written: tuple[Operands, Array] | None = None

    def loop(self, centers: Array, n_to_read: int) -> Any:
        source, (k, d) = Squared(self.x, centers, *self.errors), centers.shape
        if self.written is None:
            saving = n_to_read * ((k + 12) * d * (centers.itemsize - 2) / 4 - 4 * k)
            self.debt -= max(0, saving - 5e5)  # Rewriting the centres costs something in every round.
            if self.debt > 0:
                return source
            operands = Operands.for_decisions(self.x)
            self.written = operands, operands.write(self.x)
        operands, x_operand = self.written
        return operands.loop(x_operand, operands.write(centers), source)


@parallel_kernel
def _assign(
    part: Range,
    loop: Any,
    searcher: Searcher,
    rivals: Any,
    ledger: Ledger,
    table: Array,
    sizes: Array,
    members: Array,
    fresh: bool,
    grouped: bool,
    measure: bool,
) -> None:
    """Bring some rows up to date. If a survey is due, `measure` the clusters' radii too."""
    worker, n_near = part.worker, as_index(0)
    queue, radii = ledger.queues[worker, 0], ledger.radii[worker]
    if fresh:
        for i in range(part.start, part.stop):
            put(queue, i - part.start, i)
    queue = queue[: part.stop - part.start if fresh else _sift(part.start, part.stop, ledger, table, queue)]

    if rivals is not None and not fresh:
        queue = queue[: _settle(loop, searcher, rivals, ledger, table, worker, queue)]
    if grouped:
        queue, n_near = _search_neighborhoods(loop, searcher, ledger, sizes, members, worker, queue)
    step = len(queue) + 1 if rivals is None else _LANES  # A search leaves only its last tile's lows to remember.
    for first in range(n_near, len(queue), step):
        search_all(loop, searcher, worker, queue[first : first + step], first)
        if rivals is not None:
            lows = searcher.panels[worker, 0, loop.x.shape[1] :]
            remember(loop, rivals, queue[first : first + step], lows, searcher.everyone)
    _record(queue, n_near, searcher, table, ledger, worker)

    for i in range(part.start, part.stop if measure else part.start):
        if item(ledger.upper, i) > item(radii, item(ledger.labels, i)):
            put(radii, item(ledger.labels, i), item(ledger.upper, i))


@routine
def _sift(start: int, stop: int, ledger: Ledger, table: Array, queue: Array) -> int:
    """Loosen the rows' bounds, queue those that are no longer sure of their centre, and return how many they are."""
    n_lanes, own, n_queued = lanes(table), on_stack(table, 4), as_index(0)
    for first in range(start, stop, n_lanes):
        for lane in range(0, n_lanes, n_lanes * REGISTER_BYTES // VECTOR_BYTES):
            starts = row_starts(table, ledger.labels, first + lane)
            for column in range(0, 4, 16 * n_lanes // VECTOR_BYTES):
                transpose(table, starts, column, own, column * n_lanes + lane, n_lanes)
        above = (load(ledger.upper, first) + load(own, DRIFT * n_lanes)) * (1 + PADDING)
        below = min(load(ledger.lower, first) - load(own, THREAT * n_lanes), load(own, BEYOND * n_lanes) - above)
        below = max(below, load(own, CLOSEST * n_lanes) - above) * (1 - PADDING)
        store(ledger.upper, first, above)
        store(ledger.lower, first, below)
        unsure = bits(above >= below) & ((1 << min(n_lanes, stop - first)) - 1)
        n_queued = append_lanes(queue, n_queued, first, unsure, n_lanes)
    return n_queued


@inline
def _search_neighborhoods(
    loop: Any, searcher: Searcher, ledger: Ledger, sizes: Array, members: Array, worker: int, queue: Array
) -> tuple[Array, int]:
    """Return the queue in a new order, and how many of its first rows have been searched."""
    exact, ends, grouped, done = loop.exact(), ledger.ends[worker], ledger.queues[worker, 1], as_index(0)
    _group(
        queue, ledger.labels, sizes, members.shape[1], min(1.0, loop.y.strides[0] / exact.y.strides[0]), ends, grouped
    )
    for j in range(len(sizes)):
        if ends[j] > done:
            rows, others = grouped[done : ends[j]], members[j][: sizes[j]]
            search(exact, searcher.exact_panels[worker], searcher, worker, rows, others, done)
            done = ends[j]
    return grouped[: len(queue)], done


@routine
def _group(
    queue: Array, labels: Array, sizes: Array, capacity: int, filter_cost: float, ends: Array, out: Array
) -> None:
    """Copy the queue to `out`: first, cluster by cluster, the rows that gain from meeting only their neighbourhood.

    Each such cluster's rows end at `ends`, which is −1 for the others.
    """
    k, n_near = len(sizes), 0
    for j in range(k):
        ends[j] = 0
    for position in range(len(queue)):
        ends[np.uint32(item(labels, queue[position]))] += 1
    for j in range(k):
        count, size = ends[j], sizes[j]
        gains = size <= capacity and (count + _LANES // 2) * (size + GROUP // 2) < count * k * filter_cost
        ends[j], n_near = n_near if gains else -1, n_near + count * gains
    ends[k] = n_near  # The rest follow.
    for position in range(len(queue)):
        own = as_index(item(labels, queue[position]))
        own = own if item(ends, own) >= 0 else k
        put(out, item(ends, own), queue[position])
        put(ends, own, item(ends, own) + 1)


@routine
def _settle(
    loop: Any, searcher: Searcher, rivals: Rivals, ledger: Ledger, table: Array, worker: int, queue: Array
) -> int:
    """Record the rows that their rivals decide, leave the rest in the queue, and return how many those are."""
    settled, n_settled, n_left = ledger.queues[worker, 1], 0, 0
    for position in range(len(queue)):
        i, ahead = as_index(queue[position]), as_index(queue[min(position + 2, len(queue) - 1)])
        prefetch(rivals.bounds, ahead * rivals.bounds.shape[1])
        prefetch(loop.x, ahead * loop.x.shape[1])
        own, upper = as_index(item(ledger.labels, i)), np.float64(item(ledger.upper, i))
        label, above, below = duel(loop, rivals, worker, searcher.panels[worker], i, own, upper)
        if above < below:
            at = worker * searcher.labels.shape[1] + n_settled
            put(searcher.labels, at, label)
            put(searcher.above, at, above * above + loop.abs_error)
            put(searcher.below, at, min(below * below, 1e37) - loop.abs_error)
            settled[n_settled], n_settled = i, n_settled + 1
        else:
            queue[n_left], n_left = i, n_left + 1
    _record(settled[:n_settled], as_index(0), searcher, table, ledger, worker)
    return n_left


@routine
def _record(rows: Array, n_near: int, searcher: Searcher, table: Array, ledger: Ledger, worker: int) -> None:
    """Keep what the searches found, and list the moves. The first `n_near` rows met only their neighbourhood."""
    found, above, below = searcher.labels[worker], searcher.above[worker], searcher.below[worker]
    for first in range(0, len(rows), lanes(above)):
        store(above, first, sqrt(load(above, first)) * (1 + PADDING))
        store(below, first, sqrt(max(load(below, first), 0)) * (1 - PADDING))
    for position in range(n_near):
        i = item(rows, position)
        beyond = (item(table, 4 * item(ledger.labels, i) + BEYOND) - item(ledger.upper, i)) * (1 - PADDING)
        put(below, position, beyond if beyond < item(below, position) else item(below, position))
    movers, sources, n_moves = ledger.queues[worker, 2], ledger.queues[worker, 3], 0
    for position in range(len(rows)):
        i = item(rows, position)
        old, new = item(ledger.labels, i), item(found, position)
        put(ledger.labels, i, new)
        put(ledger.upper, i, item(above, position))
        put(ledger.lower, i, item(below, position))
        put(movers, n_moves, i)
        put(sources, n_moves, old)
        n_moves += old != new
    add_to(ledger.counts, _READ, len(rows))
    start = 3 * add_to(ledger.counts, _MOVED, n_moves)
    for move in range(n_moves):
        put(ledger.moves, start + 3 * move, item(movers, move))
        put(ledger.moves, start + 3 * move + 1, item(sources, move))
        put(ledger.moves, start + 3 * move + 2, item(ledger.labels, item(movers, move)))
