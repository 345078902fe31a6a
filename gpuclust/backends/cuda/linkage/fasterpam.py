"""The medoids family. Swaps are decided on the device, and the host looks in once in many rounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.pairwise.tiles import GENERAL, NARROW, SQUARE
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, Pointer, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

_SPILLS = "narrow4/double"  # Its few registers cannot hold the sums too.
RANK = Kernel("linkage/fasterpam.cu", "rank", REALS)
PRICE = Kernel("linkage/fasterpam.cu", "price", REALS)
DECIDE = Kernel("linkage/fasterpam.cu", "decide")
SCREEN = Kernel("linkage/fasterpam.cu", "screen", tuple(v for v in NARROW + SQUARE + GENERAL if v != _SPILLS))

_PRICE_THREADS, _DECIDE_THREADS = 256, 512  # As in fasterpam.cu.
_ROWS_PER_BLOCK = 8192  # Enough to outweigh clearing a block's bins.
_WINDOW, _ROUNDS = 128, 16
_MOST_SUMS = 2**24


class Units(NamedTuple):
    scale: Float64
    cap: Float64


class Ranks(NamedTuple):
    table: Pointer
    slots: Pointer
    weights: Pointer
    near: Pointer
    far: Pointer
    owner: Pointer
    backup: Pointer
    removal: Pointer
    n: Int32
    k: Int32
    units: Units


class CudaSearch:
    def __init__(self, device: Device, table: Array, slots: Array, weights: Array) -> None:
        xp, n, k = device.xp, table.shape[1], len(slots)
        self._device, self._real, self.slots = device, real(table), slots.copy()
        rows = (xp.empty(n, dtype) for dtype in (table.dtype, table.dtype, np.int32, np.int32))
        near, far, owner, backup = rows
        removal = xp.zeros(k, np.int64)
        self._ranks = Ranks(table, self.slots, weights, near, far, owner, backup, removal, n, k, Units(0, 0))
        self._rank(None)
        self._rescale(self.loss())

    def loss(self) -> float:
        return float((self._ranks.near.astype(np.float64) * self._ranks.weights).sum())

    def swap(self, candidates: Array) -> int:
        xp, count, window = self._device.xp, len(candidates), min(_WINDOW, len(candidates))
        sums, progress = xp.zeros((window, self._ranks.k + 1), np.int64), xp.zeros(4, np.int32)
        sizes = tuple(map(np.int32, (count, window, self._ranks.n, self._ranks.k)))
        while True:
            for _ in range(_ROUNDS):
                self._price(candidates, progress, sums)
                state = self._ranks.removal, sums, self.slots, progress
                self._device.launch(DECIDE, 1, _DECIDE_THREADS, candidates, *sizes, *state)
                self._rank(progress)
            _, quiet, swaps, _ = progress.tolist()
            if (loss := self.loss()) < self._scaled_for / 16:  # Finer units may show swaps that coarse ones hid.
                self._rescale(loss)
                progress[1] = 0
            elif quiet >= count:
                return swaps

    def changes(self, candidates: Array) -> Array:
        def add(part: Array, sums: Array) -> None:
            self._price(part, None, sums)
            sums[:, :-1] += self._ranks.removal

        return self._best_changes(candidates, add)

    def changes_of_rows(self, x: Array, metric: Metric, candidates: Array) -> Array:
        device, ranks = self._device, self._ranks
        order, dtype = device.xp.argsort(ranks.owner), ranks.table.dtype
        notes = device.xp.stack([ranks.near, ranks.far, ranks.weights, ranks.owner.astype(dtype)], axis=1)
        columns, notes = x.take(order, axis=0), notes.take(order, axis=0)

        def add(part: Array, sums: Array) -> None:
            sweep = Sweep.plan(SCREEN, Source(device, x.take(part, axis=0)), columns, metric, values=dtype)
            # Very wide float32 rows are summed in float64.
            typed = notes.astype(np.float64 if sweep.tile.real == "double" else np.float32, copy=False)
            sweep.run(SCREEN, typed, np.int32(ranks.k), ranks.units, sums, share_columns=True)

        return self._best_changes(candidates, add)

    def _best_changes(self, candidates: Array, add: Callable[[Array, Array], None]) -> Array:
        """`add(part, sums)` puts in the costs and gains of some of the candidates."""
        xp, k, changes = self._device.xp, self._ranks.k, []
        step = max(1, _MOST_SUMS // (k + 1))
        for start in range(0, len(candidates), step):
            part = candidates[start : start + step]
            add(part, sums := xp.zeros((len(part), k + 1), np.int64))
            changes.append((sums[:, :k].min(axis=1) - sums[:, k]) / self._ranks.units.scale)
        return xp.concatenate(changes)

    def _rescale(self, loss: float) -> None:
        """Choose units in which n terms of twice the loss add up to 2**62."""
        cap = float(2**62 // self._ranks.n)
        self._ranks, self._scaled_for = self._ranks._replace(units=Units(cap / max(2 * loss, 1e-280), cap)), loss
        self._ranks.removal.fill(0)
        self._rank(None)

    def _rank(self, progress: Array | None) -> None:
        self._device.launch(RANK, -(-self._ranks.n // 256), 256, self._ranks, progress, variant=self._real)

    def _price(self, candidates: Array, progress: Array | None, sums: Array) -> None:
        shares = min(-(-self._ranks.n // _ROWS_PER_BLOCK), -(-self._device.full_grid // len(sums)))
        arguments = self._ranks, candidates, np.int32(len(candidates)), progress, sums
        self._device.launch(PRICE, (len(sums), shares), _PRICE_THREADS, *arguments, variant=self._real)


def fasterpam(device: Device, table: Array, slots: Array, weights: Array) -> CudaSearch:
    return CudaSearch(device, table, slots, weights)


def _probe_search(probe: Probe) -> tuple[NDArray[Any], CudaSearch, Array, NDArray[Any]]:
    """Return rows, a search from the first three, five candidates, and the least loss that each can give."""
    x, slots = probe.rows(40), np.arange(3, dtype=np.int32)
    table, weights = probe.sums(x, x), probe.upload(np.ones(len(x)), probe.dtype)
    search = CudaSearch(probe.device, probe.upload(table, probe.dtype), probe.upload(slots), weights)
    others = [table[np.delete(slots, leaver)].min(axis=0) for leaver in slots]
    losses = np.minimum(table[3:8, None], others).sum(axis=2).min(axis=1)
    return x, search, probe.upload(np.arange(3, 8), np.int32), losses


@PRICE.probed_by
def _probe_price(probe: Probe) -> None:
    _, search, candidates, losses = _probe_search(probe)
    before = search.loss()
    probe.expect("prices of swaps", search.changes(candidates).get() + before, losses, 1e-9)
    search.swap(candidates[:1])
    probe.expect("swaps", np.array(search.loss()), min(losses[0], before))


@SCREEN.probed_by
def _probe_screen(probe: Probe) -> None:
    x, search, candidates, losses = _probe_search(probe)
    changes = search.changes_of_rows(probe.upload(x), probe.metric, candidates)
    probe.expect("prices of swaps", changes.get() + search.loss(), losses, 1e-9)
