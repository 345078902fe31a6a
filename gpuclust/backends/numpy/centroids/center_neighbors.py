"""Which centres can take rows from which.

A row within r of its centre can be nearer to another only if the two centres are within 2r (the triangle
inequality). So each cluster has a *neighbourhood*: the centres within twice its radius. Its rows need meet only
those, and only their moves wear its rows' bounds down.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import Squared, precise
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panels, sweep
from gpuclust.backends.numpy.runtime.jit import compiled, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    Vector,
    bits,
    fill,
    item,
    lane_numbers,
    lanes,
    lowest,
    sqrt,
    where,
)
from gpuclust.backends.protocol import Array

# The columns of `Neighborhoods.table`, which has a row for each centre. All are distances, rounded the safe way.
DRIFT = 0  # How far it has just moved.
THREAT = 1  # The largest drift of another centre within reach.
CLOSEST = 2  # How near the nearest other centre is.
BEYOND = 3  # How near the nearest one out of reach is.
PADDING = 2.0**-20  # Outweighs the rounding of a few float32 operations.


class Neighborhoods:
    """`table` as above; `sizes`, how many centres are within reach of each; and `members`, the first few of them."""

    def __init__(self, k: int, capacity: int, dtype: Any) -> None:
        self.table, self.sizes = np.empty((k, 4), dtype), np.empty(k, np.int32)
        self.members = np.empty((k, capacity), np.int32)
        self._everyone = indices(slice(0, k))
        self._panels: dict[type, Array] = {}

    def move(self, old: Array, new: Array) -> bool:
        """Note the centres' drifts, and tell whether any moved. Until a `survey`, all count as within reach."""
        return _move(old, new, self.table, self.sizes)

    def survey(self, loop: Any, radii: Array) -> None:
        """Find who is within reach, from the radii before the move and a loop from the centres to themselves."""
        k, reduction = len(self.table), Survey(radii, self.table, self.sizes, self.members)
        work = k * (loop.width + 8)
        if (panels := self._panels.get(type(loop))) is None:
            panels = self._panels[type(loop)] = new_panels(loop, workers_for(k * work))
        parallel_for(
            _survey, k, work, loop, reduction, self._everyone, panels, workers=len(panels), multiple=VECTOR_BYTES // 4
        )


@kernel
def _move(old: Array, new: Array, table: Array, sizes: Array) -> bool:
    loop = Squared(old, new, new.shape[1], 0.0, 0.0, 0.0)
    farthest = next_farthest = 0.0
    for j in range(len(new)):
        drift = math.sqrt(precise(loop, j, j) + 1e-300) * (1 + PADDING)  # The tiny term covers squares that vanish.
        table[j, DRIFT], table[j, CLOSEST], table[j, BEYOND], sizes[j] = drift, 0, math.inf, len(new)
        farthest, next_farthest = max(farthest, table[j, DRIFT]), max(next_farthest, min(farthest, table[j, DRIFT]))
    for j in range(len(new)):
        table[j, THREAT] = next_farthest if table[j, DRIFT] == farthest else farthest
    differences = 0
    for at in range(new.size if farthest < 1e-140 else 0):
        differences += item(old, at) != item(new, at)
    return farthest >= 1e-140 or differences > 0


@parallel_kernel
def _survey(part: Range, loop: Any, reduction: Survey, everyone: Array, panels: Array) -> None:
    sweep(loop, reduction, everyone[part.start : part.stop], everyone, panels[part.worker], len(everyone))


@compiled
class Survey(NamedTuple):
    radii: Array
    table: Array
    sizes: Array
    members: Array

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        zero, far, limit = fill(loop.x, 0), fill(loop.x, math.inf), fill(loop.x, -math.inf)
        for lane in range(min(lanes(zero), len(rows) - first)):
            own = item(rows, first + lane)
            reach = 2 * (self.radii[own] + self.table[own, DRIFT]) * (1 + 8 * PADDING)
            limit = where(
                lane_numbers(zero) == lane, reach * reach * (1 + 3 * loop.rel_error) + 3 * loop.abs_error, limit
            )
        return np.int64(item(rows, first)), limit, zero, far, far, zero

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        start, limit, threat, closest, beyond, size = state
        near = low <= limit
        if bits(near):
            listed, other = bits(near & (size < self.members.shape[1])), near & (lane_numbers(low) != j - start)
            while listed:
                lane = lowest(listed)
                listed &= listed - 1
                self.members[np.uint64(start + lane), np.uint32(size[lane])] = j
            threat = max(where(other, item(self.table, 4 * j + DRIFT), 0), threat)
            closest, size = min(where(other, low, math.inf), closest), size + where(near, 1, 0)
            low = where(near, math.inf, low)
        return start, limit, threat, closest, min(low, beyond), size

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        start, _, threat, closest, beyond, size = state
        closest = sqrt(max(min(closest, beyond) * (1 - loop.rel_error) - loop.abs_error, 0)) * (1 - PADDING)
        beyond = sqrt(max(beyond * (1 - loop.rel_error) - loop.abs_error, 0)) * (1 - PADDING)
        threat = threat * (1 + PADDING) + 1e-37 * (lanes(threat) != lanes(self.table))  # It was rounded to float32.
        for lane in range(min(lanes(size), len(rows) - first)):
            row = self.table[start + lane]
            row[THREAT], row[CLOSEST], row[BEYOND] = threat[lane], closest[lane], beyond[lane]
            self.sizes[start + lane] = size[lane]
