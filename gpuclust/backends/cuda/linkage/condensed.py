"""Passes over distances that were given: the entries `values[starts[i] + j]` for i < j."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import REALS, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array

UNFOLD = Kernel("linkage/condensed.cu", "unfold", REALS)

NEAREST_OUTSIDE = Kernel("linkage/condensed.cu", "nearest_outside", REALS)


def unfold(device: Device, values: Array, starts: Array, squared: bool) -> Array:
    n = len(starts)
    matrix, side = device.xp.empty((n, n)), -(-n // 32)
    device.launch(
        UNFOLD, (side, side), 256, values, starts, np.int32(n), np.bool_(squared), matrix, variant=real(values)
    )
    return matrix


def nearest_outside(device: Device, values: Array, starts: Array, groups: Array) -> tuple[Array, Array]:
    n = len(starts)
    found = device.xp.empty(n, np.int32), device.xp.empty(n)
    device.launch(NEAREST_OUTSIDE, -(-n // 32), 256, values, starts, groups, np.int32(n), *found, variant=real(values))
    return found


@NEAREST_OUTSIDE.probed_by
def _probe_nearest_outside(probe: Probe) -> None:
    sums, rows = probe.sums(probe.rows(40), probe.rows(40)), np.arange(40)
    values, starts = probe.upload(sums.ravel(), probe.dtype), probe.upload(40 * rows, np.int64)
    _, least = nearest_outside(probe.device, values, starts, probe.upload(rows, np.int32))
    probe.expect("nearest rows", least, np.sort(sums)[:, 1])
