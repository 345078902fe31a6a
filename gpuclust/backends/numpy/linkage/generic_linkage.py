"""A run of merges, as `protocol.linkage` describes it, over any kind of clusters.

The clusters are a `@compiled` named tuple with two methods:

- `absorb(kept, gone, run)` merges a pair. `run` already lists the merge, and still has the pair's old ages;
- `next_partner(i, born)` returns the cheapest partner of cluster i and the cost, or i and infinity. It may leave out
  the clusters that were born after i. One that is gone was born at infinity. A third number says about how many
  values were read, by the look and by any merge before it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.simd.vector import WIDE_LANES
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges

_VALUES_PER_CALL = 2**26  # Python hears Ctrl-C between calls.
_HEAP_VALUES = 64  # What a turn of the heap counts for.


class Run(NamedTuple):
    nearest: Array
    seen: Array  # When the partner in `nearest` was born, to tell whether it has changed since.
    born: Array  # The m first clusters at 0 to m − 1, and the union from merge t at m + t. Padded to whole vectors.
    heap: Array  # Clusters, by their bounds.
    bounds: Array  # In the order of `heap`.
    merges: Merges
    done: Array  # The number of merges made.

    @classmethod
    def start(cls, nearest: Array, costs: Array, count: int) -> Run:
        """Prepare for `count` merges. A cluster that is its own `nearest` looks for a partner when its turn comes."""
        m, heap = len(nearest), costs.argsort().astype(np.int32)
        born = np.arange(m + WIDE_LANES, dtype=np.float64)
        born[m:] = math.inf
        merges = Merges(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))
        return cls(nearest, nearest.astype(np.float64), born, heap, costs[heap], merges, np.zeros(1, np.int64))

    def through(self, clusters: Any) -> Merges:
        """Make the merges. A look can take a million times longer than the last one, so the work itself is counted."""
        while self.done[0] < len(self.merges.kept):
            _advance(clusters, self, _VALUES_PER_CALL)
        return self.merges


@kernel
def _advance(clusters: Any, run: Run, budget: int) -> None:
    nearest, seen, born, heap, bounds, merges, done = run
    while budget > 0:
        i, t = np.int64(heap[0]), done[0]
        j, bound = np.int64(nearest[i]), math.inf
        if born[i] < math.inf:
            if j != i and born[j] == seen[i]:
                merges.kept[t], merges.gone[t], merges.costs[t] = i, j, bounds[0]
                clusters.absorb(i, j, run)
                born[i], born[j], done[0] = len(heap) + t, math.inf, t + 1
                if t + 1 == len(merges.kept):
                    return
            j, bound, values = clusters.next_partner(i, born)
            budget -= values
            nearest[i], seen[i] = j, born[j]
        _replace_top(heap, bounds, bound)
        budget -= _HEAP_VALUES


@inline
def _replace_top(heap: Array, bounds: Array, bound: float) -> None:
    """On a tie the cluster stays on top, so that it merges before its new partner can change."""
    top, place, child = heap[0], 0, 1
    while child < len(heap):
        child += bounds[min(child + 1, len(heap) - 1)] < bounds[child]
        if bounds[child] >= bound:
            break
        heap[place], bounds[place] = heap[child], bounds[child]
        place, child = child, 2 * child + 1
    heap[place], bounds[place] = top, bound
