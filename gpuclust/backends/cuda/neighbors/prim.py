"""Prim's method."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import MetricCodes, Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Metric

SPAN = Kernel("neighbors/prim.cu", "span")

_SPAN_THREADS = 512  # As in prim.cu.


def span(device: Device, x: Array, metric: Metric) -> tuple[Array, Array, Array]:
    xp, n = device.xp, len(x)
    nearest, least, threads = xp.empty(n, np.int32), xp.full(n, np.inf), min(_SPAN_THREADS, -(-n // 32) * 32)
    device.launch(SPAN, 1, threads, Rows.of(x), MetricCodes(*metric), xp.zeros(n, np.bool_), nearest, least)
    return nearest[1:], xp.arange(1, n, dtype=np.int32), least[1:]


@SPAN.probed_by
def _probe_span(probe: Probe) -> None:
    *_, sums = span(probe.device, probe.upload(np.arange(40)[:, None] ** 2.0), SQEUCLIDEAN)
    probe.expect("spanning trees", sums, np.arange(1, 79, 2) ** 2)
