"""How the soft methods meet their rows: in fixed *blocks* with sums of their own, each a *panel* of tiles at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.linalg.products import center
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    parallel_for,
    workers_for,
)
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, aligned, lanes
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import N_TALLIES, Moments, Order, padded_width, table_shape

_PANEL_BYTES = 2**21
_FEWEST_TILES, _MOST_TILES = 8, 32
_SPLIT_WORK = 2e5  # Blocks grow in number as the root of the work over this.
WAVE_VALUES = 2**23  # Bounds the tables in memory, and any copy of the rows.


class Panel(NamedTuple):
    """Scratch space, by tile. Tiles are an odd number of vectors apart, so that they spread over the cache's sets."""

    values: Array  # A vector for each feature.
    weights: Array  # A vector for each component, and then a spare one.
    spare: Array  # As large as `values`.
    loose: Array  # Vectors for any use: as many as `values` has, or as two tiles of `weights`.
    picked: Array  # Room to list the panel's rows, and then the components.


class Blocks(NamedTuple):
    """What a kernel needs to work on blocks of `size` rows."""

    size: int
    order: Array  # 0, 1, 2, … for the rows of a block, and for twice the components.
    tables: Array  # For each block,
    tallies: Array  # and likewise.
    panels: Panel  # Each of its arrays is for all the workers.


def over_blocks(
    task: Callable[..., None],
    n: int,
    pivots: Array,
    order: Order,
    work_each: float,
    operands: Callable[[slice], tuple[Any, ...]],
) -> Moments:
    """Spread `task(part, blocks, *operands(wave))` over the blocks of each wave of rows, and total their sums.

    The blocks depend on the shapes alone.
    """
    k, d = pivots.shape
    shape = table_shape(k, d, order)
    # More work is worth more blocks, for the cores to share, and longer ones, to hide the cost of each.
    count = 2 ** round(math.log2(max(1, min(n * work_each / _SPLIT_WORK, max(4, (n / 1024) ** 2)))) / 2)
    size = -(-min(-(-n // count), max(2048, 2**17 // d), max(32, int(MOST_WORK / work_each))) // 32) * 32
    n_blocks, fitting = -(-n // size), WAVE_VALUES // max(math.prod(shape), size * d)
    workers = min(n_blocks, workers_for(n * work_each))
    at_once, panels = min(n_blocks, max(workers, fitting)), _new_panels(workers, size, d, k, pivots.dtype, order)
    tables, tallies = np.zeros((1 + at_once, *shape)), np.zeros((1 + at_once, N_TALLIES))  # First the total so far.
    scratch = Blocks(size, np.arange(max(size, 2 * k), dtype=np.int32), tables[1:], tallies[1:], panels)
    for wave in blocks(n, at_once * size):
        if wave.start:
            for sums in tables, tallies:
                sums[0], sums[1:] = np.add.reduce(sums), 0
        parallel_for(
            task, -((wave.start - wave.stop) // size), size * work_each, scratch, *operands(wave), workers=workers
        )
    return Moments(np.add.reduce(tables), np.add.reduce(tallies), d)


def converted(x: Array, dtype: DTypeLike) -> Array:
    """Do as `astype` does, on all the cores."""
    return x if x.dtype == dtype else center(x, np.zeros(x.shape[1]), dtype)


def _new_panels(workers: int, n: int, d: int, k: int, dtype: DTypeLike, order: Order) -> Panel:
    n_lanes, features, components = VECTOR_BYTES // np.dtype(dtype).itemsize, padded_width(d) + 1, (k + 1) | 1
    fitting = _PANEL_BYTES // ((features + components) * VECTOR_BYTES)
    n_tiles = min(-(-n // n_lanes), _MOST_TILES, max(_FEWEST_TILES, fitting))
    loose = (n_tiles + 1) * features if order == Order.PRODUCTS else 2 * components
    ends = 2 * workers * n_tiles * features, workers * n_tiles * (2 * features + components)
    space = aligned(ends[1] + workers * loose, dtype)
    both = space[: ends[0]].reshape(2, workers, n_tiles, features, -1)
    both[:, :, :, d:] = 0
    weights = space[ends[0] : ends[1]].reshape(workers, n_tiles, components, -1)
    picked = np.empty((workers, n_tiles * n_lanes + k + 32), np.int32)
    return Panel(both[0], weights, both[1], space[ends[1] :].reshape(workers, loose, -1), picked)


@inline
def panel_at(blocks: Blocks, worker: int) -> Panel:
    values, weights, spare, loose, picked = blocks.panels
    return Panel(values[worker], weights[worker], spare[worker], loose[worker], picked[worker])


@inline
def rows_in(blocks: Blocks, block: int) -> slice:
    return slice(block * blocks.size, (block + 1) * blocks.size)


@inline
def tiles_of(rows: Array, panel: Panel) -> int:
    return (len(rows) + lanes(panel.values) - 1) // lanes(panel.values)


@inline
def step_of(tiles: Array) -> int:
    """Return the items from one tile to the next."""
    return tiles.shape[1] * lanes(tiles)
