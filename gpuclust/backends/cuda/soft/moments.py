"""The host's side of `kernels/soft/moments.cuh`: where the weights go, and how the sums are shared out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise.sweep import terms_per_launch
from gpuclust.backends.cuda.runtime.arguments import REALS, Int32, Pointer, RowsView, real
from gpuclust.backends.cuda.runtime.launch import MOST_BLOCKS, Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import Whitening
from gpuclust.backends.soft_layout import N_SCALARS, padded, padded_width, table_shape, unpack_moments

_VARIANTS = tuple(f"{name}, {order:d}" for name in REALS for order in Order)
WEIGHTED_MOMENTS = Kernel("soft/moments.cu", "weighted_moments", _VARIANTS)

THREADS = 128  # As in moments.cuh.
WARPS = THREADS // 32
SCRATCH_BYTES = 2**22  # For each multiprocessor.
MOST_BYTES_ON_CHIP = 44 * 2**10  # Fits beside a loop's own shared memory on every architecture.
_TERMS_PER_TASK = 32  # For each row, roughly: a task's 16 sums, and as much again to find their weights.


class SumBuffers(NamedTuple):
    pivots: Pointer
    tables: Pointer
    scalars: Pointer
    scratch: Pointer
    k: Int32
    tile_rows: Int32


class Summation:
    """One pass over `x`, in tiles of `tile_rows`.

    For each of `row_blocks()`, the caller launches a kernel that finds those rows' weights, on a grid of `grid` with
    `shared` bytes. The pass is `fused` if that kernel is to add them up too. With `sums=False`, no one does.
    """

    def __init__(
        self,
        device: Device,
        x: Array,
        pivots: NDArray[Any],
        order: Order,
        tile_rows: int,
        fused: bool,
        sums: bool = True,
        whitening: Whitening | None = None,
    ) -> None:
        xp = device.xp
        n, d = x.shape
        k = len(pivots)
        self._device = device
        self._x = x
        self._order = order
        self._whitening = on_device(device, whitening)
        self.variant = f"{real(pivots)}, {order:d}"

        # The tiles of one launch: few enough for Ctrl-C, and for the scratch space.
        tasks = _count_tasks(k, d, order)
        affordable = int(terms_per_launch(device, real(pivots)) / (_TERMS_PER_TASK * tasks * tile_rows))
        n_tiles = min(math.ceil(n / tile_rows), device.whole_waves(affordable, tuning.SOFT_BLOCKS_PER_MULTIPROCESSOR))
        if not fused:
            n_tiles = min(n_tiles, in_scratch(device, tile_bytes(pivots, tile_rows)))
        if whitening is not None:
            n_tiles = min(n_tiles, in_scratch(device, 2 * tile_rows * d * pivots.itemsize))
        self._rows_per_launch = n_tiles * tile_rows
        full_grid = tuning.SOFT_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
        self.grid = min(n_tiles, full_grid)
        self.shared = tile_bytes(pivots, tile_rows) if fused else 0

        # The sums' grid splits the rows along x, where each block has its own tables, and the tasks along y and z.
        task_blocks = math.ceil(tasks / THREADS)
        row_splits = self.grid if fused else min(n_tiles, math.ceil(2 * full_grid / task_blocks))
        self._sums_grid = row_splits, min(task_blocks, MOST_BLOCKS[1]), math.ceil(task_blocks / MOST_BLOCKS[1])
        copies = max(1, THREADS // tasks)
        self._tables = xp.zeros((row_splits, copies, *table_shape(k, d, order))) if sums else None

        self.buffers = SumBuffers(
            pivots=xp.asarray(padded(pivots)),
            tables=self._tables if fused else None,
            scalars=xp.zeros((self.grid, N_SCALARS)),
            scratch=None if fused else xp.empty((n_tiles, k, pitch(tile_rows)), pivots.dtype),
            k=k,
            tile_rows=tile_rows,
        )

    def row_blocks(self) -> Iterator[tuple[slice, RowsView]]:
        """Yield the rows of each launch. Unless the pass is fused, add them up once the caller has weighed them."""
        for block in blocks(len(self._x), self._rows_per_launch):
            if block.start:
                self._device.wait()
            rows = whitened(self._x[block], self._whitening)
            yield block, rows
            if self.buffers.scratch is not None and self._tables is not None:
                buffers = self.buffers._replace(tables=self._tables)
                self._device.launch(WEIGHTED_MOMENTS, self._sums_grid, THREADS, rows, buffers, variant=self.variant)

    def moments(self) -> Moments:
        assert self._tables is not None
        table = self._tables.sum(axis=0).sum(axis=0)  # In one step, a small table would leave most of the GPU idle.
        return unpack_moments(table.get(), self._x.shape[1], self._order)

    def scalars(self) -> NDArray[np.float64]:
        return self.buffers.scalars.get().sum(axis=0)


def pitch(tile_rows: int) -> int:
    """Return the items from one component's weights to the next's, as in moments.cuh."""
    return tile_rows + 4


def tile_bytes(pivots: NDArray[Any], tile_rows: int) -> int:
    """Return the size of one tile's weights."""
    return len(pivots) * pitch(tile_rows) * pivots.itemsize


def fits_on_chip(pivots: NDArray[Any], order: Order, tile_rows: int) -> bool:
    """Tell whether one block can hold all the sums in registers, and a tile's weights in shared memory."""
    k, d = pivots.shape
    return _count_tasks(k, d, order) <= THREADS and tile_bytes(pivots, tile_rows) <= MOST_BYTES_ON_CHIP


def _count_tasks(k: int, d: int, order: Order) -> int:
    """Count the threads that hold the sums between them, as `MomentSums` does."""
    quads = padded_width(d) // 4
    if order == Order.PRODUCTS:
        return k * quads * (quads + 1) // 2
    return math.ceil(k / 4) * quads


def in_scratch(device: Device, n_bytes: int) -> int:
    """Count the items of this size that the scratch space holds: one at least."""
    return max(1, SCRATCH_BYTES * device.multiprocessors // n_bytes)


def common_origin(pivots: NDArray[Any]) -> NDArray[np.float64]:
    """Return one point among all the pivots, for matrix products to take their sums about."""
    step = math.ceil(len(pivots) / tuning.SOFT_ORIGIN_PIVOTS)
    return np.median(pivots[::step], axis=0).astype(np.float64)


def on_device(device: Device, whitening: Whitening | None) -> Whitening | None:
    if whitening is None:
        return None
    return Whitening(device.xp.asarray(whitening.origin), device.xp.asarray(whitening.matrix))


def whitened(x: Array, whitening: Whitening | None) -> RowsView:
    return RowsView.of(x if whitening is None else whitening.apply(x))


def probe_moments(
    x: NDArray[Any], weights: NDArray[Any], pivots: NDArray[Any], order: Order = Order.FIRST
) -> NDArray[Any]:
    """Return plain NumPy's moments of this order, for a probe to expect."""
    deviations = x[:, None].astype(np.float64) - pivots
    if order == Order.PRODUCTS:
        return np.einsum("ij,ijf,ijg->jfg", weights, deviations, deviations)
    return np.einsum("ij,ijf->jf", weights, deviations if order == Order.FIRST else deviations**2)


def probed_order(probe: Probe) -> Order:
    """Read the order from a variant such as "float, 2"."""
    return Order(int(probe.variant[-1]))


@WEIGHTED_MOMENTS.probed_by
def _probe_weighted_moments(probe: Probe) -> None:
    n = 64
    x = probe.rows(n, 6)
    pivots = probe.rows(3, 6)
    weights = abs(probe.rows(pitch(n), 3))
    order = probed_order(probe)
    summation = Summation(probe.device, probe.upload(x), pivots, order, n, fused=False)
    for _ in summation.row_blocks():
        summation.buffers = summation.buffers._replace(scratch=probe.upload(weights.T))
    found = summation.moments()
    wanted = probe_moments(x, weights[:n], pivots, order)
    probe.expect("moments", found.first if order == Order.FIRST else found.second, wanted)
