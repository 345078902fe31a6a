"""Clusters whose costs are stored in a square matrix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.linkage.generic_linkage import run_merges, threads_for
from gpuclust.backends.cuda.runtime.arguments import Int32, Pointer
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method

CLOSE_UP = Kernel("linkage/lance_williams.cu", "close_up")
RUN_STORED = Kernel("linkage/lance_williams.cu", "run_stored")

# Estimates: a round costs the launches of some merges in a run, and this many entries stream past during one.
_LEAST_PAIRS, _ENTRIES_PER_MERGE = 8, 2e6


class Table(NamedTuple):
    matrix: Pointer
    starts: Pointer
    sizes: Pointer
    method: Int32


class CudaStored:
    def __init__(self, device: Device, matrix: Array, method: Method) -> None:
        xp, n = device.xp, len(matrix)
        self._device, self._table = device, Table(matrix, xp.arange(n, dtype=np.int64) * n, xp.ones(n), method)
        self._partners, self.costs = xp.full(n, -1, np.int32), xp.zeros(n)
        self._close_up(None, n)

    def round_pays(self, n_pairs: int) -> bool:
        return n_pairs >= _LEAST_PAIRS + len(self.nearest) ** 2 / _ENTRIES_PER_MERGE

    def merge_round(self, merges: Merges) -> None:
        self._partners[merges.kept] = merges.gone

    def merge_run(self, count: int) -> Merges:
        return run_merges(self._device, RUN_STORED, self._table, 1, self.nearest, self.costs, count)

    def keep(self, survivors: Array) -> Array:
        xp, table, partners = self._device.xp, self._table, self._partners[survivors]
        self._close_up(survivors, len(survivors))
        sizes = table.sizes[survivors] + table.sizes[partners] * (partners >= 0)
        self._table = table._replace(starts=table.starts[survivors], sizes=sizes)
        self._partners = xp.full(len(survivors), -1, np.int32)
        return survivors

    def _close_up(self, survivors: Array | None, left: int) -> None:
        nearest, costs = self._device.xp.empty(left, np.int32), self._device.xp.empty(left)
        arguments = self._table, survivors, self._partners, self.costs, nearest, costs
        self._device.launch(CLOSE_UP, left, min(256, threads_for(left)), *arguments)
        self.nearest, self.costs = nearest, costs


@RUN_STORED.probed_by
def _probe_run(probe: Probe) -> None:
    x = probe.rows(40)
    sums = probe.sums(x, x)
    stored = CudaStored(probe.device, probe.upload(sums), Method.WARD)
    probe.expect("nearest clusters", stored.costs, np.sort(sums)[:, 1])
    # Ward's costs add up to twice the sum of squares, however the ties are broken.
    probe.expect("merges", stored.merge_run(len(x) - 1).costs.get().sum(), sums.sum() / len(x), tolerance=1e-12)
