"""The centred copies that the dot-product filter reads."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.runtime.arguments import REALS, Packed, RowsView, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Step
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array

PACK = Kernel("pairwise/pack.cu", "pack", REALS)
PACK_DOUBLES = Kernel("pairwise/pack.cu", "pack_doubles")

_SAMPLE_ROWS = 64
_MOST_FEATURES = 2**14  # The filter's error bound is proven up to here.
_THREADS = 256
_ROWS_PER_BLOCK = 32  # Eight lanes to a row, as in pack.cu.
_STATS_BYTES = 16  # For each row.


class FilterSource:
    """Rows to compare with columns, and what the filter has worked out about them. Keep it to share that work."""

    def __init__(self, device: Device, x: Array) -> None:
        self.device = device
        self.x = x
        self.rows = RowsView.of(x)
        self.width = math.ceil(x.shape[1] / 32) * 32  # Of the copies.
        self._halves: dict[bool, Packed | None] = {}  # By whether they are split.

    def halves(self, y: Array, split: bool) -> tuple[Packed, Packed] | None:
        """Return float16 copies of the rows and of `y`, or None if the direct loop is faster or they would not fit.

        A `split` copy holds each value as two halves, which is accurate enough for float32 distances.
        """
        if len(y) > len(self.x) and not self._has_room(len(y), 4 if split else 2):
            return None
        if split not in self._halves:
            self._halves[split] = self.pack(self.x, split) if self.filter_pays(split) else None
        if (packed := self._halves[split]) is None:
            return None
        return packed, packed if y is self.x else self.pack(y, split)

    def doubles(self, y: Array) -> tuple[Packed, Packed] | None:
        """Do as `halves`, in float64."""
        if len(y) > len(self.x) and not self._has_room(len(y), 8):
            return None
        if (packed := self._doubles) is None:
            return None
        return packed, packed if y is self.x else self._pack_doubles(y)

    def filter_pays(self, split: bool) -> bool:
        if split:
            return self._pays(4, tuning.FILTER_RESOLUTION_OF_SPLIT)
        return self._pays(2, tuning.FILTER_RESOLUTION_OF_HALVES)

    def pack(self, rows: Array, split: bool) -> Packed:
        """Copy any rows as halves, centred as these are."""
        xp = self.device.xp
        halves = xp.empty((len(rows), 2 * self.width if split else self.width), np.uint16)
        stats = xp.empty((len(rows), _STATS_BYTES // 4), np.float32)
        packed = Packed(halves, stats, xp.empty(1, np.float32), self.width)
        self.prepare_pack(rows, packed)()
        return packed

    def prepare_pack(self, rows: Array, packed: Packed) -> Step:
        """Return a step that brings a copy as halves up to date with its rows."""
        split = np.bool_(packed.values.shape[1] > self.width)
        grid = self.device.blocks(len(rows), _ROWS_PER_BLOCK)
        inputs = RowsView.of(rows), self._origin, np.int32(self.width), split
        outputs = packed.values, packed.stats, packed.max_norm
        copy = self.device.prepare(PACK, grid, _THREADS, *inputs, *outputs, variant=real(self._origin))

        def step() -> None:
            packed.max_norm.fill(0)
            copy()

        return step

    def _pack_doubles(self, rows: Array) -> Packed:
        xp = self.device.xp
        doubles = xp.empty((len(rows), self.width))
        stats = xp.empty((len(rows), _STATS_BYTES // 8))
        arguments = RowsView.of(rows), RowsView.of(self._origin.reshape(1, -1)), doubles, stats
        self.device.launch(PACK_DOUBLES, math.ceil(len(rows) / _ROWS_PER_BLOCK), _THREADS, *arguments)
        return Packed(doubles, stats, None, self.width)

    @cached_property
    def _doubles(self) -> Packed | None:
        return self._pack_doubles(self.x) if self._pays(8, tuning.FILTER_RESOLUTION_OF_DOUBLES * self.width) else None

    def _pays(self, itemsize: int, resolution: float) -> bool:
        return self.width <= _MOST_FEATURES and self._has_room(len(self.x), itemsize) and self._resolves(resolution)

    def _has_room(self, n: int, itemsize: int) -> bool:
        """Tell whether a copy of `n` rows would take under half the free memory."""
        return 2 * n * (itemsize * self.width + _STATS_BYTES) < self.device.free_memory()

    @cached_property
    def _sample(self) -> NDArray[Any]:
        # Scattered, since a stride can fall in step with the data. The choice affects no decision.
        picks = np.random.default_rng(0).choice(len(self.x), min(len(self.x), _SAMPLE_ROWS), replace=False)
        return self.x.take(self.device.xp.asarray(picks), axis=0).get().astype(np.float64)

    @cached_property
    def _median(self) -> NDArray[Any]:
        # Unlike a mean, it is not dragged off by an outlier; and as one of the values it needs no rounding.
        return np.sort(self._sample, axis=0)[len(self._sample) // 2]

    @cached_property
    def _origin(self) -> Array:
        origin = np.zeros(self.width, np.promote_types(self.x.dtype, np.float32))
        origin[: len(self._median)] = self._median
        return self.device.xp.asarray(origin)

    def _resolves(self, resolution: float) -> bool:
        """Tell whether the filter would settle most of the sample's pairs. It cannot for tight groups far apart."""
        if np.abs(self._sample).max() > 2.0**50:
            return False
        centred = self._sample - self._median
        products = centred @ centred.T
        norms = products.diagonal()
        sums = norms[:, None] + norms - 2 * products
        in_doubt = sums < resolution * norms[:, None] + 2.0**-100
        n = len(norms)
        return bool(in_doubt.sum() - n <= tuning.FILTER_MOST_DOUBTS * n * (n - 1))  # The diagonal is left out.
