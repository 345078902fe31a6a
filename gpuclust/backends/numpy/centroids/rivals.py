"""For wide rows, a bound below the distance to every centre (Elkan, 2003), so that a row meets only its few rivals.

In many dimensions all centres are about equally far, and one bound for them all is worn down by whichever moves most.
These are kept only where they take no more room than the rows. Each is stored with its centre's total drift added,
so that it stays true without being rewritten.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.centroids.center_neighbors import PADDING
from gpuclust.backends.numpy.pairwise.tiles import pack
from gpuclust.backends.numpy.runtime.jit import as_index, inline, routine
from gpuclust.backends.numpy.runtime.memory import can_spare
from gpuclust.backends.numpy.simd.atomics import append_lanes
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    Vector,
    bits,
    fill,
    item,
    lane_max,
    lane_numbers,
    load,
    on_stack,
    put,
    rotate,
    sqrt,
    store,
    where,
)
from gpuclust.backends.protocol import Array

_LANES = VECTOR_BYTES // 4
# With fewer features or centres, a search in tiles is quicker. With more features, a lane would add more terms than
# the loops' errors allow for.
_NARROWEST, _WIDEST, _FEWEST_CENTERS = 320, 4096, 32


class Rivals(NamedTuple):
    bounds: Array  # For each row and centre, in whole vectors.
    drifts: Array  # Each centre's total so far, rounded up.
    lists: Array  # Scratch space for each seat.
    patience: int  # A row with more rivals than this is searched in a tile.

    @classmethod
    def if_useful(cls, x: Array, k: int, seats: int) -> Rivals | None:
        (n, d), padded = x.shape, -(-k // _LANES) * _LANES
        gains = _NARROWEST <= d <= _WIDEST and k >= _FEWEST_CENTERS
        if not (gains and 4 * padded <= x[0].nbytes and can_spare(4 * padded * n)):
            return None
        bounds, drifts = np.zeros((n, padded), np.float32), np.zeros(padded, np.float32)
        return cls(bounds, drifts, np.empty((seats, padded + _LANES), np.int32), k // 5)

    def drift(self, drifts: Array) -> None:
        """Note how far each centre has moved."""
        totals = (self.drifts[: len(drifts)] + drifts) * (1 + PADDING) + 1e-37
        if totals.max() > 1e30:  # Float32 might overflow.
            self.bounds.fill(0)
            totals = 0
        self.drifts[: len(drifts)] = totals


@routine
def duel(
    loop: Any, rivals: Rivals, seat: int, panel: Array, i: int, own: int, above: float
) -> tuple[int, float, float]:
    """Return a centre for row `i`, with bounds above the distance to it and below those to the rest.

    `above` is such a bound for centre `own`. The centre is the nearest if the two bounds that come back are apart.
    """
    below, listed = _least_but(loop, rivals, i, own), rivals.lists[seat]
    if above < below:
        return own, above, below
    for column in range(loop.width, loop.x.shape[1]):  # `bounds` looks for the row's size in a tile.
        store(panel, column * _LANES, fill(panel, item(loop.x, i * loop.x.shape[1] + column)))
    best, above, count = own, _meet(loop, rivals, panel, i, own), as_index(0)
    for first in range(0, len(loop.y), _LANES):
        near = bits(_bounds_but(loop, rivals, i, own, first) <= above)
        count = append_lanes(listed, count, first, near, _LANES)
    if count > rivals.patience:
        return own, above, 0.0
    for position in range(count):
        j = as_index(item(listed, position))
        distance = _meet(loop, rivals, panel, i, j)
        best, above = j if distance < above else best, min(distance, above)
    return best, above, _least_but(loop, rivals, i, best)


@routine
def remember(loop: Any, rivals: Rivals, rows: Array, lows: Array, everyone: Array) -> None:
    """Keep the lows that a search of all the centres left for one tile of `rows`."""
    by_row = on_stack(lows, _LANES)
    for first in range(0, len(everyone), _LANES):
        pack(lows, everyone, first, by_row)
        for lane in range(len(rows)):
            stored = _stored(loop, load(by_row, lane * _LANES), load(rivals.drifts, first))
            store(rivals.bounds, item(rows, lane) * len(rivals.drifts) + first, stored)


@inline
def _stored(loop: Any, low: Vector, drift: Vector) -> Vector:
    """Turn a loop's low into the form that `Rivals.bounds` keeps."""
    return (sqrt(max(low * (1 - loop.rel_error) - loop.abs_error, 0)) + drift) * (1 - PADDING)


@inline
def _bounds_but(loop: Any, rivals: Rivals, i: int, own: int, first: int) -> Vector:
    """Return the present bounds for the centres from `first` on, with infinity for `own` and the spare lanes."""
    bounds = (load(rivals.bounds, i * len(rivals.drifts) + first) - load(rivals.drifts, first)) * (1 - PADDING)
    numbers = lane_numbers(bounds) + first
    return where((numbers != own) & (numbers < len(loop.y)), bounds, math.inf)


@inline
def _least_but(loop: Any, rivals: Rivals, i: int, own: int) -> float:
    least = fill(rivals.drifts, math.inf)
    for first in range(0, len(loop.y), _LANES):
        least = min(least, _bounds_but(loop, rivals, i, own, first))
    return -np.float64(lane_max(-least))


@inline
def _meet(loop: Any, rivals: Rivals, panel: Array, i: int, j: int) -> float:
    """Renew the bound below one distance, and return one above it. Here the lanes run along the columns."""
    a, b, last = i * loop.x.shape[1], j * loop.y.shape[1], loop.width - _LANES
    total = fill(panel, 0)
    for f in range(0, last, _LANES):
        total = loop.term(total, load(loop.x, a + f), load(loop.y, b + f))
    unseen = lane_numbers(total) >= -loop.width % _LANES  # The last vector overlaps the one before.
    total = loop.term(total, where(unseen, load(loop.x, a + last), 0), load(loop.y, b + last))
    if _LANES > 16:
        total = loop.merge(total, rotate(total, 16))
    total = loop.merge(total, rotate(total, 8))
    total = loop.merge(total, rotate(total, 4))
    total = loop.merge(total, rotate(total, 2))
    low, high = loop.bounds(loop.merge(total, rotate(total, 1)), panel, j)
    put(rivals.bounds, i * len(rivals.drifts) + j, _stored(loop, low, item(rivals.drifts, j))[0])
    return math.sqrt(high[0] * (1 + loop.rel_error) + loop.abs_error) * (1 + PADDING)
