"""The passes of 2-means.

Rounds read a float32 copy of the rows, centred, scaled and transposed into tiles, and keep each tile's sides as bits.
Sums go by fixed blocks of tiles, and a round adds only the rows that change sides.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.pairwise.direct import direct, frozen, reference
from gpuclust.backends.numpy.pairwise.tiles import pack
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import (
    WIDE_LANES,
    aligned,
    bits,
    fill,
    item,
    lane_sum,
    lanes,
    load,
    load_wide,
    lowest,
    put,
    store,
)
from gpuclust.backends.protocol import Array

_LANES = 2 * WIDE_LANES
_BLOCK_VALUES = 2**15


class _Copy(NamedTuple):
    members: Array
    tiles: Array  # For each tile, the columns of (row − origin) × scale, and then its squares.
    marks: Array  # For each tile, a bit for each row on the second side.
    origin: Array
    scale: float
    block: int  # Tiles to a block.


class Sides:
    def __init__(self, x: Array, members: Array, pivot: Array, radius: float) -> None:
        d, n_tiles = x.shape[1], -(-len(members) // _LANES)
        block = max(8, _BLOCK_VALUES // (d * _LANES))
        tiles, marks = aligned(n_tiles * (d + 1), np.float32), np.zeros(n_tiles, f"<u{_LANES // 8}")
        scale = 2.0 ** -math.frexp(radius + 2.0**-20 * abs(pivot).max())[1]  # The origin is a rounded pivot.
        self._copy = copy = _Copy(members, tiles, marks, pivot.astype(x.dtype), scale, block)
        self._x, self._centers, self._sums = (
            frozen(x),
            np.empty((2, d), x.dtype),
            np.zeros((-(-n_tiles // block), d + 1)),
        )
        self._arguments = direct(self._x, self._centers), copy, pivot, self._sums
        self._dear, self._cheap = 100 + 12 * d, 10 + 4 * d  # The work of a row, if it is read or only its copy is.
        self._workers = workers_for(len(members) * self._dear)
        self._ways, self._round = np.empty((self._workers, d + _LANES), np.float32), self._dear
        self._spread(
            _fill, self._dear, self._x, copy, aligned(self._workers * d, x.dtype).reshape(self._workers, d, -1)
        )

    @property
    def second(self) -> Array:
        copy = self._copy
        return np.unpackbits(copy.marks.view(np.uint8), count=len(copy.members), bitorder="little").view(np.bool_)

    def update(self, centers: Array) -> tuple[Array, int]:
        self._centers[:] = centers
        self._spread(_update, self._round, *self._arguments, self._ways)
        self._round, total = self._cheap, np.add.reduce(self._sums)  # After the first round, few rows change sides.
        return total[:-1], int(total[-1])

    def moments(self, centers: Array) -> tuple[Array, Array]:
        sums = np.zeros((len(self._sums), 2, centers.shape[1] + 1))
        self._spread(_moments, self._dear, self._x, self._copy, centers.astype(np.float64), sums)
        total = np.add.reduce(sums)
        return total[:, :-1], total[:, -1]

    def _spread(self, task: Any, row_work: int, *args: Any) -> None:
        parallel_for(task, len(self._sums), self._copy.block * _LANES * row_work, *args, workers=self._workers)


sides = Sides


@parallel_kernel
def _fill(part: Range, x: Array, copy: _Copy, stages: Array) -> None:
    d, staged, start, stop = x.shape[1], stages[part.worker], part.start, part.stop
    for first in range(start * copy.block * _LANES, min(stop * copy.block, len(copy.marks)) * _LANES, lanes(x)):
        pack(x, copy.members, first, staged)
        at, squares = first // _LANES * (d + 1) * _LANES + first % _LANES, fill(x, 0)
        for f in range(d):
            column = (load(staged, f * lanes(x)) - item(copy.origin, f)) * copy.scale
            store(copy.tiles, at + f * _LANES, column)
            squares += column * column
        store(copy.tiles, at + d * _LANES, squares)


@parallel_kernel
def _update(part: Range, loop: Any, copy: _Copy, pivot: Array, sums: Array, ways: Array) -> None:
    """In the copy, a row t is nearer to centre b than to a if its *lead*, t·(b − a) − (|b|² − |a|²) / 2, is positive.

    That is off by less than (d + 16) 2**-24 (|t|² + |a|² + |b|²), which also covers the reference's own rounding.
    """
    d, tiles, way, threshold, squares = loop.width, copy.tiles, ways[part.worker], 0.0, 0.0
    for f in range(d):
        origin = np.float64(copy.origin[f])
        a, b = (loop.y[0, f] - origin) * copy.scale, (loop.y[1, f] - origin) * copy.scale
        way[f], threshold, squares = b - a, threshold + (b * b - a * a) / 2, squares + a * a + b * b
    error = (d + 16) * 2.0**-24
    floor = error * squares + d * max(2.0**-120, 2.0**-1020 * copy.scale * copy.scale)
    for block in range(part.start, part.stop):
        for t in range(block * copy.block, min((block + 1) * copy.block, len(copy.marks))):
            at, even, odd = t * (d + 1) * _LANES, fill(tiles, -threshold), fill(tiles, 0)
            for f in range(0, d - 1, 2):
                even += load(tiles, at + f * _LANES) * item(way, f)
                odd += load(tiles, at + (f + 1) * _LANES) * item(way, f + 1)
            if d % 2:
                even += load(tiles, at + (d - 1) * _LANES) * item(way, d - 1)
            lead, live = even + odd, (1 << min(_LANES, len(copy.members) - t * _LANES)) - 1
            doubtful = bits(abs(lead) <= load(tiles, at + d * _LANES) * error + floor) & live
            marks = bits(lead > 0) & live & ~doubtful
            while doubtful:
                i = item(copy.members, t * _LANES + lowest(doubtful))
                marks |= (reference(loop, i, 1) < reference(loop, i, 0)) << lowest(doubtful)
                doubtful &= doubtful - 1
            moved, copy.marks[t] = marks ^ np.int64(copy.marks[t]), marks
            while moved:
                sign = 2.0 * (marks >> lowest(moved) & 1) - 1
                _add_gaps(loop.x, item(copy.members, t * _LANES + lowest(moved)), pivot, sign, sums[block])
                sums[block, d] += sign
                moved &= moved - 1


@parallel_kernel
def _moments(part: Range, x: Array, copy: _Copy, centers: Array, sums: Array) -> None:
    size = copy.block * _LANES
    for block in range(part.start, part.stop):
        for i in range(block * size, min(len(copy.members), (block + 1) * size)):
            side = np.int64(item(copy.marks, i // _LANES)) >> i % _LANES & 1
            sums[block, side, x.shape[1]] += _add_gaps(x, item(copy.members, i), centers[side], 1.0, sums[block, side])


@inline
def _add_gaps(x: Array, i: int, center: Array, sign: float, sums: Array) -> float:
    """Add `sign × (x[i] − center)` to the sums, and return the square of that."""
    d, squares = x.shape[1], fill(sums, 0)
    whole = d - d % WIDE_LANES
    for f in range(0, whole, WIDE_LANES):
        gaps = load_wide(x, i * d + f) - load(center, f)
        store(sums, f, load(sums, f) + gaps * sign)
        squares += gaps * gaps
    square = lane_sum(squares) if whole else 0.0
    for f in range(whole, d):
        gap = item(x, i * d + f) - item(center, f)
        put(sums, f, item(sums, f) + gap * sign)
        square += gap * gap
    return square
