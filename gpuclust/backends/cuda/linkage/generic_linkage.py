"""Runs of merges. The device chooses each merge, and the host looks in once in thousands of turns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import Int32, Pointer
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges

# One block gets through this many values in about the time of a hand-over between blocks.
MOST_VALUES_FOR_ONE_BLOCK = 2**16
_VALUES_PER_WAIT, _MOST_TURNS_PER_WAIT = 2**32, 8192
_THREADS = 256
_TURN_WORDS, _DONE = 10, 8  # The size of a `Turn`, and the place of `done` in it, in int32.
_COUNTER_WORDS = 33


class Run(NamedTuple):
    nearest: Pointer
    bounds: Pointer
    born: Pointer
    seen: Pointer
    sizes: Pointer
    kept: Pointer
    gone: Pointer
    costs: Pointer
    by_block: Pointer
    turn: Pointer
    counters: Pointer
    m: Int32
    n_merges: Int32


def threads_for(items: int) -> int:
    """Return the size of a block that works alone."""
    return min(1024, -(-items // 128) * 32)


def run_merges(
    device: Device, kernel: Kernel, clusters: Any, width: int, nearest: Array, costs: Array, count: int
) -> Merges:
    """Make `count` merges among `clusters`, a struct with `sizes`. A cost takes `width` values to work out."""
    xp, m = device.xp, len(nearest)
    alone = m * width <= MOST_VALUES_FOR_ONE_BLOCK
    grid = 1 if alone else min(device.blocks(m * width, 4 * _THREADS), 4 * device.multiprocessors)
    merges = Merges(xp.empty(count, np.int32), xp.empty(count, np.int32), xp.empty(count))
    born, by_block, turn = xp.arange(m, dtype=np.int32), xp.empty((grid, 4)), xp.zeros(_TURN_WORDS, np.int32)
    counters = xp.empty(_COUNTER_WORDS, np.uint32)
    run = Run(nearest, costs, born, nearest.copy(), clusters.sizes, *merges, by_block, turn, counters, m, count)
    most_turns = max(1, min(_MOST_TURNS_PER_WAIT, _VALUES_PER_WAIT // (m * width)))
    threads, done = threads_for(m * width) if alone else _THREADS, 0
    while done < count:
        counters.fill(0)
        device.launch(kernel, grid, threads, clusters, run, np.int32(most_turns))
        done = int(turn[_DONE])
    return merges
