"""What runs on a Dask worker: a block of rows, on the backend that the worker chooses."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array, BackendUnavailableError
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Result, answer
from gpuclust.execution.selection import falls_back
from gpuclust.execution.stream import Stream, footprint
from gpuclust.inputs.arrays import as_floats

_streams: weakref.WeakSet[Stream] = weakref.WeakSet()  # Of this process, whose blocks share its memory.
_planning = threading.Lock()


class Block:
    """One block of a Dask array, from row `start` on. It travels and spills without its caches."""

    def __init__(self, x: Array, weights: Array | None, start: int, work: float) -> None:
        self.x, self.weights, self.start, self._work = x, weights, start, work
        self._stream: Stream | None = None

    @classmethod
    def checked(cls, x: Any, weights: Any, start: int, shape: tuple[int, int], dtype: type, work: float) -> Block:
        """Dask takes a block's shape and dtype on trust, and the width of the sums rests on them."""
        x = as_floats(x, "X").astype(dtype, copy=False)
        if x.shape != shape:
            raise ValueError(
                f"The block of X at row {start} has shape {x.shape}, but the Dask array says {shape}. "
                "Call compute_chunk_sizes() on it."
            )
        return cls(x, weights, start, work)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.x, self.weights, self.start, self._work)

    def __sizeof__(self) -> int:
        """Dask spills by this figure, so it counts the caches."""
        return footprint(len(self.x), self.x[:1].nbytes)

    def stream(self, wide: bool) -> Stream:
        if self._stream is None or self._stream.wide != wide:
            self._stream, backend = None, Job(self.x, self._work).backend
            with _planning:
                others = [other for other in _streams if other.backend is backend]
                self._stream = Stream(backend, *self._for(backend.name), start=self.start, wide=wide, others=others)
                _streams.add(self._stream)
        return self._stream

    @falls_back
    def visit(self, wide: bool, step: Callable[[Stream], Result]) -> Result:
        try:
            return step(self.stream(wide))
        except BackendUnavailableError:
            self._stream = None  # The next one is made on the CPU.
            raise

    @falls_back
    def answers(self, each: np.dtype[Any], compute: Callable[..., Array], args: tuple[Any, ...]) -> NDArray[Any]:
        """Do this block's share of `rowwise`."""
        job = Job(self.x, self._work)
        x, _ = self._for(job.backend.name)
        stream = Stream(job.backend, x, start=self.start, stay=False, answer_bytes=each.itemsize)
        return stream.join(each, answer, job, compute, args)

    def _for(self, backend: str) -> tuple[Array, Array | None]:
        """Blocks may be CuPy arrays, even on a worker that is told to use its CPU."""
        return (self.x, self.weights) if backend == "cuda" else (to_host(self.x), to_host(self.weights))


class Pass(NamedTuple):
    """A step on its way to every block."""

    step: Callable[..., Any]
    args: tuple[Any, ...]
    wide: bool  # Whether the rows must be float64.
    adds: bool = False  # Whether the results are to be added up.
    any_order: bool = False

    def over(self, block: Block) -> list[Any]:
        """Return the results of a block's chunks, on the host."""

        def results(stream: Stream) -> list[Any]:
            if self.adds and len(block.x):
                return [_on_host(stream.total(self.step, *self.args))]
            return [_on_host(result) for result in stream.each(self.step, *self.args)]

        return block.visit(self.wide, results)

    def joined(self, each: np.dtype[Any], block: Block) -> NDArray[Any]:
        return block.visit(self.wide, lambda stream: stream.join(each, self.step, *self.args))


def _on_host(result: Any) -> Any:
    return getattr(result, "_make", tuple)(map(to_host, result)) if isinstance(result, tuple) else to_host(result)


async def serve(visit: Pass, plan: dict[str, dict[int, str]], dask_worker: Any) -> dict[int, list[Any] | Exception]:
    """Take a pass over this worker's share of `plan`, on its threads. Return each block's results or error by number.

    A block that is no longer here is left out. Where any order will do, the first block carries the sum of them all.
    """
    waiting, done = list(plan.get(dask_worker.address, {}).items()), {}

    def attempt(block: Block) -> list[Any] | Exception:
        try:
            return visit.over(block)
        except Exception as error:  # Returned, so that the client can tell it from the loss of a worker.
            return error

    async def work() -> None:
        while waiting:
            number, key = waiting.pop()
            if key in dask_worker.data:  # One at a time, since this reads a spilled block back in.
                block, loop = dask_worker.data[key], asyncio.get_running_loop()
                done[number] = await loop.run_in_executor(dask_worker.executor, attempt, block)

    await asyncio.gather(*(work() for _ in range(dask_worker.state.nthreads)))
    found = [results for results in done.values() if isinstance(results, list) and results]
    for results in found[1:] if visit.any_order else ():
        found[0][0] = found[0][0] + results.pop()
    return done
