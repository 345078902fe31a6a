"""Müllner's generic algorithm (2011). The device chooses each merge; the host looks in once in thousands of steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.runtime.arguments import Int32, Pointer
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges

_THREADS = 256

# Python hears Ctrl-C between launches.
_VALUES_PER_LAUNCH = 2**32
_MOST_STEPS_PER_LAUNCH = 8192

# The structs of generic_linkage.cuh, in 32-bit words.
_STEP_WORDS = 10
_N_MERGED_WORD = 8
_TICKETS_WORDS = 33


class GenericLinkage(NamedTuple):
    nearest: Pointer
    bounds: Pointer
    node_ids: Pointer
    nearest_ids: Pointer
    sizes: Pointer
    kept: Pointer
    gone: Pointer
    dissimilarities: Pointer
    by_part: Pointer
    step: Pointer
    tickets: Pointer
    m: Int32
    n_merges: Int32


def threads_for(items: int) -> int:
    """Return the size of a block that works alone: whole warps, with about four items to a thread."""
    warps = -(-items // (4 * 32))
    return min(1024, 32 * warps)


def generic_linkage(
    device: Device, kernel: Kernel, clusters: Any, values_each: int, nearest: Array, bounds: Array, count: int
) -> Merges:
    """Make `count` merges among `clusters`, a struct with `sizes`. A step reads `values_each` values of each cluster.

    `nearest` and `bounds` are `Clusters.nearest_neighbors`, and are overwritten.
    """
    xp, m = device.xp, len(nearest)
    values_per_step = m * values_each
    grid, threads = _launch_shape(device, values_per_step)
    merges = Merges(xp.empty(count, np.int32), xp.empty(count, np.int32), xp.empty(count))
    linkage = GenericLinkage(
        nearest=nearest,
        bounds=bounds,
        node_ids=xp.arange(m, dtype=np.int32),
        nearest_ids=nearest.copy(),
        sizes=clusters.sizes,
        kept=merges.kept,
        gone=merges.gone,
        dissimilarities=merges.dissimilarities,
        by_part=xp.empty((grid, 4)),  # Two `Least` of 16 bytes each.
        step=xp.zeros(_STEP_WORDS, np.int32),
        tickets=xp.empty(_TICKETS_WORDS, np.uint32),
        m=m,
        n_merges=count,
    )
    most_steps = max(1, min(_MOST_STEPS_PER_LAUNCH, _VALUES_PER_LAUNCH // values_per_step))
    n_merged = 0
    while n_merged < count:
        linkage.tickets.fill(0)
        device.launch(kernel, grid, threads, clusters, linkage, np.int32(most_steps))
        n_merged = int(linkage.step[_N_MERGED_WORD])
    return merges


def _launch_shape(device: Device, values_per_step: int) -> tuple[int, int]:
    """Return the number of blocks, and of threads in each."""
    if values_per_step <= tuning.GENERIC_LINKAGE_MOST_VALUES_FOR_ONE_BLOCK:
        return 1, threads_for(values_per_step)
    wanted = device.blocks(values_per_step, tuning.GENERIC_LINKAGE_VALUES_PER_THREAD * _THREADS)
    return min(wanted, tuning.GENERIC_LINKAGE_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors), _THREADS
