"""The splinters family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.linkage.generic_linkage import threads_for
from gpuclust.backends.cuda.runtime.arguments import Pointer
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Splinter

GROW = Kernel("centroids/splinter.cu", "grow_splinter")


class SplinterArrays(NamedTuple):
    sums: Pointer
    toward: Pointer
    gains: Pointer


def grow_splinter(
    device: Device, splinter: Splinter, size: int, candidates: Array, distances: Array
) -> tuple[int, bool]:
    (count, m), result = distances.shape, device.xp.empty(2, np.int32)
    arguments = SplinterArrays(*splinter), np.int32(m), np.int32(size), candidates, np.int32(count), distances
    device.launch(GROW, 1, threads_for(m), *arguments, result)
    size, complete = result.tolist()
    return size, bool(complete)


@GROW.probed_by
def _probe_grow(probe: Probe) -> None:
    points = np.r_[np.arange(60.0), 500, 510, 530]
    distances = abs(points[:, None] - points)
    splinter = Splinter(*map(probe.upload, (distances.sum(axis=1), np.zeros(63), distances.sum(axis=1))))
    grow_splinter(probe.device, splinter, 0, probe.upload(np.arange(63), np.int32), probe.upload(distances))
    probe.expect("splinter groups", splinter.toward, distances[60:].sum(axis=0))
