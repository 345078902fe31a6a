"""Kernel matrices, in square blocks that stay in cache while they are multiplied."""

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
from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.pairwise.store import FULL, Store, store_block
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panel
from gpuclust.backends.numpy.pairwise.values import TOLERANCE, loop_for_values
from gpuclust.backends.numpy.runtime.jit import compiled, kernel
from gpuclust.backends.numpy.runtime.parallel import MOST_WORK, parallel_map
from gpuclust.backends.numpy.simd.math import exp2
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, Vector, aligned, item, lanes, load, store
from gpuclust.backends.numpy.tuning import LEAST_WORK_PER_TASK
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import KernelFunction, KernelKind, Operator
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

_SIDE = 480  # Of a block: whole vectors, and not a power of two, whose rows would fight over the same cache sets.
_TILE_ROWS = 8
_TILE_COLUMNS = 48  # The vectors that a tile of a block multiplies stay in the L1 cache.
_LEAST_EXPONENT = -80.0  # Far below rounding, and high enough that products stay clear of slow denormals.
_MOST_SMALL_DEGREE = 8


def kernel_matrix(x: Array, y: Array, function: KernelFunction) -> Array:
    matrix = LazyKernelMatrix(x, y, function)
    out = np.empty((len(x), len(y)), x.dtype)
    with single_threaded_blas():
        parallel_map(lambda rows: matrix.block(rows, slice(0, len(y)), out[rows]), blocks(len(x), _SIDE // 2))
    return out


def kernel_matmul(x: Array, y: Array, function: KernelFunction, vectors: Array) -> Array:
    matrix = LazyKernelMatrix(x, y, function)
    vectors = np.ascontiguousarray(vectors, x.dtype)
    out = np.zeros((len(x), vectors.shape[1]))

    def task(rows: slice) -> None:
        scratch = np.empty(_SIDE**2, x.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for columns in blocks(len(y), _SIDE):
                out[rows] += matrix.block(rows, columns, scratch) @ vectors[columns]

    row_work = len(y) * (y.shape[1] + 30 + vectors.shape[1])
    to_hear_ctrl_c = int(np.clip(MOST_WORK / row_work, 16, _SIDE))
    to_use_two_cores = max(-(-len(x) // 2), int(2 * LEAST_WORK_PER_TASK / row_work))
    with single_threaded_blas():
        parallel_map(task, blocks(len(x), min(to_hear_ctrl_c, to_use_two_cores)))
    return out


@contextmanager
def kernel_operator(x: Array, function: KernelFunction, cache_bytes: int) -> Iterator[Operator]:
    # This covers the caller's small products too. After those, BLAS's threads would spin on the cores that ours need.
    with single_threaded_blas():
        yield SymmetricKernelMatrix(x, function, cache_bytes).matmul


class SymmetricKernelMatrix:
    """Only the blocks from the diagonal up exist. Each is multiplied twice, as it is and transposed."""

    def __init__(self, x: Array, function: KernelFunction, cache_bytes: int) -> None:
        n = len(x)
        even_side = n / math.ceil(n / _SIDE)  # Equal blocks keep the threads equally busy.
        side = _TILE_COLUMNS * math.ceil(even_side / _TILE_COLUMNS)
        self._matrix = LazyKernelMatrix(x, x, function)
        self._dtype = x.dtype
        self._ranges = blocks(n, side)
        n_blocks = math.comb(len(self._ranges) + 1, 2)
        n_cached = min(n_blocks, cache_bytes // (side**2 * x.itemsize))
        self._cache_space = np.empty((n_cached, side**2), x.dtype)
        self._cached: dict[int, Array] = {}

    def matmul(self, vectors: Array) -> Array:
        n, count = vectors.shape
        padded = self._padded_zeros(n, count)
        padded[:, :count] = vectors
        out = np.zeros(padded.shape)
        numbered_blocks = enumerate(combinations_with_replacement(self._ranges, 2))
        while batch := list(islice(numbered_blocks, tuning.KERNEL_MATRIX_BLOCKS_AT_ONCE)):
            with np.errstate(invalid="ignore"):
                for rows, addend in chain(*parallel_map(partial(self._multiply, padded), batch)):
                    out[rows] += addend
        return np.ascontiguousarray(out[:, :count])

    def _multiply(self, vectors: Array, numbered_block: tuple[int, tuple[slice, slice]]) -> list[tuple[slice, Array]]:
        """Return what a block adds to the product: at its rows and, off the diagonal, at its columns."""
        number, (rows, columns) = numbered_block
        block = self._block(number, rows, columns)
        height, width = block.shape
        both = self._padded_zeros(height + width, vectors.shape[1])
        to_rows = both[:height]
        to_columns = both[height:]
        _multiply_both_ways(block, vectors[rows], vectors[columns], to_rows, to_columns)
        return [(rows, to_rows)] if rows == columns else [(rows, to_rows), (columns, to_columns)]

    def _block(self, number: int, rows: slice, columns: slice) -> Array:
        n_cached, size = self._cache_space.shape
        if number >= n_cached:
            return self._matrix.block(rows, columns, np.empty(size, self._dtype))
        if number not in self._cached:
            self._cached[number] = self._matrix.block(rows, columns, self._cache_space[number])
        return self._cached[number]

    def _padded_zeros(self, n: int, count: int) -> Array:
        """Return n rows of `count` values, padded to whole vectors."""
        vectors_per_row = -(-count * self._dtype.itemsize // VECTOR_BYTES)
        zeros = aligned(n * vectors_per_row, self._dtype).reshape(n, -1)
        zeros.fill(0)
        return zeros


@kernel
def _multiply_both_ways(block: Array, of_rows: Array, of_columns: Array, to_rows: Array, to_columns: Array) -> None:
    """Add `block @ of_columns` and `block.T @ of_rows` in one read of the block. BLAS would copy it for each."""
    height, width = block.shape
    pitch = of_rows.shape[1]
    for top in range(0, height, _TILE_ROWS):
        for lane in range(0, pitch, lanes(block)):
            for left in range(0, width, _TILE_COLUMNS):
                for a in range(top, min(top + _TILE_ROWS, height), 2):
                    # Rows go in pairs. An odd one is its own partner, in the last block, whose transpose is not used.
                    b = min(a + 1, height - 1)
                    a_vector = load(of_rows, a * pitch + lane)
                    b_vector = load(of_rows, b * pitch + lane)
                    a_sums = load(to_rows, a * pitch + lane)
                    b_sums = load(to_rows, b * pitch + lane)
                    for j in range(left, min(left + _TILE_COLUMNS, width)):
                        a_entry = item(block, a * width + j)
                        b_entry = item(block, b * width + j)
                        at = j * pitch + lane
                        j_vector = load(of_columns, at)
                        a_sums = a_sums + j_vector * a_entry
                        b_sums = b_sums + j_vector * b_entry
                        store(to_columns, at, load(to_columns, at) + a_vector * a_entry + b_vector * b_entry)
                    store(to_rows, a * pitch + lane, a_sums)
                    store(to_rows, b * pitch + lane, b_sums)


class LazyKernelMatrix:
    """Works out any block on request."""

    def __init__(self, x: Array, y: Array, function: KernelFunction) -> None:
        self._x = x
        self._y = y
        self._function = function
        # Lanes run along a row of the block, so the loop's `x` gives its columns.
        self._loop = loop_for_values(y, x, SQEUCLIDEAN, x.dtype) if function.kind == KernelKind.GAUSSIAN else None

    def block(self, rows: slice, columns: slice, space: Array) -> Array:
        """Return a block, written at the start of `space`."""
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        out = space.reshape(-1)[: height * width].reshape(height, width)
        if self._function.kind == KernelKind.GAUSSIAN:
            _write_gaussian(_restricted(self._loop, columns, rows), self._function.gamma, out)
        else:
            with np.errstate(all="ignore"):
                np.matmul(self._x[rows], self._y[columns].T, out=out)
                _apply_to_products(self._function, out.reshape(-1))
        return out


def _restricted(loop: Any, of_x: slice, of_y: slice) -> Any:
    loop = loop._replace(x=loop.x[of_x], y=loop.y[of_y])
    return loop._replace(source=_restricted(loop.source, of_x, of_y)) if loop.is_filter() else loop


def _write_gaussian(loop: Any, gamma: float, out: Array) -> None:
    height, width = out.shape
    scale = -min(gamma / np.log(2), float(np.finfo(out.dtype).max))  # Infinity would turn a distance of zero into NaN.
    reduction = Store(out.reshape(-1), FULL, GaussianOfSquare(scale), TOLERANCE[out.itemsize])
    store_block(loop, reduction, indices(slice(0, height)), indices(slice(0, width)), new_panel(loop, many=True))


@compiled
class GaussianOfSquare(NamedTuple):
    scale: float

    def apply(self, total: Vector) -> Vector:
        return exp2(max(total * self.scale, _LEAST_EXPONENT))


def _apply_to_products(function: KernelFunction, values: Array) -> None:
    """Turn dot products into a polynomial or sigmoid kernel's values, in place."""
    kind, gamma, degree, coef0 = function
    if kind == KernelKind.POLYNOMIAL and degree in range(1, _MOST_SMALL_DEGREE + 1):
        _small_powers(values, values.dtype.type(gamma), values.dtype.type(coef0), int(degree))
        return
    values *= gamma
    values += coef0
    if kind == KernelKind.SIGMOID:
        np.tanh(values, out=values)
    else:
        np.power(values, degree, out=values)


@kernel
def _small_powers(products: Array, gamma: float, coef0: float, degree: int) -> None:
    """Multiply the powers that the degree's bits name. With no loop inside, the outer one vectorises."""
    one = products.dtype.type(1)
    for i in range(len(products)):
        base = products[i] * gamma + coef0
        square = base * base
        fourth = square * square
        power = (base if degree & 1 else one) * (square if degree & 2 else one)
        products[i] = power * (fourth if degree & 4 else one) * (fourth * fourth if degree & 8 else one)
