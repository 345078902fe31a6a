"""The one loop over pairs of rows.

A *tile* is one vector's worth of rows of `x`, transposed so that each lane holds a row. It meets four rows of `y` at
a time, whose sums stay in registers. A *reduction* is a `@compiled` named tuple that decides what to keep:

- `start(loop, rows, first)` returns the state for the tile of `rows[first:]`: any tuple of vectors and numbers;
- `add(loop, state, position, j, low, high)` takes in row `j = others[position]` of `y` and returns the new state;
- `finish(loop, state, rows, first, others)` writes the result, or merges it with that of earlier `others`.

Lanes past the end of `rows` repeat its last row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from gpuclust.backends.numpy.pairwise.direct import RUN, real_of
from gpuclust.backends.numpy.runtime.jit import inline, routine
from gpuclust.backends.numpy.simd.shuffle import row_starts, transpose
from gpuclust.backends.numpy.simd.vector import (
    REGISTER_BYTES,
    VECTOR_BYTES,
    WIDE_LANES,
    aligned,
    fill,
    item,
    lanes,
    load,
    load_wide,
    on_stack,
    prefetch,
    put,
    store,
)
from gpuclust.backends.protocol import Array

GROUP = 4
_BATCH = 64  # Sums are made for this many others and then reduced, so that neither step runs out of registers.
_PANEL_BYTES = 2**17  # A quarter of a small L2 cache.
_STRIP = 64  # Columns of integers.
_REGISTERS = VECTOR_BYTES // REGISTER_BYTES


def new_panel(loop: Any, many: bool = False) -> Array:
    """Return scratch space for one tile or, for a `sweep` in spans, for as many as stay in cache."""
    columns = loop.x.shape[1]
    n_tiles = max(2, _PANEL_BYTES // (columns * VECTOR_BYTES)) if many else 1
    return aligned(n_tiles * columns, real_of(loop.x)).reshape(n_tiles, columns, -1)


def new_panels(loop: Any, seats: int, extra: int = 0) -> Array:
    """Return scratch space for one tile at each seat of a team, followed by `extra` vectors."""
    height = loop.x.shape[1] + extra + 1  # The spare one keeps the seats' cache lines apart.
    return aligned(seats * height, real_of(loop.x)).reshape(seats, 1, height, -1)


def indices(part: slice) -> Array:
    return np.arange(part.start, part.stop, dtype=np.int32)


@inline
def sweep(loop: Any, reduction: Any, rows: Array, others: Array, panel: Array, span: int) -> None:
    """Reduce the distances from `loop.x[rows]` to `loop.y[others]`.

    The tiles of a panel each meet `span` others before any moves on, so a reduction that cannot merge passes
    `len(others)`. A short span keeps both sides in cache.
    """
    n_lanes = lanes(panel)
    for panel_start in range(0, len(rows), len(panel) * n_lanes):
        n_tiles = min(len(panel), (len(rows) - panel_start + n_lanes - 1) // n_lanes)
        for t in range(n_tiles):
            pack(loop.x, rows, panel_start + t * n_lanes, panel[t])
        for span_start in range(0, len(others), span):
            some = others[span_start : span_start + span]
            for t in range(n_tiles):
                first, tile = panel_start + t * n_lanes, panel[t]
                state = meet(loop, reduction, reduction.start(loop, rows, first), tile, some)
                reduction.finish(loop, state, rows, first, some)


@inline
def meet(loop: Any, reduction: Any, state: Any, tile: Array, others: Array) -> Any:
    """Add `loop.y[others]` to the state of one tile."""
    totals = on_stack(tile, _BATCH)
    for start in range(0, len(others), _BATCH):
        batch = others[start : start + _BATCH]
        add_up(loop, tile, batch, totals)
        for b in range(len(batch)):
            j = np.int64(item(batch, b))
            low, high = loop.bounds(load(totals, b * lanes(tile)), tile, j)
            state = reduction.add(loop, state, start + b, j, low, high)
    return state


def pack(x: Array, rows: Array, first: int, tile: Array) -> None:
    """Transpose one vector's worth of `x[rows[first:]]` into `tile`. Only compiled code calls this."""
    raise NotImplementedError


@overload(pack, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _pack(x: Any, rows: Any, first: Any, tile: Any) -> Any:
    chosen = _pack_integers if isinstance(x.dtype, types.Integer) else _pack_floats
    return lambda x, rows, first, tile: chosen(x, rows, first, tile)


@routine
def _pack_integers(x: Array, rows: Array, first: int, tile: Array) -> None:
    """Transpose a strip of columns while it is small, and then convert it."""
    columns, strip = x.shape[1], on_stack(x, _STRIP)
    for done in range(0, columns, _STRIP):
        width = min(_STRIP, columns - done)
        for lane in range(WIDE_LANES):
            start = item(rows, min(first + lane, len(rows) - 1)) * columns + done
            for f in range(width):
                put(strip, f * WIDE_LANES + lane, item(x, start + f))
        for f in range(width):
            store(tile, (done + f) * WIDE_LANES, load_wide(strip, f * WIDE_LANES))


@routine
def _pack_floats(x: Array, rows: Array, first: int, tile: Array) -> None:
    n_lanes, columns = lanes(x), x.shape[1]
    side = 16 * n_lanes // VECTOR_BYTES
    if columns < side:
        for lane in range(n_lanes):
            start = item(rows, min(first + lane, len(rows) - 1)) * columns
            for f in range(side - 1):
                if f < columns:
                    put(tile, f * n_lanes + lane, item(x, start + f))
        return
    line = 4 * side
    for lane in range(0, n_lanes, n_lanes // _REGISTERS):
        starts, ahead = row_starts(x, rows, first + lane), row_starts(x, rows, first + lane + n_lanes)
        done = 0
        while done + line <= columns:
            for start in ahead:  # The next tile's rows may be scattered, so the hardware cannot foresee them.
                prefetch(x, start + done)
            for f in range(4):
                transpose(x, starts, done + f * side, tile, (done + f * side) * n_lanes + lane, n_lanes)
            done += line
        while done < columns:
            done = min(done, columns - side)  # The last square overlaps the one before.
            transpose(x, starts, done, tile, done * n_lanes + lane, n_lanes)
            done += side


@routine
def add_up(loop: Any, tile: Array, others: Array, totals: Array) -> None:
    """Write the tile's sums with each of the others to `totals`, rounded up to whole groups."""
    y, columns, last, n_lanes = loop.y, loop.y.shape[1], len(others) - 1, lanes(tile)
    for done in range(0, loop.width, RUN):  # A run of the tile's columns also stays in the L1 cache.
        end = min(done + RUN, loop.width)
        for g in range(0, len(others), GROUP):
            y0, y1 = item(others, g) * columns, item(others, min(g + 1, last)) * columns
            y2, y3 = item(others, min(g + 2, last)) * columns, item(others, min(g + 3, last)) * columns
            s0 = s1 = s2 = s3 = fill(tile, 0)
            f = done
            while f < end:
                column = load(tile, f * n_lanes)
                s0, s1 = loop.term(s0, column, item(y, y0 + f)), loop.term(s1, column, item(y, y1 + f))
                s2, s3 = loop.term(s2, column, item(y, y2 + f)), loop.term(s3, column, item(y, y3 + f))
                f += 1
            for s, total in enumerate((s0, s1, s2, s3)):
                at = (g + s) * n_lanes
                store(totals, at, loop.merge(load(totals, at), total) if done else total)
