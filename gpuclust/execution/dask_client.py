"""Rows on Dask. They stay on the workers; a step and its small arguments go out, and small sums come back.

Dask holds the blocks, and makes a lost one again from the graph that it came from. A pass is one message to each
worker rather than a task for each block, since scheduling tasks takes longer than most rounds do. Steps can rebuild
their caches, and floats are added in the order of the blocks, so where a block is does not show in the result.
"""

from __future__ import annotations

import copy
import itertools
import operator
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, wait
from numpy.typing import DTypeLike

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.dask_worker import Block, Pass, serve
from gpuclust.execution.job import Job, as_weights
from gpuclust.execution.rows import DistantRows, Result
from gpuclust.inputs.arrays import is_dask
from gpuclust.inputs.dask_arrays import as_dask_floats

_ATTEMPTS = 6  # At one pass. A block that kills every worker that it meets must not go round for ever.
_PAUSE = 0.05  # Seconds for the scheduler to hear of a loss.


def lazily(job: Job, x: Array, each: np.dtype[Any], compute: Callable[..., Array], args: tuple[Any, ...]) -> Array:
    """Return `rowwise` as a Dask array with the chunks of `x`."""
    task = dask.delayed(partial(Block.answers, each=each, compute=compute, args=tuple(map(to_host, args))))
    return _assembled([task(block) for block in _blocks(job, x, None)], x.chunks[0], each)


class DaskRows(DistantRows):
    """The rows of a Dask array. With no `Client`, each pass computes them anew on Dask's local scheduler."""

    def __init__(self, job: Job, x: Array, sample_weight: Any, beside: Array | None) -> None:
        self._sizes, self._wide = x.chunks[0], False
        self._blocks = _blocks(job, x, _weights(sample_weight, x))
        try:
            self._client = Client.current()
        except ValueError:
            self._client = None
        else:
            self._blocks = self._client.compute(self._blocks)
            self._homes = self._share_out()
        super().__init__(job, x, sample_weight is not None, beside)

    def map(self, step: Callable[..., Result], *args: Any) -> list[Result]:
        return self._results(Pass(step, args, self._wide))

    def total(self, step: Callable[..., Array], *args: Any, any_order: bool = False) -> Array:
        return reduce(operator.add, self._results(Pass(step, args, self._wide, True, any_order)))

    def join(self, step: Callable[..., Array], *args: Any, each: DTypeLike = np.int32) -> Array:
        task = dask.delayed(partial(Pass(step, args, self._wide).joined, np.dtype(each)))
        joined = _assembled([task(block) for block in self._blocks], self._sizes, np.dtype(each))
        return joined if self._client is None else self._client.persist(joined)  # Then the blocks can be let go.

    def _widen(self) -> None:
        self._wide = True

    def _results(self, visit: Pass) -> list[Any]:
        if self._client is None:
            task = dask.delayed(partial(Pass.over, visit))
            return list(itertools.chain.from_iterable(dask.compute(*map(task, self._blocks))))
        done: dict[int, Any] = {}
        fault = None
        for attempt in range(_ATTEMPTS):
            if attempt:
                time.sleep(_PAUSE * attempt)
                self._homes = self._share_out()
            plan: dict[str, dict[int, str]] = {}
            for number, (home, block) in enumerate(zip(self._homes, self._blocks, strict=True)):
                if number not in done:
                    plan.setdefault(home, {})[number] = block.key
            # To all the living workers: one that was named and had died would be dialled until a timeout.
            for reply in self._client.run(serve, visit, plan, on_error="return").values():
                if isinstance(reply, BaseException):
                    fault = reply
                else:
                    done.update(reply)
            ordered = [done[number] for number in sorted(done)]
            for results in ordered:
                if isinstance(results, Exception):
                    raise results
            if len(done) == len(self._blocks):
                return list(itertools.chain.from_iterable(ordered))
        raise RuntimeError(
            f"A pass over the rows failed on the workers {_ATTEMPTS} times. Check that each has this version of "
            f"gpuclust, and memory for its blocks. The last fault was: {fault!r}"
        ) from fault

    def _share_out(self) -> list[str]:
        """Move blocks from workers with more than their threads' share of the rows, and return where each one is."""
        homes, threads = self._locate(), self._client.nthreads()
        room = {worker: count * sum(self._sizes) / sum(threads.values()) for worker, count in threads.items()}
        surplus = []
        for number, (home, size) in enumerate(zip(homes, self._sizes, strict=True)):
            if home in room and room[home] < size / 2 and size:
                surplus.append(number)
            elif home in room:
                room[home] -= size
        targets = {}
        for number in surplus:
            targets[number] = max(room, key=lambda worker: (room[worker], worker == homes[number]))
            room[targets[number]] -= self._sizes[number]
        return self._move(targets, homes)

    def _move(self, targets: dict[int, str], homes: list[str]) -> list[str]:
        """A block must outlive its target, so its task may run anywhere, and an idle worker may steal it back.

        Such blocks are sent again, for as long as each try leaves fewer of them.
        """
        n_tried = len(targets) + 1
        while 0 < len(astray := [number for number in targets if homes[number] != targets[number]]) < n_tried:
            for number in astray:
                where = {"workers": [targets[number]], "allow_other_workers": True}
                self._blocks[number] = self._client.submit(copy.copy, self._blocks[number], pure=False, **where)
            homes, n_tried = self._locate(), len(astray)
        return homes

    def _locate(self) -> list[str]:
        """Wait until every block is on some worker."""
        while True:
            wait(self._blocks)
            for block in self._blocks:
                if block.status in ("error", "cancelled"):
                    block.result()  # Raises what went wrong.
            holders = self._client.who_has(self._blocks)
            if all(holders[block.key] for block in self._blocks):
                return [holders[block.key][0] for block in self._blocks]
            time.sleep(_PAUSE)


def _weights(sample_weight: Any, x: Array) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        return da.full(len(x), sample_weight, dtype=np.float64, chunks=x.chunks[:1])
    if not is_dask(sample_weight):
        return da.from_array(to_host(as_weights(sample_weight, len(x))), x.chunks[:1], name=False)
    weights = as_dask_floats(sample_weight, "sample_weight")
    if weights.shape != (len(x),):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {len(x)} rows.")
    return weights.rechunk(x.chunks[:1])


def _blocks(job: Job, x: Array, weights: Array | None) -> list[Any]:
    owns = itertools.repeat(None) if weights is None else weights.to_delayed()
    starts = itertools.accumulate(x.chunks[0], initial=0)
    shapes = itertools.product(*x.chunks)
    make = dask.delayed(partial(Block.checked, dtype=x.dtype.type, work=job.workload.work), name="rows")
    return [make(*parts) for parts in zip(x.to_delayed().ravel(), owns, starts, shapes, strict=False)]


def _assembled(pieces: Sequence[Any], sizes: tuple[int, ...], each: np.dtype[Any]) -> Array:
    """Put delayed arrays end to end. Empty ones stay, so that the result lines up with the partitions of a frame."""
    name = f"gpuclust-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {(name, number, *[0] * each.ndim): piece.key for number, piece in enumerate(pieces)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=pieces)
    return da.Array(graph, name, (sizes, *[(side,) for side in each.shape]), each.base)
