"""Kernel matrices, in blocks of whole rows. A Gaussian one of narrow rows is multiplied without being stored."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.linalg.products import row_blocks
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.store import matrix as distance_matrix
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.pairwise.tiles import NARROW
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import KernelFunction, KernelKind, Operator
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

APPLY_FUNCTION = Kernel("linalg/kernel_matrix.cu", "apply_function", REALS)
GAUSSIAN_MATMUL = Kernel("linalg/kernel_matrix.cu", "gaussian_matmul", NARROW)

_THREADS = 256
_VECTORS = 8  # In one fused pass, as in kernel_matrix.cu.
_NARROW_FEATURES = 16  # The most that a narrow loop takes.
_SUMMED_COLUMNS = 1024  # A thread sums about this many in the rows' own precision.
_MOST_COLUMN_RANGES = 2**15  # They lie along the grid's z axis.


class FunctionCodes(NamedTuple):
    kind: Int32
    gamma: Float64
    degree: Float64
    coef0: Float64


def kernel_matrix(device: Device, x: Array, y: Array, function: KernelFunction) -> Array:
    if function.kind == KernelKind.GAUSSIAN:
        out = distance_matrix(device, x, y, SQEUCLIDEAN, y.dtype)
    else:
        out = device.xp.ascontiguousarray(x.astype(y.dtype, copy=False) @ y.T)
    codes = FunctionCodes(function.kind, _finite_gamma(function, y.dtype), function.degree, function.coef0)
    grid = device.blocks(out.size, _THREADS)
    device.launch(APPLY_FUNCTION, grid, _THREADS, out, np.int64(out.size), codes, variant=real(y))
    return out


def kernel_matmul(device: Device, x: Array, y: Array, function: KernelFunction, vectors: Array) -> Array:
    return LazyKernelMatrix(device, x, y, function, cache_bytes=0).matmul(vectors)


@contextmanager
def kernel_operator(device: Device, x: Array, function: KernelFunction, cache_bytes: int) -> Iterator[Operator]:
    y = x.astype(np.float32) if x.dtype == np.float16 else x
    yield LazyKernelMatrix(device, x, y, function, cache_bytes).matmul


class LazyKernelMatrix:
    """Works its blocks out as they are needed, and keeps those that lie within its first `cache_bytes`."""

    def __init__(self, device: Device, x: Array, y: Array, function: KernelFunction, cache_bytes: int) -> None:
        self._device = device
        self._x = x
        self._y = y
        self._function = function
        self._cache_bytes = cache_bytes
        self._cached: dict[int, Array] = {}  # By first row.

    def matmul(self, vectors: Array) -> Array:
        n, d = self._x.shape
        m, count = vectors.shape
        out = self._device.xp.empty((n, count), np.float64)
        can_fuse = self._function.kind == KernelKind.GAUSSIAN and d <= _NARROW_FEATURES
        if can_fuse and count <= tuning.GAUSSIAN_MATMUL_MOST_PASSES * _VECTORS:
            for some in blocks(count, _VECTORS):
                out[:, some] = self._fused_matmul(vectors[:, some])
            return out
        vectors = vectors.astype(self._y.dtype)
        for rows in row_blocks(self._device, n, m):
            out[rows] = self._block(rows) @ vectors
        return out

    def _block(self, rows: slice) -> Array:
        if rows.start in self._cached:
            return self._cached[rows.start]
        block = kernel_matrix(self._device, self._x[rows], self._y, self._function)
        if rows.stop * len(self._y) * self._y.itemsize <= self._cache_bytes:
            self._cached[rows.start] = block
        return block

    def _fused_matmul(self, vectors: Array) -> Array:
        """Multiply the Gaussian kernel matrix by up to `_VECTORS` vectors."""
        device = self._device
        dtype = self._y.dtype
        n = len(self._x)
        m, count = vectors.shape
        sweep = Sweep.plan(GAUSSIAN_MATMUL, FilterSource(device, self._x), self._y, SQEUCLIDEAN, values=dtype)

        # The columns are cut into ranges, each with partial sums of its own.
        to_fill_the_gpu = device.full_grid * sweep.tile.rows // n
        that_fit = min(tuning.LINALG_BLOCK_VALUES // (n * _VECTORS), _MOST_COLUMN_RANGES)
        n_ranges = max(1, min(max(to_fill_the_gpu, m // _SUMMED_COLUMNS), that_fit))
        width = max(tuning.GAUSSIAN_MATMUL_LEAST_COLUMNS, -(-m // n_ranges))
        by_range = device.xp.empty((-(-m // width), n, _VECTORS), dtype)

        padded = device.xp.zeros((m, _VECTORS), dtype)
        padded[:, :count] = vectors
        gamma = np.float64(_finite_gamma(self._function, dtype))
        sweep.run(GAUSSIAN_MATMUL, gamma, padded, np.int32(width), by_range, depth=len(by_range))
        return by_range.sum(axis=0, dtype=np.float64)[:, :count]


def _finite_gamma(function: KernelFunction, dtype: np.dtype[Any]) -> float:
    """An infinite gamma would turn a distance of zero into NaN."""
    return min(function.gamma, float(np.finfo(dtype).max))


@APPLY_FUNCTION.probed_by
def _probe_apply_function(probe: Probe) -> None:
    products = probe.rows(70, 6)
    values = probe.upload(products)
    codes = FunctionCodes(KernelKind.POLYNOMIAL, gamma=1, degree=3, coef0=1)
    probe.device.launch(APPLY_FUNCTION, 1, _THREADS, values, np.int64(values.size), codes, variant=probe.variant)
    probe.expect("kernel matrices", values, (products + 1) ** 3, 1e-6)


@GAUSSIAN_MATMUL.probed_by
def _probe_gaussian_matmul(probe: Probe) -> None:
    x = probe.rows(70)
    rows = probe.upload(x)
    ones = probe.upload(np.ones((70, 1)))
    found = kernel_matmul(probe.device, rows, rows, KernelFunction(KernelKind.GAUSSIAN, 0.01), ones)
    probe.expect("kernel products", found, np.exp(-0.01 * probe.sums(x, x)).sum(axis=1, keepdims=True), 1e-5)
