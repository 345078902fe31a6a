"""The seeding family. No step reads anything back."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.sweep import Sweep, terms_per_launch
from gpuclust.backends.cuda.pairwise.tiles import FILTER_SLIM, SLIM
from gpuclust.backends.cuda.runtime.arguments import Int32, Pointer
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Step
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

TRIAL = Kernel("centroids/plusplus.cu", "trial", SLIM + FILTER_SLIM)
ADD_LINES = Kernel("centroids/plusplus.cu", "add_lines")
REPRICE = Kernel("centroids/plusplus.cu", "reprice")
ADOPT = Kernel("centroids/plusplus.cu", "adopt")
DRAW = Kernel("centroids/plusplus.cu", "draw")

_SEGMENT, _DRAW_THREADS = 1024, 128  # As in plusplus.cu.
_THREADS = 256
# By estimate, the filter's copy pays from this many values, where half a pass outlasts three more launches; and from
# this many candidates, since callers try 2 + ln k of them.
FILTER_FROM, _MANY_CANDIDATES = 2**25, 4


class Costs(NamedTuple):
    closest: Pointer
    weights: Pointer
    by_segment: Pointer
    n: Int32


class Marks(NamedTuple):
    words: Pointer = None
    candidates: Int32 = 1
    tile_columns: Int32 = 1


class Contest(NamedTuple):
    """A step's work, for some number of candidates."""

    pricing: list[Step]  # Each takes the candidates.
    adopt: Step  # Takes them, and room for the winner.
    load: float  # As a share of what may be queued between waits.


class CudaSeeds:
    def __init__(self, device: Device, x: Array, weights: Array | None, first: int) -> None:
        xp, n = device.xp, len(x)
        self._device, self._source, self._first = device, Source(device, x), np.int32(first)
        self._segments = -(-n // _SEGMENT)
        self._costs = Costs(xp.empty(n, np.float64), weights, xp.empty(self._segments, np.float64), n)
        self._contests: dict[int, Contest] = {}
        self._load = 0.0
        self._by_segment(ADOPT, Marks(), None)(xp.full(1, first, np.int32), xp.empty(1, np.int32))

    def draw(self, uniforms: Array) -> Array:
        drawn = self._device.xp.empty(len(uniforms), np.int32)
        self._device.launch(DRAW, len(uniforms), _DRAW_THREADS, self._costs, uniforms, self._first, drawn)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        if len(candidates) not in self._contests:
            self._contests = {len(candidates): self._contest(candidates)}
        contest, seed = self._contests[len(candidates)], self._device.xp.empty(1, np.int32)
        for step in contest.pricing:
            step(candidates)
        contest.adopt(candidates, seed)

        self._load += contest.load
        if self._load > 1:  # The host could otherwise queue minutes of work, which Ctrl-C would not stop.
            self._load = 0
            self._device.wait()
        return seed

    def _contest(self, candidates: Array) -> Contest:
        device, xp, x, m = self._device, self._device.xp, self._source.x, len(candidates)
        repeated = x.size >= FILTER_FROM and m >= _MANY_CANDIDATES
        sweep = Sweep.plan(TRIAL, self._source, x.take(candidates, axis=0), SQEUCLIDEAN, repeated=repeated)
        tile, pairs, n_tiles = sweep.tile, sweep.pairs._replace(limit=len(x)), -(-m // sweep.tile.columns)
        gathers = [(x, pairs.y.data)]
        if sweep.filters:  # The candidates' copy is part of the rows', so it has no greater reach.
            ours, theirs = pairs.packed_x, pairs.packed_y._replace(reach=pairs.packed_x.reach)
            pairs, gathers = pairs._replace(packed_y=theirs), [(ours.values, theirs.values), (ours.notes, theirs.notes)]

        marks, blocks = Marks(xp.empty((n_tiles, len(x)), np.uint32), m, tile.columns), device.blocks(len(x), tile.rows)
        by_block, prices = xp.empty((m * (1 + sweep.filters), blocks)), xp.empty(2 * m)
        arguments = pairs, self._costs, marks, by_block
        trial = device.prepare(
            TRIAL, (blocks, n_tiles), tile.threads, *arguments, variant=sweep.loop, shared=tile.shared_bytes
        )
        pricing: list[Step] = [partial(whole.take, axis=0, out=part) for whole, part in gathers]
        pricing += [lambda _: trial(), self._adding(by_block, prices)]
        if sweep.filters:
            by_segment = xp.empty((m, self._segments))
            pricing += [self._by_segment(REPRICE, marks, prices, by_segment), self._adding(by_segment, prices)]
        load = x.size * n_tiles * tile.columns / terms_per_launch(device, tile.real)
        return Contest(pricing, self._by_segment(ADOPT, marks, prices), load)

    def _adding(self, lines: Array, totals: Array) -> Step:
        step = self._device.prepare(ADD_LINES, len(lines), _THREADS, lines, np.int32(lines.shape[1]), totals)
        return lambda _: step()

    def _by_segment(self, kernel: Kernel, *args: Any) -> Step:
        return self._device.prepare(kernel, self._segments, _THREADS, self._source.rows, self._costs, *args)


def plusplus(device: Device, x: Array, weights: Array | None, first: int) -> CudaSeeds:
    return CudaSeeds(device, x, weights, first)


@TRIAL.probed_by
def _probe_trial(probe: Probe) -> None:
    x, uniforms = probe.rows(150), np.array([0.125, 0.5, 0.875])
    seeds, closest = CudaSeeds(probe.device, probe.upload(x), None, 0), probe.sums(x, x[:1])
    for _ in range(2):
        candidates = np.searchsorted(closest.cumsum(), uniforms * closest.sum(), side="right")
        drawn = seeds.draw(probe.upload(uniforms))
        probe.expect("draws", drawn, candidates)
        after = np.minimum(closest, probe.sums(x, x[candidates]))
        best = after.sum(axis=0).argmin()
        probe.expect("seeds", seeds.add_best(drawn), [candidates[best]])
        closest = after[:, [best]]
