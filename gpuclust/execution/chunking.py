"""Choosing how a method meets its rows: whole, streamed, or where they lie on a Dask cluster.

`in_chunks` serves methods that add up sums over the rows, and `rowwise` those that answer each row by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.job import Job, as_weights
from gpuclust.execution.rows import Chunk, DistantRows, Result, Rows, answer
from gpuclust.execution.stream import Stream
from gpuclust.inputs.cells import FLOATS

# K-means++ needs all the rows at once. These limits, on their `footprint`, are the same on every machine.
SEEDED_WHOLE = 2**28  # For a memmap, which is often one because memory is short.
_TIMES_MORE_FOR_ARRAYS = 8  # For host rows on their way to a GPU.


def in_chunks(job: Job, x: Array, sample_weight: Any = None, beside: Array | None = None) -> Rows:
    """Do as `Rows.place` does, for a method that reaches the rows only through its steps."""
    if job.on_dask:
        from gpuclust.execution.dask_client import DaskRows

        return DaskRows(job, x, sample_weight, beside)
    if job.may_stream:
        return StreamedRows(job, x, sample_weight, beside)
    return Rows.place(job, x, sample_weight, beside)


def rowwise(job: Job, x: Array, each: DTypeLike, compute: Callable[..., Array], *args: Any) -> Array:
    """Deliver `compute(job, x, *args)`, in one pass over as many chunks as it takes. Dask input gives a lazy array.

    `compute` is a module-level function that checks and places its rows. `each` is the dtype of a row's answer, or
    `(dtype, (width,))` if that is a row too.
    """
    if job.on_dask:
        from gpuclust.execution.dask_client import lazily

        return lazily(job, x, np.dtype(each), compute, args)
    if not job.may_stream:
        return job.deliver(compute(job, x, *args))
    stream = Stream(job.backend, x, stay=False, answer_bytes=np.dtype(each).itemsize)
    if stream.height == len(x) and x.dtype in FLOATS:
        with suppress(MemoryError):
            return job.deliver(compute(job, x, *args))
    return stream.join(np.dtype(each), answer, job, compute, args)


class StreamedRows(DistantRows):
    """Host rows, of which the backend keeps what it has room for: often all."""

    def __init__(self, job: Job, x: Array, sample_weight: Any, beside: Array | None) -> None:
        self._source = job.backend, x, to_host(as_weights(sample_weight, len(x)))
        self._stream, self._mapped = Stream(*self._source), isinstance(x, np.memmap)
        super().__init__(job, x, sample_weight is not None, beside)

    def map(self, step: Callable[..., Result], *args: Any) -> list[Result]:
        return list(self._stream.each(step, *args))

    def total(self, step: Callable[..., Array], *args: Any, any_order: bool = False) -> Array:
        return self._stream.total(step, *args)

    def join(self, step: Callable[..., Array], *args: Any, each: DTypeLike = np.int32) -> Array:
        return self._stream.join(np.dtype(each), step, *args)

    def at_hand(self) -> Chunk | None:
        return self._stream.whole()

    def for_seeding(self) -> Chunk | None:
        if self._stream.footprint > SEEDED_WHOLE * (1 if self._mapped else _TIMES_MORE_FOR_ARRAYS):
            return None
        if (chunk := self.at_hand()) is not None:
            return chunk
        self._stream.release()
        try:
            return self._stream.fetch(0, self.n_rows)
        except MemoryError as error:
            raise MemoryError(
                f"Seeding needs all {self.n_rows:,} rows at once, in about {self._stream.footprint / 1e9:,.2f} GB, and "
                f"the {self.backend.name} backend has too little free ({error}). Free some, or pass starting centres."
            ) from None

    def _widen(self) -> None:
        del self._stream  # The next one counts on its memory.
        self._stream = Stream(*self._source, wide=True)
