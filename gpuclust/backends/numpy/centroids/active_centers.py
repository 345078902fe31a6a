"""Comparing rows with only the *active* centres, which are those that moved (Kaukoranta, Fränti and Nevalainen, 2000).

With many features all centres are about equally far from a row, so the drift of any one wears its lower bound away.
But late in a fit most centres stand still, and for those the old bounds hold.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.centroids.bounds import Bounds, distance_at_least, distance_at_most
from gpuclust.backends.numpy.pairwise.tiles import sweep
from gpuclust.backends.numpy.runtime.jit import compiled, routine
from gpuclust.backends.numpy.simd.vector import Vector, fill, item, lane_numbers, lanes, put, where
from gpuclust.backends.protocol import Array

_MOST_CENTERS = 2**24  # Float32 lanes cannot tell more labels apart.


def active_if_few(loop: Any, active: Array) -> Array | None:
    """Return the active centres if they are few enough to save time, and otherwise an empty list.

    Rows too narrow for the filter get None, which leaves `settle_by_active` out of their compiled kernel.
    """
    if not loop.is_filter():
        return None
    k = len(loop.y)
    share_of_search = (len(active) + tuning.HAMERLY_ROW_AS_CENTERS) / (k + tuning.HAMERLY_ROW_AS_CENTERS)
    return active if share_of_search < tuning.ACTIVE_CENTERS_MOST_WORK and k <= _MOST_CENTERS else active[:0]


@routine
def settle_by_active(loop: Any, panel: Array, active: Array, bounds: Bounds, queue: Array) -> int:
    """Drop from the queue the rows that are shown to keep their label, and return how many are left.

    The queued rows' lower bounds must hold for every centre that is not active.
    """
    if len(active) == 0:
        return len(queue)
    sweep(loop, RenewBounds(bounds), queue, active, panel, len(active))
    n_left = 0
    for position in range(len(queue)):
        i = item(queue, position)
        put(queue, n_left, i)
        n_left += item(bounds.upper, i) >= item(bounds.lower, i)
    return n_left


@compiled
class RenewBounds(NamedTuple):
    """The reduction to each row's distance from its own centre, if that is active, and from the nearest other."""

    bounds: Bounds

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        labels = fill(loop.x, -1)
        for lane in range(min(lanes(labels), len(rows) - first)):
            label = item(self.bounds.labels, item(rows, first + lane))
            labels = where(lane_numbers(labels) == lane, label, labels)
        infinite = fill(loop.x, math.inf)
        return labels, infinite, infinite

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        labels, to_own, to_others = state
        is_own = labels == j
        return labels, where(is_own, high, to_own), min(where(is_own, math.inf, low), to_others)

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, to_own, to_others = state
        upper = distance_at_most(loop, to_own)
        lower = distance_at_least(loop, to_others)
        for lane in range(min(lanes(upper), len(rows) - first)):
            i = item(rows, first + lane)
            put(self.bounds.upper, i, min(item(self.bounds.upper, i), upper[lane]))
            put(self.bounds.lower, i, min(item(self.bounds.lower, i), lower[lane]))
