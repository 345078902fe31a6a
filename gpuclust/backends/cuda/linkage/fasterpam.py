"""FasterPAM's swaps. The device chooses them, and the host looks in once in many iterations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.pairwise.tiles import GENERAL, NARROW, SQUARE
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, Pointer, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

_SPILLING_LOOP = "narrow4/double"  # Its few registers cannot hold the sums too.
_LOOPS = tuple(loop for loop in NARROW + SQUARE + GENERAL if loop != _SPILLING_LOOP)
UPDATE_NEAREST = Kernel("linkage/fasterpam.cu", "update_nearest", REALS)
EVALUATE = Kernel("linkage/fasterpam.cu", "evaluate_swaps", REALS)
CHOOSE = Kernel("linkage/fasterpam.cu", "choose_swap")
EVALUATE_ROWS = Kernel("linkage/fasterpam.cu", "evaluate_swaps_of_rows", _LOOPS)

_UPDATE_THREADS = 256
_EVALUATE_THREADS = 256  # As in fasterpam.cu,
_CHOOSE_THREADS = 512  # and so is this.
_MOST_SUMS = 2**24
_FALL_BEFORE_RESCALING = 16  # The fixed-point units are made finer once the loss has fallen by this factor.


class LossUnits(NamedTuple):
    scale: Float64
    cap: Float64


class NearestMedoids(NamedTuple):
    distances: Pointer
    medoids: Pointer
    weights: Pointer
    d_nearest: Pointer
    d_second: Pointer
    nearest: Pointer
    second: Pointer
    removal_losses: Pointer
    n: Int32
    k: Int32
    units: LossUnits


class SwapProgress(NamedTuple):
    """It lies on the device, as an int32 array."""

    first: int
    since_swap: int
    n_swaps: int
    swapped: int


_SINCE_SWAP = SwapProgress._fields.index("since_swap")


class CudaMedoidSearch:
    def __init__(self, device: Device, distances: Array, medoids: Array, weights: Array) -> None:
        xp = device.xp
        n, k = distances.shape[1], len(medoids)
        self.medoids = medoids.copy()
        self._device = device
        self._real = real(distances)
        self._cache = NearestMedoids(
            distances=distances,
            medoids=self.medoids,
            weights=weights,
            d_nearest=xp.empty(n, distances.dtype),
            d_second=xp.empty(n, distances.dtype),
            nearest=xp.empty(n, np.int32),
            second=xp.empty(n, np.int32),
            removal_losses=xp.zeros(k, np.int64),
            n=n,
            k=k,
            units=LossUnits(0, 0),
        )
        self._update_nearest(None)
        self._rescale(self.loss())

    def loss(self) -> float:
        return float((self._cache.d_nearest.astype(np.float64) * self._cache.weights).sum())

    def swap(self, candidates: Array) -> int:
        xp = self._device.xp
        window = min(tuning.FASTERPAM_WINDOW, len(candidates))
        sums = xp.zeros((window, self._cache.k + 1), np.int64)
        progress = xp.zeros(len(SwapProgress._fields), np.int32)
        while True:
            for _ in range(tuning.FASTERPAM_ITERATIONS_PER_WAIT):
                self._evaluate(candidates, progress, sums)
                self._choose(candidates, progress, sums)
                self._update_nearest(progress)
            so_far = SwapProgress(*progress.tolist())
            loss = self.loss()
            if loss < self._scaled_for / _FALL_BEFORE_RESCALING:  # Finer units may show swaps that coarse ones hid.
                self._rescale(loss)
                progress[_SINCE_SWAP] = 0
            elif so_far.since_swap >= len(candidates):
                return so_far.n_swaps

    def loss_changes(self, candidates: Array) -> Array:
        def add_up(some: Array, sums: Array) -> None:
            self._evaluate(some, None, sums)
            sums[:, :-1] += self._cache.removal_losses

        return self._best_changes(candidates, add_up)

    def loss_changes_of_rows(self, x: Array, metric: Metric, candidates: Array) -> Array:
        device, cache = self._device, self._cache
        dtype = cache.distances.dtype
        by_cluster = device.xp.argsort(cache.nearest)
        columns = x.take(by_cluster, axis=0)
        fields = [cache.d_nearest, cache.d_second, cache.weights, cache.nearest.astype(dtype)]
        records = device.xp.stack(fields, axis=1).take(by_cluster, axis=0)

        def add_up(some: Array, sums: Array) -> None:
            sweep = Sweep.plan(EVALUATE_ROWS, FilterSource(device, x.take(some, axis=0)), columns, metric, values=dtype)
            # Very wide float32 rows are summed in float64.
            typed = records.astype(np.float64 if sweep.tile.real == "double" else np.float32, copy=False)
            sweep.run(EVALUATE_ROWS, typed, np.int32(cache.k), cache.units, sums, share_columns=True)

        return self._best_changes(candidates, add_up)

    def _best_changes(self, candidates: Array, add_up: Callable[[Array, Array], None]) -> Array:
        """`add_up(some, sums)` puts in the k removal losses and the gain of each of some candidates."""
        xp, k = self._device.xp, self._cache.k
        changes = []
        for block in blocks(len(candidates), _MOST_SUMS // (k + 1)):
            some = candidates[block]
            sums = xp.zeros((len(some), k + 1), np.int64)
            add_up(some, sums)
            removal_losses, gains = sums[:, :k], sums[:, k]
            changes.append((removal_losses.min(axis=1) - gains) / self._cache.units.scale)
        return xp.concatenate(changes)

    def _rescale(self, loss: float) -> None:
        """Choose units in which n terms of twice the loss add up to 2**62."""
        cap = float(2**62 // self._cache.n)
        self._cache = self._cache._replace(units=LossUnits(cap / max(2 * loss, 1e-280), cap))
        self._scaled_for = loss
        self._cache.removal_losses.fill(0)
        self._update_nearest(None)

    def _evaluate(self, candidates: Array, progress: Array | None, sums: Array) -> None:
        most_for_rows = -(-self._cache.n // tuning.FASTERPAM_ROWS_PER_BLOCK)
        most_for_gpu = -(-self._device.full_grid // len(sums))
        grid = len(sums), min(most_for_rows, most_for_gpu)
        arguments = self._cache, candidates, np.int32(len(candidates)), progress, sums
        self._device.launch(EVALUATE, grid, _EVALUATE_THREADS, *arguments, variant=self._real)

    def _choose(self, candidates: Array, progress: Array, sums: Array) -> None:
        cache = self._cache
        counts = map(np.int32, (len(candidates), len(sums), cache.n, cache.k))
        arguments = candidates, *counts, cache.removal_losses, sums, self.medoids, progress
        self._device.launch(CHOOSE, 1, _CHOOSE_THREADS, *arguments)

    def _update_nearest(self, progress: Array | None) -> None:
        grid = -(-self._cache.n // _UPDATE_THREADS)
        self._device.launch(UPDATE_NEAREST, grid, _UPDATE_THREADS, self._cache, progress, variant=self._real)


def _probe_search(probe: Probe) -> tuple[NDArray[Any], CudaMedoidSearch, Array, NDArray[Any]]:
    """Return rows, a search from the first three, five candidates, and the least loss that each can give."""
    x = probe.rows(40)
    distances = probe.sums(x, x)
    medoids = np.arange(3, dtype=np.int32)
    candidates = np.arange(3, 8, dtype=np.int32)
    weights = probe.upload(np.ones(len(x)), probe.dtype)
    search = CudaMedoidSearch(probe.device, probe.upload(distances, probe.dtype), probe.upload(medoids), weights)
    without_each = [distances[np.delete(medoids, cluster)].min(axis=0) for cluster in range(len(medoids))]
    losses = np.minimum(distances[candidates, None], without_each).sum(axis=2).min(axis=1)
    return x, search, probe.upload(candidates), losses


@EVALUATE.probed_by
def _probe_evaluate(probe: Probe) -> None:
    _, search, candidates, losses = _probe_search(probe)
    before = search.loss()
    probe.expect("prices of swaps", search.loss_changes(candidates).get() + before, losses, 1e-9)
    search.swap(candidates[:1])
    probe.expect("swaps", np.array(search.loss()), min(losses[0], before))


@EVALUATE_ROWS.probed_by
def _probe_evaluate_rows(probe: Probe) -> None:
    x, search, candidates, losses = _probe_search(probe)
    changes = search.loss_changes_of_rows(probe.upload(x), probe.metric, candidates)
    probe.expect("prices of swaps", changes.get() + search.loss(), losses, 1e-9)
