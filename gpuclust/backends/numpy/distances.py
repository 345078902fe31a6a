"""Reductions over the pairwise distances of two sets of rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.numpy.directions import directions
from gpuclust.backends.numpy.jit import as_index, kernel
from gpuclust.backends.numpy.loops import direct, frozen, precise
from gpuclust.backends.numpy.matrices import condensed, finisher, matrix
from gpuclust.backends.numpy.memberships import memberships
from gpuclust.backends.numpy.nearest import nearest
from gpuclust.backends.numpy.team import Share, delegated, spread
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import Metric

__all__ = ["condensed", "directions", "matrix", "memberships", "nearest", "paired"]


def paired(x: Array, y: Array, index: Array, metric: Metric) -> Array:
    out = np.empty(len(x))
    spread(_paired, len(x), 60 + 8 * x.shape[1], direct(x, y, metric), finisher(metric), frozen(index), out)
    return out


@kernel
def _paired(share: Share, loop: Any, finish: Any, index: Array, out: Array) -> None:
    if delegated(share):
        return
    for i in range(share.first, share.end):
        out[i] = finish.apply(precise(loop, i, as_index(index[i])))
