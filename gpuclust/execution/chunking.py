"""Choosing how a method reaches its rows: whole, streamed, or where they lie on a Dask cluster.

`in_chunks` serves methods that add up sums over the rows, and `rowwise` those that treat each row by itself.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import Job, as_weights
from gpuclust.execution.rows import ChunkedRows, OutOfCoreRows, Result, compute_rowwise
from gpuclust.execution.stream import Stream
from gpuclust.inputs.cells import FLOATS

# K-means++ needs all the rows at once. Above these footprints, which are the same on every machine, k-means|| seeds.
MOST_MEMMAP_BYTES_FOR_SEEDING = 2**28  # A memmap is often one because memory is short.
MOST_ARRAY_BYTES_FOR_SEEDING = 2**31  # For host rows on their way to a GPU.


def in_chunks(job: Job, x: Array, sample_weight: Any = None, beside: Array | None = None) -> ChunkedRows:
    """Do as `ChunkedRows.place` does, for a method that reaches the rows only through its steps."""
    if job.on_dask:
        from gpuclust.execution.dask_client import DaskRows

        return DaskRows(job, x, sample_weight, beside)
    if job.may_stream:
        return StreamedRows(job, x, sample_weight, beside)
    return ChunkedRows.place(job, x, sample_weight, beside)


def rowwise(job: Job, x: Array, each: DTypeLike, compute: Callable[..., Array], *args: Any) -> Array:
    """Deliver `compute(job, x, *args)`, in one pass over as many chunks as it takes. Dask input gives a lazy array.

    `compute` is a module-level function that checks and places its rows. `each` is the dtype of each row's result, or
    `(dtype, (width,))` if that is a row too.
    """
    each = np.dtype(each)
    if job.on_dask:
        from gpuclust.execution.dask_client import lazy_rowwise

        return lazy_rowwise(job, x, each, compute, args)
    if not job.may_stream:
        return job.deliver(compute(job, x, *args))
    stream = Stream(job.backend, x, one_pass=True, result_bytes=each.itemsize)
    if stream.chunk_size == len(x) and x.dtype in FLOATS:
        with suppress(MemoryError):
            return job.deliver(compute(job, x, *args))
    return stream.join(each, compute_rowwise, job, compute, args)


class StreamedRows(OutOfCoreRows):
    """Host rows, of which the backend keeps what it has room for: often all."""

    def __init__(self, job: Job, x: Array, sample_weight: Any, beside: Array | None) -> None:
        weights = to_host(as_weights(sample_weight, len(x)))
        self._new_stream = partial(Stream, job.backend, x, weights)
        self._stream = self._new_stream()
        self._is_memmap = isinstance(x, np.memmap)
        super().__init__(job, x, weights is not None, beside)

    def map(self, step: Callable[..., Result], *args: Any) -> list[Result]:
        return list(self._stream.map(step, *args))

    def total(self, step: Callable[..., Array], *args: Any, any_order: bool = False) -> Array:
        return self._stream.total(step, *args)

    def join(self, step: Callable[..., Array], *args: Any, each: DTypeLike = np.int32) -> Array:
        return self._stream.join(np.dtype(each), step, *args)

    def whole_if_resident(self) -> Chunk | None:
        return self._stream.whole_if_resident()

    def whole_for_seeding(self) -> Chunk | None:
        most_bytes = MOST_MEMMAP_BYTES_FOR_SEEDING if self._is_memmap else MOST_ARRAY_BYTES_FOR_SEEDING
        if self._stream.footprint > most_bytes:
            return None
        if (chunk := self.whole_if_resident()) is not None:
            return chunk
        self._stream.release()
        try:
            return self._stream.fetch(slice(0, self.n_rows))
        except MemoryError as error:
            raise MemoryError(
                f"Seeding needs all {self.n_rows:,} rows at once, in about {self._stream.footprint / 1e9:,.2f} GB, and "
                f"the {self.backend.name} backend has too little free ({error}). Free some, or pass starting centres."
            ) from None

    def _widen(self) -> None:
        del self._stream  # The next one counts on its memory.
        self._stream = self._new_stream(as_float64=True)
