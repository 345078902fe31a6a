"""The seeding family. No step reads anything back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.arguments import Int32, Pointer
from gpuclust.backends.cuda.family import Family, probe_rows, squared_distances
from gpuclust.backends.cuda.launch import Device, Kernel
from gpuclust.backends.cuda.packing import Source
from gpuclust.backends.cuda.sweep import Sweep, terms_per_launch
from gpuclust.backends.cuda.tiles import SLIM
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import SQEUCLIDEAN

TRIAL = Kernel("seeding.cu", "trial", SLIM)
CHOOSE = Kernel("seeding.cu", "choose")
ADOPT = Kernel("seeding.cu", "adopt")
DRAW = Kernel("seeding.cu", "draw")

_SEGMENT, _DRAW_THREADS = 1024, 128  # As in seeding.cu.


class Costs(NamedTuple):
    closest: Pointer
    weights: Pointer
    by_segment: Pointer
    n: Int32


class CudaSeeds:
    def __init__(self, device: Device, x: Array, weights: Array | None, first: int) -> None:
        xp, n = device.xp, len(x)
        self._device, self._source, self._first = device, Source(device, x), np.int32(first)
        self._costs = Costs(xp.empty(n, np.float64), weights, xp.empty(-(-n // _SEGMENT), np.float64), n)
        self._terms_in_flight = 0
        self._adopt(xp.full(1, first, np.int32), None, None, 1)

    def draw(self, uniforms: Array) -> Array:
        drawn = self._device.xp.empty(len(uniforms), np.int32)
        self._device.launch(DRAW, len(uniforms), _DRAW_THREADS, self._costs, uniforms, self._first, drawn)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        device, xp, x = self._device, self._device.xp, self._source.x
        sweep = Sweep.plan(TRIAL, self._source, x.take(candidates, axis=0), SQEUCLIDEAN)
        tile, n, n_candidates = sweep.tile, len(x), len(candidates)
        blocks, n_tiles = device.blocks(n, tile.rows), -(-n_candidates // tile.columns)
        marks, partial = xp.empty((n_tiles, n), np.uint32), xp.empty((n_candidates, blocks), np.float64)
        arguments = sweep.pairs._replace(limit=n), self._costs, marks, partial
        device.launch(TRIAL, (blocks, n_tiles), tile.threads, *arguments, variant=sweep.loop)
        winner, seed = xp.empty(1, np.int32), xp.empty(1, np.int32)
        device.launch(CHOOSE, 1, 256, partial, np.int32(blocks), candidates, np.int32(n_candidates), winner, seed)
        self._adopt(seed, marks, winner, tile.columns)

        # The host could otherwise queue minutes of work, which Ctrl-C would not stop.
        self._terms_in_flight += x.size * n_tiles * tile.columns
        if self._terms_in_flight > terms_per_launch(device, tile.real):
            self._terms_in_flight = 0
            device.wait()
        return seed

    def _adopt(self, seed: Array, marks: Array | None, winner: Array | None, tile_columns: int) -> None:
        arguments = self._source.rows, self._costs, seed, marks, winner, np.int32(tile_columns)
        self._device.launch(ADOPT, len(self._costs.by_segment), 256, *arguments)


class CudaSeeding(Family):
    def start(self, x: Array, weights: Array | None, first: int) -> CudaSeeds:
        return CudaSeeds(self.device, x, weights, first)

    def probe(self) -> None:
        x, uniforms = probe_rows(150, 5), np.array([0.125, 0.5, 0.875])
        seeds, closest = self.start(self.xp.asarray(x), None, 0), squared_distances(x, x[:1])
        for _ in range(2):
            candidates = np.searchsorted(closest.cumsum(), uniforms * closest.sum(), side="right")
            drawn = seeds.draw(self.xp.asarray(uniforms))
            self.expect("draws", drawn, candidates)
            after = np.minimum(closest, squared_distances(x, x[candidates]))
            best = after.sum(axis=0).argmin()
            self.expect("seeds", seeds.add_best(drawn), [candidates[best]])
            closest = after[:, [best]]
