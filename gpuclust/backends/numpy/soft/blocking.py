"""How the soft primitives go through their rows. From the outside in:

- A *chunk* is as many rows as are converted to the arithmetic's dtype at once. It bounds the memory.
- A *sum block* is a range of rows with sums of its own. Workers share the blocks out, and their sums are added in
  order, so the number of workers cannot matter.
- A *cache block* is as many tiles as stay in cache from their distances, through their weights, to their sums.
- A *tile* has one row in each lane of a vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.linalg.products import center
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import MOST_WORK, parallel_for, workers_for
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, aligned, lanes
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.soft_layout import N_SCALARS, padded_width, table_shape, unpack_moments

CHUNK_VALUES = 2**23  # Bounds a chunk's copy of the rows, and its blocks' tables.

# These constants and the cost model below were chosen for speed, but they are not free to tune. They set where blocks
# end, which fixes the order of the sums, and so the last bits of every result.

_FUZZY_PAIR_WORK = 16  # For a row and a centre, besides the distance, when m = 2,
_FUZZY_PAIR_WORK_WITH_POWER = 60  # and otherwise.
_GAUSSIAN_PAIR_WORK = 24  # For a row and a component, besides the quadratic form.

_WORK_SCALE = 2e5  # There are about √(work / this) sum blocks,
_FEWEST_BLOCK_ROWS = 1024  # but past two blocks, none shorter than about this.
_MOST_BLOCK_ROWS = 2048  # A sum block has no more rows than this,
_MOST_BLOCK_VALUES = 2**17  # unless they make fewer values than this.
_BLOCK_MULTIPLE = 32  # Whole tiles at any vector width.

_CACHE_BLOCK_BYTES = 2**21
_FEWEST_TILES = 8
_MOST_TILES = 32


def fuzzy_work(centers: Array, m: float) -> float:
    """Return the work of one row's distances, memberships and first moments."""
    k, d = centers.shape
    pair_work = _FUZZY_PAIR_WORK if m == 2 else _FUZZY_PAIR_WORK_WITH_POWER
    return k * (2 * d + pair_work) * centers.itemsize / 4


def gaussian_work(means: Array, order: Order) -> float:
    """Return the work of one row's responsibilities. That of its second moments is about the same."""
    k, d = means.shape
    quadratic_form = 2 * d if order == Order.SQUARES else d * (d + 8) / 2
    return k * (quadratic_form + _GAUSSIAN_PAIR_WORK) * means.itemsize / 4


def _sum_block_size(n: int, d: int, work_each: float) -> int:
    """More work is worth more blocks, for the cores to share, and longer ones, to hide the fixed cost of each."""
    squared_count = min(n * work_each / _WORK_SCALE, max(4, (n / _FEWEST_BLOCK_ROWS) ** 2))
    count = 2 ** round(math.log2(max(1, squared_count)) / 2)  # A power of two divides evenly among most cores.
    longest = max(_MOST_BLOCK_ROWS, _MOST_BLOCK_VALUES // d)
    interruptible = max(_BLOCK_MULTIPLE, int(MOST_WORK / work_each))
    size = min(math.ceil(n / count), longest, interruptible)
    return math.ceil(size / _BLOCK_MULTIPLE) * _BLOCK_MULTIPLE


def _cache_block_tiles(k: int, d: int) -> int:
    fitting = _CACHE_BLOCK_BYTES // ((_values_height(d) + _weights_height(k)) * VECTOR_BYTES)
    return min(_MOST_TILES, max(_FEWEST_TILES, fitting))


class CacheBlock(NamedTuple):
    """One worker's scratch space. From `new_cache_blocks`, each array has a first axis for the workers."""

    values: Array  # For each tile, a vector for each feature.
    weights: Array  # For each tile, a vector for each component, and then a spare one.
    spare_values: Array  # Shaped like `values`.
    vectors: Array  # For any use: as many as `values` has for `Order.PRODUCTS`, or else as two tiles of `weights`.
    row_list: Array  # Room to list the block's rows.
    component_list: Array  # Room to list the components.


class SumBlocks(NamedTuple):
    """What a kernel needs to work on the sum blocks of one chunk."""

    size: int  # In rows.
    indices: Array  # 0, 1, 2, … for the rows of a block, or for twice the components.
    tables: Array  # For each block, as `soft_layout` describes.
    scalars: Array  # Likewise.
    scratch: CacheBlock


def sum_over_blocks(
    kernel: Callable[..., None],
    n: int,
    pivots: Array,
    order: Order,
    work_each: float,
    arguments_for: Callable[[slice], tuple[Any, ...]],
) -> tuple[Moments, Array]:
    """Run `kernel(part, sum_blocks, *arguments_for(chunk))` on all `n` rows. Return the total moments and scalars."""
    k, d = pivots.shape
    shape = table_shape(k, d, order)
    size = _sum_block_size(n, d, work_each)
    n_blocks = math.ceil(n / size)
    workers = min(n_blocks, workers_for(n * work_each))
    fitting = CHUNK_VALUES // max(math.prod(shape), size * d)
    blocks_per_chunk = min(n_blocks, max(workers, fitting))

    # Place 0 carries the total of the earlier chunks, so that the order of the sums is that of a single chunk.
    tables = np.zeros((1 + blocks_per_chunk, *shape))
    scalars = np.zeros((1 + blocks_per_chunk, N_SCALARS))
    indices = np.arange(max(size, 2 * k), dtype=np.int32)
    scratch = new_cache_blocks(workers, size, _cache_block_tiles(k, d), pivots, order)
    sum_blocks = SumBlocks(size, indices, tables[1:], scalars[1:], scratch)

    for chunk in blocks(n, blocks_per_chunk * size):
        if chunk.start:
            for sums in tables, scalars:
                sums[0] = np.add.reduce(sums)
                sums[1:] = 0
        count = math.ceil((chunk.stop - chunk.start) / size)
        parallel_for(kernel, count, size * work_each, sum_blocks, *arguments_for(chunk), workers=workers)
    return unpack_moments(np.add.reduce(tables), d, order), np.add.reduce(scalars)


def converted(x: Array, dtype: DTypeLike) -> Array:
    """Do as `astype` does, on all the cores."""
    return x if x.dtype == dtype else center(x, np.zeros(x.shape[1]), dtype)


def new_cache_blocks(workers: int, n_rows: int, most_tiles: int, pivots: Array, order: Order) -> CacheBlock:
    k, d = pivots.shape
    n_lanes = VECTOR_BYTES // pivots.itemsize
    n_tiles = min(math.ceil(n_rows / n_lanes), most_tiles)
    values_height = _values_height(d)
    weights_height = _weights_height(k)
    n_vectors = (n_tiles + 1) * values_height if order == Order.PRODUCTS else 2 * weights_height

    values_end = 2 * workers * n_tiles * values_height
    weights_end = values_end + workers * n_tiles * weights_height
    space = aligned(weights_end + workers * n_vectors, pivots.dtype)
    values_and_spare = space[:values_end].reshape(2, workers, n_tiles, values_height, n_lanes)
    values_and_spare[:, :, :, d:] = 0  # The padding features.
    lists_gap = 32  # Keeps the workers' lists on different cache lines.
    return CacheBlock(
        values=values_and_spare[0],
        weights=space[values_end:weights_end].reshape(workers, n_tiles, weights_height, n_lanes),
        spare_values=values_and_spare[1],
        vectors=space[weights_end:].reshape(workers, n_vectors, n_lanes),
        row_list=np.empty((workers, n_tiles * n_lanes + lists_gap), np.int32),
        component_list=np.empty((workers, k + lists_gap), np.int32),
    )


# Tiles are an odd number of vectors apart, so that they spread over the cache's sets.


def _values_height(d: int) -> int:
    return padded_width(d) + 1


def _weights_height(k: int) -> int:
    return k + 1 if k % 2 == 0 else k + 2


@inline
def scratch_of(scratch: CacheBlock, worker: int) -> CacheBlock:
    return CacheBlock(
        scratch.values[worker],
        scratch.weights[worker],
        scratch.spare_values[worker],
        scratch.vectors[worker],
        scratch.row_list[worker],
        scratch.component_list[worker],
    )


@inline
def rows_in(sum_blocks: SumBlocks, block: int) -> slice:
    return slice(block * sum_blocks.size, (block + 1) * sum_blocks.size)


@inline
def capacity(scratch: CacheBlock) -> int:
    """Return the rows that a cache block holds."""
    return len(scratch.values) * lanes(scratch.values)


@inline
def count_tiles(rows: Array, scratch: CacheBlock) -> int:
    return (len(rows) + lanes(scratch.values) - 1) // lanes(scratch.values)


@inline
def tile_stride(tiles: Array) -> int:
    """Return the items from one tile to the next."""
    return tiles.shape[1] * lanes(tiles)
