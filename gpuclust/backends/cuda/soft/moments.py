"""The host's side of `kernels/soft/moments.cuh`: where the weights go, and how the sums are shared out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.pairwise.sweep import terms_per_launch
from gpuclust.backends.cuda.runtime.arguments import REALS, Int32, Pointer, Rows, real
from gpuclust.backends.cuda.runtime.launch import MOST_BLOCKS, Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import N_TALLIES, Moments, Order, padded, padded_width, table_shape
from gpuclust.backends.protocol.soft import Whitening

SLAB_MOMENTS = Kernel("soft/moments.cu", "slab_moments", tuple(f"{r}, {o:d}" for r in REALS for o in Order))

THREADS = 128
SCRATCH_BYTES = 2**22  # For each multiprocessor.
MOST_BYTES_ON_CHIP = 44 * 2**10  # Fits beside a loop's own shared memory on every architecture.
_SLABS_PER_WAIT = 16
_BLOCKS_PER_MULTIPROCESSOR = 4  # Every block has sums of its own, to be cleared and added up.


class Soft(NamedTuple):
    pivots: Pointer
    tables: Pointer
    tallies: Pointer
    slab: Pointer
    k: Int32
    rows: Int32


def in_scratch(device: Device, n_bytes: int) -> int:
    """Count the items of this size that the scratch space holds: one at least."""
    return max(1, SCRATCH_BYTES * device.multiprocessors // n_bytes)


def slabs(device: Device, n: int, step: int) -> Iterator[slice]:
    """Cut the rows into parts for matrix products, with a wait now and then."""
    for number, start in enumerate(range(0, n, step), 1):
        yield slice(start, min(n, start + step))
        if number % _SLABS_PER_WAIT == 0:
            device.wait()


def middle(pivots: NDArray[Any]) -> NDArray[np.float64]:
    """Return an origin among the pivots. A median of a few is quick, and an outlier does not drag it off."""
    return np.median(pivots[:: -(-len(pivots) // 15)], axis=0).astype(np.float64)


def tile_bytes(pivots: NDArray[Any], tile_rows: int) -> int:
    return len(pivots) * (tile_rows + 4) * pivots.itemsize


def fits_on_chip(pivots: NDArray[Any], order: Order, tile_rows: int) -> bool:
    return (
        _tasks(len(pivots), pivots.shape[1], order) <= THREADS and tile_bytes(pivots, tile_rows) <= MOST_BYTES_ON_CHIP
    )


class Summation:
    """One pass over `x`, in tiles of `tile_rows`.

    For each of `parts()`, the caller launches a kernel that weighs those rows, on `blocks` blocks with `shared` bytes.
    The pass is `fused` if that kernel is to add them up too. With `sums=False`, no one does.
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
        frame: Whitening | None = None,
    ) -> None:
        (n, d), k, xp, size = x.shape, len(pivots), device.xp, tile_bytes(pivots, tile_rows)
        self.device, self.x, self.variant = device, x, f"{real(pivots)}, {order:d}"
        tasks, most_blocks = _tasks(k, d, order), _BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
        affordable = int(terms_per_launch(device, real(pivots)) / (32 * tasks * tile_rows))
        n_tiles = min(-(-n // tile_rows), device.whole_waves(affordable, _BLOCKS_PER_MULTIPROCESSOR))
        if not fused:
            n_tiles = min(n_tiles, in_scratch(device, size))
        self._frame = frame and Whitening(*map(xp.asarray, frame))
        if frame:
            n_tiles = min(n_tiles, in_scratch(device, 2 * tile_rows * d * pivots.itemsize))
        self.step, self.blocks, self.shared = n_tiles * tile_rows, min(n_tiles, most_blocks), size * fused

        groups = -(-tasks // THREADS)
        copies = self.blocks if fused else min(n_tiles, -(-2 * most_blocks // groups))
        self._grid = copies, min(groups, MOST_BLOCKS[1]), -(-groups // MOST_BLOCKS[1])
        self._tables = xp.zeros((copies, max(1, THREADS // tasks), *table_shape(k, d, order))) if sums else None
        slab = None if fused else xp.empty((n_tiles, k, tile_rows + 4), pivots.dtype)
        tallies = xp.zeros((self.blocks, N_TALLIES))
        self.soft = Soft(xp.asarray(padded(pivots)), self._tables if fused else None, tallies, slab, k, tile_rows)

    def parts(self) -> Iterator[tuple[slice, Rows]]:
        for start in range(0, len(self.x), self.step):
            if start:
                self.device.wait()
            part = slice(start, min(len(self.x), start + self.step))
            rows = Rows.of(self._frame.enter(self.x[part]) if self._frame else self.x[part])
            yield part, rows
            if self.soft.slab is not None and self._tables is not None:
                soft = self.soft._replace(tables=self._tables)
                self.device.launch(SLAB_MOMENTS, self._grid, THREADS, rows, soft, variant=self.variant)

    def moments(self) -> Moments:
        assert self._tables is not None
        table = self._tables.sum(axis=0).sum(axis=0)  # In one step, a small table would leave most of the GPU idle.
        return Moments(table.get(), self.soft.tallies.get().sum(axis=0), self.x.shape[1])


def _tasks(k: int, d: int, order: Order) -> int:
    """Count the threads that hold the sums between them, as `MomentSums` does."""
    quads = padded_width(d) // 4
    return k * quads * (quads + 1) // 2 if order == Order.PRODUCTS else -(-k // 4) * quads


def probe_moments(
    x: NDArray[Any], weights: NDArray[Any], pivots: NDArray[Any], order: Order = Order.FIRST
) -> NDArray[Any]:
    """Return plain NumPy's moments of this order, for a probe to expect."""
    gaps = x[:, None].astype(np.float64) - pivots
    if order == Order.PRODUCTS:
        return np.einsum("ij,ijf,ijg->jfg", weights, gaps, gaps)
    return np.einsum("ij,ijf->jf", weights, gaps if order == Order.FIRST else gaps**2)


@SLAB_MOMENTS.probed_by
def _probe_slab_moments(probe: Probe) -> None:
    x, pivots, order = probe.rows(64, 6), probe.rows(3, 6), Order(int(probe.variant[-1]))
    weights = abs(probe.rows(68, 3))  # A line has four spare places.
    summation = Summation(probe.device, probe.upload(x), pivots, order, len(x), fused=False)
    for _ in summation.parts():
        summation.soft = summation.soft._replace(slab=probe.upload(weights.T))
    found = summation.moments()
    wanted = probe_moments(x, weights[:64], pivots, order)
    probe.expect("moments", found.first if order == Order.FIRST else found.second, wanted)
