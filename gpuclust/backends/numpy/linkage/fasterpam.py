"""FasterPAM's swaps among candidates whose distances are stored. The protocol defines the gain and the removal loss.

Each lane evaluates one candidate, so a row's medoid is the same across a vector.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.linkage import fasterpam_rows
from gpuclust.backends.numpy.linkage.nearest_medoids import (
    ROWS_PER_PARTIAL_SUM,
    NearestMedoids,
    nearest_medoids,
    replace_medoid,
    swap_terms,
)
from gpuclust.backends.numpy.pairwise.direct import ROUNDOFF
from gpuclust.backends.numpy.pairwise.tiles import pack
from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import parallel_map, split
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    aligned,
    fill,
    item,
    lanes,
    load,
    load_wide,
    store,
    where,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

_DISTANCES_PER_CALL = 10**8  # Python hears Ctrl-C between calls.


class _Evaluation(NamedTuple):
    """Scratch space for one vector of candidates. Sums are k vectors of removal losses, and then one of gains."""

    tile: Array  # The candidates' distances to every row.
    partial_sums: Array  # In the distances' dtype,
    rows_per_sum: int  # over this many rows.
    sums: Array  # In float64.
    loss_changes: Array  # From each lane's best swap,
    clusters: Array  # and whose medoid that replaces.

    @classmethod
    def empty(cls, cache: NearestMedoids) -> _Evaluation:
        dtype = cache.distances.dtype
        k = len(cache.medoids)
        partial_sums = aligned(k + 1, dtype)
        n_lanes = partial_sums.shape[1]
        return cls(
            tile=aligned(len(cache.d_nearest), dtype),
            partial_sums=partial_sums,
            rows_per_sum=ROWS_PER_PARTIAL_SUM * (1 + k // 64),  # Enough that moving the k sums takes little time.
            sums=np.empty(partial_sums.size),
            loss_changes=np.empty(n_lanes),
            clusters=np.empty(n_lanes),
        )


class NumpyMedoidSearch:
    def __init__(self, distances: Array, medoids: Array, weights: Array) -> None:
        self.medoids = medoids.copy()
        self._cache = nearest_medoids(distances, self.medoids, weights)

    def loss(self) -> float:
        return float((self._cache.d_nearest * self._cache.weights).sum(dtype=np.float64))

    def swap(self, candidates: Array) -> int:
        evaluation = _Evaluation.empty(self._cache)
        # Each sum is right to about a roundoff a term. A swap that beats this lowers the loss, so the search must end.
        rel_error = 2 * (evaluation.rows_per_sum + 4) * ROUNDOFF[self._cache.distances.itemsize]
        first = since_swap = n_swaps = 0
        while since_swap < len(candidates):
            first, since_swap, n_swaps = _swap(
                self._cache, evaluation, candidates, rel_error, first, since_swap, n_swaps
            )
        return n_swaps

    def loss_changes(self, candidates: Array) -> Array:
        out = np.empty(len(candidates))

        def evaluate(part: slice) -> None:
            _loss_changes(self._cache, _Evaluation.empty(self._cache), candidates[part], out[part])

        work = tuning.FASTERPAM_WORK_PER_DISTANCE * len(self._cache.d_nearest)
        parallel_map(evaluate, split(len(candidates), work, multiple=VECTOR_BYTES // 4))
        return out

    def loss_changes_of_rows(self, x: Array, metric: Metric, candidates: Array) -> Array:
        return fasterpam_rows.loss_changes(self._cache, x, metric, candidates)


@kernel
def _swap(
    cache: NearestMedoids,
    evaluation: _Evaluation,
    candidates: Array,
    rel_error: float,
    first: int,
    since_swap: int,
    n_swaps: int,
) -> tuple[int, int, int]:
    """Cycle through the candidates from `first`, until all have been tried since the last swap or the budget is spent.

    Return the last three arguments, with which to go on.
    """
    budget = _DISTANCES_PER_CALL
    while since_swap < len(candidates) and budget > 0:
        count = min(lanes(evaluation.tile), len(candidates) - first)
        pack(cache.distances, candidates, first, evaluation.tile)
        while True:
            _evaluate(cache, evaluation)
            budget -= evaluation.tile.size
            best, n_improving = _best_lane(evaluation, count, rel_error)
            if n_improving == 0:
                since_swap += count
                break
            replace_medoid(cache, as_index(evaluation.clusters[best]), candidates[first + best])
            since_swap = 0
            n_swaps += 1
            if n_improving == 1:  # Otherwise the others that would have helped are evaluated again.
                break
        first = (first + count) % len(candidates)
    return first, since_swap, n_swaps


@inline
def _best_lane(evaluation: _Evaluation, count: int, rel_error: float) -> tuple[int, int]:
    """Return the lane whose swap lowers the loss most, and how many lanes lower it by more than rounding could."""
    changes = evaluation.loss_changes
    gains = evaluation.sums[-len(changes) :]
    best = n_improving = 0
    for lane in range(count):
        if changes[lane] < -rel_error * gains[lane]:
            if n_improving == 0 or changes[lane] < changes[best]:
                best = lane
            n_improving += 1
    return best, n_improving


@kernel
def _loss_changes(cache: NearestMedoids, evaluation: _Evaluation, candidates: Array, out: Array) -> None:
    n_lanes = lanes(evaluation.tile)
    for first in range(0, len(candidates), n_lanes):
        pack(cache.distances, candidates, first, evaluation.tile)
        _evaluate(cache, evaluation)
        for lane in range(min(n_lanes, len(candidates) - first)):
            out[first + lane] = evaluation.loss_changes[lane]


@routine
def _evaluate(cache: NearestMedoids, evaluation: _Evaluation) -> None:
    """Find the best swap for each candidate in the tile: it replaces the medoid of least removal loss."""
    _add_up(cache, evaluation)
    sums = evaluation.sums
    k, n_lanes = len(cache.medoids), lanes(evaluation.tile)
    for lane in range(0, n_lanes, WIDE_LANES):
        least = load(sums, lane)
        clusters = fill(sums, 0)
        for cluster in range(1, k):
            removal_losses = load(sums, cluster * n_lanes + lane)
            clusters = where(removal_losses < least, cluster, clusters)
            least = min(removal_losses, least)
        gains = load(sums, k * n_lanes + lane)
        store(evaluation.loss_changes, lane, least - gains)
        store(evaluation.clusters, lane, clusters)


@inline
def _add_up(cache: NearestMedoids, evaluation: _Evaluation) -> None:
    """Fill `evaluation.sums`."""
    partial_sums, sums = evaluation.partial_sums, evaluation.sums
    n, n_lanes = len(cache.d_nearest), lanes(evaluation.tile)
    gains_at = len(cache.medoids) * n_lanes
    for at in range(0, len(sums), WIDE_LANES):
        store(sums, at, fill(sums, 0))
    for start in range(0, n, evaluation.rows_per_sum):
        for at in range(0, gains_at, n_lanes):
            store(partial_sums, at, fill(partial_sums, 0))
        gains = fill(partial_sums, 0)
        for row in range(start, min(start + evaluation.rows_per_sum, n)):
            removal_loss, gain = swap_terms(cache, row, load(evaluation.tile, row * n_lanes))
            at = int(item(cache.nearest, row)) * n_lanes
            store(partial_sums, at, load(partial_sums, at) + removal_loss)
            gains += gain
        store(partial_sums, gains_at, gains)
        for at in range(0, len(sums), WIDE_LANES):
            store(sums, at, load(sums, at) + load_wide(partial_sums, at))
