"""The centred copies that the dot-product filter reads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.runtime.arguments import REALS, Packed, Rows, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Step
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array

PACK = Kernel("pairwise/pack.cu", "pack", REALS)
PACK_DOUBLES = Kernel("pairwise/pack.cu", "pack_doubles")

SAMPLE_ROWS = 64
MOST_FEATURES = 2**14  # The filter's error bound is proven up to here.
# A reference sum costs about 32 direct ones, so the filter pays only if it leaves fewer pairs than this in doubt.
MOST_DOUBTS = 1 / 32
# The filter leaves a pair in doubt when its squared distance is under about this share of a row's squared norm:
# for decisions, when rounding is 3% of the distance; for values, when it exceeds their tolerance.
_RESOLUTION = {False: 2.0**-10, True: 0.15}
_RESOLUTION_OF_DOUBLES = 2e-6  # For each feature.
_THREADS, _ROWS_PER_BLOCK = 256, 32  # Eight lanes to a row, as in pack.cu.


class Source:
    """Rows to compare with columns, and what the filter has worked out about them. Keep it to share that work."""

    def __init__(self, device: Device, x: Array) -> None:
        self.device, self.x, self.rows = device, x, Rows.of(x)
        self.width = -(-x.shape[1] // 32) * 32
        self._halves: dict[bool, Packed | None] = {}

    def halves(self, y: Array, split: bool) -> tuple[Packed, Packed] | None:
        """Return copies of the rows and of `y`, or None if the direct loop would be faster or they would not fit."""
        if len(y) > len(self.x) and not self._has_room(len(y), 4 if split else 2):
            return None
        if split not in self._halves:
            self._halves[split] = self.pack(self.x, split) if self.filter_pays(split) else None
        packed = self._halves[split]
        return packed and (packed, packed if y is self.x else self.pack(y, split))

    def doubles(self, y: Array) -> tuple[Packed, Packed] | None:
        """Do as `halves`, in float64."""
        if len(y) > len(self.x) and not self._has_room(len(y), 8):
            return None
        packed = self._doubles
        return packed and (packed, packed if y is self.x else self._pack_doubles(y))

    def filter_pays(self, split: bool) -> bool:
        return self._pays(4 if split else 2, _RESOLUTION[split])

    def pack(self, rows: Array, split: bool) -> Packed:
        """Copy any rows as halves, centred as these are."""
        xp, n = self.device.xp, len(rows)
        halves, notes = xp.empty((n, self.width * (1 + split)), np.uint16), xp.empty((n, 4), np.float32)
        packed = Packed(halves, notes, xp.empty(1, np.float32), self.width)
        self.packing(rows, packed)()
        return packed

    def packing(self, rows: Array, packed: Packed) -> Step:
        """Return a step that brings a copy as halves up to date with its rows."""
        split, grid = np.bool_(packed.values.shape[1] > self.width), self.device.blocks(len(rows), _ROWS_PER_BLOCK)
        arguments = Rows.of(rows), self._origin, np.int32(self.width), split, packed.values, packed.notes, packed.reach
        copy = self.device.prepare(PACK, grid, _THREADS, *arguments, variant=real(self._origin))

        def step() -> None:
            packed.reach.fill(0)
            copy()

        return step

    def _pack_doubles(self, rows: Array) -> Packed:
        xp, n = self.device.xp, len(rows)
        doubles, notes = xp.empty((n, self.width)), xp.empty((n, 2))
        arguments = Rows.of(rows), Rows.of(self._origin.reshape(1, -1)), doubles, notes
        self.device.launch(PACK_DOUBLES, -(-n // _ROWS_PER_BLOCK), _THREADS, *arguments)
        return Packed(doubles, notes, None, self.width)

    @cached_property
    def _doubles(self) -> Packed | None:
        return self._pack_doubles(self.x) if self._pays(8, _RESOLUTION_OF_DOUBLES * self.width) else None

    def _pays(self, itemsize: int, resolution: float) -> bool:
        return self.width <= MOST_FEATURES and self._has_room(len(self.x), itemsize) and self._resolves(resolution)

    def _has_room(self, n: int, itemsize: int) -> bool:
        """Tell whether a copy of `n` rows would take under half the free memory."""
        return 2 * n * (itemsize * self.width + 16) < self.device.free_memory()

    @cached_property
    def _sample(self) -> NDArray[Any]:
        # Scattered, since a stride can fall in step with the data. The choice affects no decision.
        picks = np.random.default_rng(0).choice(len(self.x), min(len(self.x), SAMPLE_ROWS), replace=False)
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
        """Judge from the sample. This affects speed alone: tight groups far apart leave too many pairs in doubt."""
        if np.abs(self._sample).max() > 2.0**50:
            return False
        centred = self._sample - self._median
        products = centred @ centred.T
        norms = products.diagonal()
        close = norms[:, None] + norms - 2 * products < resolution * norms[:, None] + 2.0**-100
        return bool(close.sum() - len(norms) <= MOST_DOUBTS * len(norms) * (len(norms) - 1))
