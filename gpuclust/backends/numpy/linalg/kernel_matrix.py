"""Kernel matrices, in square tiles that stay in cache while they are multiplied."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, combinations_with_replacement, islice
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.store import FULL, TOLERANCE, Store, loop_for_values, store_block
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panel
from gpuclust.backends.numpy.runtime.jit import compiled, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    parallel_map,
)
from gpuclust.backends.numpy.simd.math import exp2
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, Vector, aligned, item, lanes, load, store
from gpuclust.backends.numpy.tuning import LEAST_WORK_PER_TASK
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import Form, Operator, Similarity
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

_SIDE = 480  # Whole vectors, and not a power of two, whose rows would fight over the same cache sets.
_WAVE = 128  # Tiles whose products wait to be added up in order.
_PATCH_ROWS, _PATCH_COLUMNS = 8, 48  # The vectors of a patch stay in the L1 cache.
_LEAST_EXPONENT = -80.0  # Far below rounding, and high enough that products stay clear of slow denormals.


def kernel_matrix(x: Array, y: Array, similarity: Similarity) -> Array:
    tiles, out = Tiles(x, y, similarity), np.empty((len(x), len(y)), x.dtype)
    with single_threaded_blas():
        parallel_map(lambda rows: tiles.write(rows, slice(0, len(y)), out[rows]), blocks(len(x), _SIDE // 2))
    return out


def kernel_times(x: Array, y: Array, similarity: Similarity, vectors: Array) -> Array:
    tiles, out = Tiles(x, y, similarity), np.zeros((len(x), vectors.shape[1]))
    vectors = np.ascontiguousarray(vectors, x.dtype)

    def task(rows: slice) -> None:
        scratch = np.empty(_SIDE**2, x.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for columns in blocks(len(y), _SIDE):
                out[rows] += tiles.write(rows, columns, scratch) @ vectors[columns]

    work = len(y) * (y.shape[1] + 30 + vectors.shape[1])  # Of a row. A few rows are halved, to use a second core.
    height = int(np.clip(MOST_WORK / work, 16, _SIDE))
    height = min(height, max(-(-len(x) // 2), int(2 * LEAST_WORK_PER_TASK / work)))
    with single_threaded_blas():
        parallel_map(task, blocks(len(x), height))
    return out


@contextmanager
def kernel_operator(x: Array, similarity: Similarity, room: int) -> Iterator[Operator]:
    # This covers the caller's small products too. After those, BLAS's threads would spin on the cores that ours need.
    with single_threaded_blas():
        yield Symmetric(x, similarity, room).times


class Symmetric:
    """Only the tiles from the diagonal up exist. Each is multiplied twice, as it is and transposed."""

    def __init__(self, x: Array, similarity: Similarity, room: int) -> None:
        side = 48 * math.ceil(len(x) / math.ceil(len(x) / _SIDE) / 48)  # Even tiles keep the threads equally busy.
        self.tiles, self.dtype, self.blocks = Tiles(x, x, similarity), x.dtype, blocks(len(x), side)
        n_tiles = len(self.blocks) * (len(self.blocks) + 1) // 2
        self.store = np.empty((min(n_tiles, room // (side**2 * x.itemsize)), side**2), x.dtype)
        self.kept: dict[int, Array] = {}

    def times(self, vectors: Array) -> Array:
        padded, places = self._zeros(*vectors.shape), enumerate(combinations_with_replacement(self.blocks, 2))
        padded[:, : vectors.shape[1]], out = vectors, np.zeros(padded.shape)
        while wave := list(islice(places, _WAVE)):
            with np.errstate(invalid="ignore"):
                for block, share in chain(*parallel_map(partial(self._multiply, padded), wave)):
                    out[block] += share
        return np.ascontiguousarray(out[:, : vectors.shape[1]])

    def _multiply(self, vectors: Array, place: tuple[int, tuple[slice, slice]]) -> list[tuple[slice, Array]]:
        """Return a tile's shares of the product: for its rows and, off the diagonal, for its columns."""
        number, (rows, columns) = place
        if number >= len(self.store):
            tile = self.tiles.write(rows, columns, np.empty(self.store.shape[1], self.dtype))
        elif (tile := self.kept.get(number)) is None:
            tile = self.kept[number] = self.tiles.write(rows, columns, self.store[number])
        both = self._zeros(sum(tile.shape), vectors.shape[1])
        to_rows, to_columns = both[: len(tile)], both[len(tile) :]
        _both_ways(tile, vectors[rows], vectors[columns], to_rows, to_columns)
        return [(rows, to_rows)] if rows == columns else [(rows, to_rows), (columns, to_columns)]

    def _zeros(self, n: int, count: int) -> Array:
        """Return n rows of `count` values, padded to whole vectors."""
        zeros = aligned(n * -(-count * self.dtype.itemsize // VECTOR_BYTES), self.dtype).reshape(n, -1)
        zeros.fill(0)
        return zeros


@kernel
def _both_ways(tile: Array, of_rows: Array, of_columns: Array, to_rows: Array, to_columns: Array) -> None:
    """Add `tile @ of_columns` and `tile.T @ of_rows` in one read of the tile. BLAS would copy it for each."""
    (height, width), step = tile.shape, of_rows.shape[1]
    for top in range(0, height, _PATCH_ROWS):
        for lane in range(0, step, lanes(tile)):
            for left in range(0, width, _PATCH_COLUMNS):
                for i in range(top, min(top + _PATCH_ROWS, height), 2):
                    # An odd row is its own partner. That is only in the last tile, whose transpose is not used.
                    partner = min(i + 1, height - 1)
                    first, second = i * step + lane, partner * step + lane
                    a, b = load(of_rows, first), load(of_rows, second)
                    a_sums, b_sums = load(to_rows, first), load(to_rows, second)
                    for j in range(left, min(left + _PATCH_COLUMNS, width)):
                        p, q, at = item(tile, i * width + j), item(tile, partner * width + j), j * step + lane
                        column = load(of_columns, at)
                        a_sums, b_sums = a_sums + column * p, b_sums + column * q
                        store(to_columns, at, load(to_columns, at) + a * p + b * q)
                    store(to_rows, first, a_sums)
                    store(to_rows, second, b_sums)


class Tiles:
    def __init__(self, x: Array, y: Array, similarity: Similarity) -> None:
        self.x, self.y, self.similarity = x, y, similarity
        # Lanes run along the rows of a tile, so the loop's `x` gives its columns.
        self.loop = loop_for_values(y, x, SQEUCLIDEAN, x.dtype) if similarity.form == Form.GAUSSIAN else None

    def write(self, rows: slice, columns: slice, space: Array) -> Array:
        """Return a tile, written at the start of `space`."""
        height, width = rows.stop - rows.start, columns.stop - columns.start
        flat, (form, gamma, degree, coef0) = space.reshape(-1)[: height * width], self.similarity
        tile = flat.reshape(height, width)
        if form == Form.GAUSSIAN:
            loop, scale = _part(self.loop, columns, rows), -min(gamma / np.log(2), float(np.finfo(flat.dtype).max))
            reduction, panel = Store(flat, FULL, Gaussian(scale), TOLERANCE[flat.itemsize]), new_panel(loop, many=True)
            store_block(loop, reduction, indices(slice(0, height)), indices(slice(0, width)), panel)
            return tile
        with np.errstate(all="ignore"):
            np.matmul(self.x[rows], self.y[columns].T, out=tile)
            if form == Form.POLYNOMIAL and degree in range(1, 9):
                _small_powers(flat, flat.dtype.type(gamma), flat.dtype.type(coef0), int(degree))
                return tile
            tile *= gamma
            tile += coef0
            return np.tanh(tile, out=tile) if form == Form.SIGMOID else np.power(tile, degree, out=tile)


def _part(loop: Any, of_x: slice, of_y: slice) -> Any:
    loop = loop._replace(x=loop.x[of_x], y=loop.y[of_y])
    return loop._replace(source=_part(loop.source, of_x, of_y)) if loop.is_filter() else loop


@compiled
class Gaussian(NamedTuple):
    scale: float

    def apply(self, total: Vector) -> Vector:
        return exp2(max(total * self.scale, _LEAST_EXPONENT))


@kernel
def _small_powers(products: Array, gamma: float, coef0: float, degree: int) -> None:
    """Multiply out degrees up to 8, with no loop inside, so that this one vectorises."""
    one = products.dtype.type(1)
    for i in range(len(products)):
        base = products[i] * gamma + coef0
        square = base * base
        fourth = square * square
        low = (base if degree & 1 else one) * (square if degree & 2 else one)
        products[i] = low * (fourth if degree & 4 else one) * (fourth * fourth if degree & 8 else one)
