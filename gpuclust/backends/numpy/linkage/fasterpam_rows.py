"""FasterPAM's loss changes for candidates whose distances are not stored: a reduction over one cluster at a time.

The triangle inequality skips the clusters that are far from a candidate.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.linkage.nearest_medoids import ROWS_PER_PARTIAL_SUM, NearestMedoids, swap_terms
from gpuclust.backends.numpy.pairwise.direct import pair_work
from gpuclust.backends.numpy.pairwise.tiles import new_panel, sweep
from gpuclust.backends.numpy.pairwise.values import TOLERANCE, finisher, loop_for_values, refined_sums
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel
from gpuclust.backends.numpy.runtime.parallel import parallel_map, split
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, Vector, fill, item, lanes
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import TRIANGLE_CORES, Core, Finish, Metric

_MOST_LANES = VECTOR_BYTES // 4

# What obeys the triangle inequality.
_NOTHING = 0
_DISTANCES = 1
_SQUARE_ROOTS = 2


class _Members(NamedTuple):
    """The rows of each cluster.

    A candidate that is farther than a cluster's `reach` from its medoid is nearer to none of its rows than their second
    medoid. It gains nothing there, and the medoid's removal loss is what it would be with no candidate.
    """

    rows: Array  # In order of their clusters.
    starts: Array  # Of each cluster in `rows`, and of the end. One more item is scratch.
    reach: Array
    removal_losses: Array  # With no candidate.


def loss_changes(cache: NearestMedoids, x: Array, metric: Metric, candidates: Array) -> Array:
    k = len(cache.medoids)
    members = _Members(np.empty(len(x), np.int32), np.zeros(k + 2, np.int64), np.zeros(k), np.zeros(k))
    _group_by_cluster(cache, _triangle_inequality(metric), members)
    # Candidates from one cluster share a vector, so that a far cluster is far from all its lanes.
    order = np.argsort(cache.nearest[candidates], kind="stable")
    ordered = candidates[order]
    loop = loop_for_values(x, x, metric, cache.distances.dtype)
    to_distances = finisher(metric)
    tolerance = TOLERANCE[cache.distances.itemsize]
    out = np.empty(len(candidates))

    def evaluate(part: slice) -> None:
        removal_losses, gains, least = np.empty((3, _MOST_LANES))
        sums = SwapSums(cache, removal_losses, gains, to_distances, tolerance)
        changes = np.empty(part.stop - part.start)
        _loss_changes(loop, sums, members, ordered[part], new_panel(loop), least, changes)
        out[order[part]] = changes

    # The rows come in scattered order, which about doubles their time. So does float64.
    scattering = loop.x.itemsize / 2
    work = len(x) * (pair_work(loop) + tuning.FASTERPAM_WORK_PER_DISTANCE) * scattering
    parallel_map(evaluate, split(len(candidates), work, multiple=_MOST_LANES))
    return out


def _triangle_inequality(metric: Metric) -> int:
    if metric.core not in TRIANGLE_CORES or (metric.core == Core.POWER and metric.p < 1):
        return _NOTHING
    if metric.core == Core.SQUARED and metric.finish == Finish.DIVIDE:
        return _SQUARE_ROOTS
    return _DISTANCES


@kernel
def _group_by_cluster(cache: NearestMedoids, inequality: int, members: _Members) -> None:
    """Fill `members`, by a counting sort."""
    starts = members.starts
    for row in range(len(members.rows)):
        cluster = int(cache.nearest[row])
        d_nearest, d_second = np.float64(cache.d_nearest[row]), np.float64(cache.d_second[row])
        members.reach[cluster] = max(members.reach[cluster], _reach(inequality, d_nearest, d_second))
        members.removal_losses[cluster] += (d_second - d_nearest) * cache.weights[row]
        starts[cluster + 2] += 1
    for cluster in range(2, len(starts)):
        starts[cluster] += starts[cluster - 1]
    for row in range(len(members.rows)):
        cursor = int(cache.nearest[row]) + 1  # This item ends up at the start of the next cluster.
        members.rows[starts[cursor]] = row
        starts[cursor] += 1


@inline
def _reach(inequality: int, d_nearest: float, d_second: float) -> float:
    """Return how far from a row's medoid a candidate can be, and still be nearer to the row than its second."""
    if inequality == _NOTHING or d_second == math.inf:
        return math.inf
    if inequality == _SQUARE_ROOTS:
        return d_nearest + d_second + 2 * math.sqrt(d_nearest * d_second)
    return d_nearest + d_second


@compiled
class SwapSums(NamedTuple):
    """The reduction. Each lane holds a candidate, and the others are the rows of one cluster."""

    cache: NearestMedoids
    removal_losses: Array  # Float64, by lane,
    gains: Array  # as is this.
    finisher: Any
    tolerance: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        return rows, fill(loop.x, 0), fill(loop.x, 0)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, removal_losses, gains = state
        distances = self.finisher.apply(refined_sums(loop, low, high, self.tolerance, rows, 0, j))
        removal_loss, gain = swap_terms(self.cache, j, distances)
        return rows, removal_losses + removal_loss, gains + gain

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, removal_losses, gains = state
        for lane in range(lanes(gains)):
            self.removal_losses[lane] += removal_losses[lane]
            self.gains[lane] += gains[lane]


@kernel
def _loss_changes(
    loop: Any, sums: SwapSums, members: _Members, candidates: Array, panel: Array, least: Array, out: Array
) -> None:
    """`least` is scratch space for each lane's least removal loss so far."""
    n_lanes = lanes(panel)
    for first in range(0, len(candidates), n_lanes):
        in_hand = candidates[first : first + n_lanes]
        for lane in range(n_lanes):
            sums.gains[lane] = 0.0
            least[lane] = math.inf
        for cluster in range(len(sums.cache.medoids)):
            is_out_of_reach = _least_distance(sums.cache, cluster, in_hand) > members.reach[cluster]
            for lane in range(n_lanes):
                sums.removal_losses[lane] = members.removal_losses[cluster] if is_out_of_reach else 0.0
            if not is_out_of_reach:
                rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
                sweep(loop, sums, in_hand, rows, panel, ROWS_PER_PARTIAL_SUM)
            for lane in range(n_lanes):
                least[lane] = min(least[lane], sums.removal_losses[lane])
        for lane in range(len(in_hand)):
            out[first + lane] = least[lane] - sums.gains[lane]


@inline
def _least_distance(cache: NearestMedoids, cluster: int, rows: Array) -> float:
    """Return the distance from a cluster's medoid to the nearest of these rows."""
    start = cache.medoids[cluster] * len(cache.d_nearest)
    least = math.inf
    for row in rows:
        least = min(least, item(cache.distances, start + row))
    return least
