"""Host rows that go to a backend a chunk at a time: those of a memmap, or more than a GPU holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.csr import CsrRows
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import to_backend
from gpuclust.execution.rows import Result, as_chunk
from gpuclust.inputs.arrays import MOST_ROWS, result_dtype

# Shares of the free memory.
_SHARE_IF_WHOLE = 0.9  # Rows that fit in this are one resident chunk.
_SHARE_RESIDENT = 0.6  # Otherwise this holds the resident chunks,
_SHARE_IN_TRANSIT = 0.2  # and this the one in use and the next on its way.


def footprint(n_rows: int, row_bytes: int) -> int:
    """Estimate what rows take during a fit, with the filter's copy of them, their labels and their bounds."""
    return n_rows * (row_bytes * 3 // 2 + 48)


class Stream:
    """Cuts rows into chunks that suit a backend's free memory.

    The first chunks are *resident*: they stay on the backend, with their caches. The rest are sent in every pass.
    `start` is the number of the first row, `result_bytes` what a step returns for each row, and `others` the streams
    that share the backend. With `one_pass`, no chunk is worth keeping.
    """

    def __init__(
        self,
        backend: Backend,
        x: Array,
        weights: Array | None = None,
        *,
        start: int = 0,
        as_float64: bool = False,
        one_pass: bool = False,
        result_bytes: int = 0,
        others: Sequence[Stream] = (),
    ) -> None:
        self.backend = backend
        self.as_float64 = as_float64
        self._x = x
        self._weights = weights
        self._start = start
        usual_dtype = x.dtype if x.dtype in backend.row_dtypes else result_dtype(x)
        self._dtype = np.dtype(np.float64 if as_float64 else usual_dtype)
        self._row_bytes: int = _row_bytes(x, self._dtype)
        self.footprint = footprint(len(x), self._row_bytes)
        self._resident: list[Chunk] = []
        self._n_resident_rows: int
        self.chunk_size, self._n_resident_rows = self._plan(one_pass, result_bytes, others)

    def _plan(self, one_pass: bool, result_bytes: int, others: Sequence[Stream]) -> tuple[int, int]:
        """Return the rows in a chunk, and the rows that are to be resident."""
        n = len(self._x)
        row_footprint = footprint(1, self._row_bytes)
        # All the streams draw on one share. If each took its own of what is left, the last would go row by row.
        taken = sum(footprint(other._n_resident_rows, other._row_bytes) for other in others)
        room = self.backend.free_memory() + sum(other._n_resident_rows * other._row_bytes for other in others)
        if not one_pass and n <= min(MOST_ROWS, (_SHARE_IF_WHOLE * room - taken) / row_footprint):
            return n, n

        most_in_transit = int(_SHARE_IN_TRANSIT * (room - taken) / (row_footprint + self._row_bytes + result_bytes))
        usual_size = tuning.STREAM_CHUNK_BYTES // (self._row_bytes + result_bytes)
        chunk_size = max(1, min(usual_size, most_in_transit, n))
        most_resident = 0 if one_pass else max(0, int((_SHARE_RESIDENT * room - taken) / row_footprint))
        return chunk_size, min(n, most_resident // chunk_size * chunk_size)

    def whole_if_resident(self) -> Chunk | None:
        """Return all the rows, if they are one resident chunk."""
        return self._resident[0] if self._resident and len(self._resident[0].x) == len(self._x) else None

    def release(self) -> None:
        """Let go of the resident chunks. The next pass fetches them again."""
        self._resident.clear()

    def fetch(self, rows: slice) -> Chunk:
        """Bring these rows to the backend, for as long as the caller keeps them."""
        weights = None if self._weights is None else self.backend.asarray(self._weights[rows], np.float64)
        x = to_backend(self.backend, _cut(self._x, rows), self._dtype)
        return as_chunk(self.backend, x, weights, self._start + rows.start)

    def map(self, step: Callable[..., Result], *args: Any) -> Iterator[Result]:
        """Yield `step(chunk, *args)` for each chunk. One that runs out of memory is done again, with more room."""
        n_done = 0
        chunk = None
        while n_done < len(self._x):
            try:
                with closing(self._chunks_from(n_done)) as chunks:
                    for chunk in chunks:
                        yield step(chunk, *args)
                        n_done += len(chunk.x)
                        chunk = None  # Its cache must go before the next one's is made.
            except MemoryError as error:
                if chunk is not None:
                    chunk.cache.clear()  # The step may have left it half done.
                chunk = None
                if not self._make_room():
                    raise MemoryError(
                        f"The {self.backend.name} backend has too little memory for this job, even one row at a time "
                        f"({error}). Use fewer clusters or features."
                    ) from None

    def total(self, step: Callable[..., Array], *args: Any) -> Array:
        """Add up the chunks' results in order. Adding takes memory too, so it is part of the step."""

        def add(chunk: Chunk) -> Array:
            return step(chunk, *args) if total is None else total + step(chunk, *args)

        total: Array = None
        for running_total in self.map(add):
            total = running_total
        return total

    def join(self, each: np.dtype[Any], step: Callable[..., Array], *args: Any) -> NDArray[Any]:
        """Return, on the host, what a step gives for every row. `each` is the dtype and shape of one row's result."""
        joined = self._allocate_results(each)

        def write(chunk: Chunk) -> None:
            first = chunk.start - self._start
            self.backend.to_host(step(chunk, *args), out=joined[first : first + len(chunk.x)])

        for _ in self.map(write):
            pass
        return joined

    def _allocate_results(self, each: np.dtype[Any]) -> NDArray[Any]:
        """On the CPU, the resident chunks' caches may hold the memory that the results need."""
        while True:
            try:
                return np.empty(len(self._x), each)
            except MemoryError:
                if not self._resident:
                    raise
                self._make_room()

    def _chunks_from(self, first: int) -> Generator[Chunk, None, None]:
        """Yield the chunks from row `first` on: the resident ones, and then the others."""
        size = self.chunk_size
        while first < self._n_resident_rows:
            if first // size == len(self._resident):
                self._resident.append(self.fetch(slice(first, first + size)))
            yield self._resident[first // size]
            first += size
        cuts = [slice(first + cut.start, first + cut.stop) for cut in blocks(len(self._x) - first, size)]
        if not cuts:
            return
        with ExitStack() as stack:
            xs = _send(stack, self.backend, self._x, cuts, self._dtype)
            all_weights: Iterator[Array] = itertools.repeat(None)
            if self._weights is not None:
                all_weights = _send(stack, self.backend, self._weights, cuts, np.float64)
            for x, weights, cut in zip(xs, all_weights, cuts, strict=False):
                yield as_chunk(self.backend, x, weights, self._start + cut.start)

    def _make_room(self) -> bool:
        """Give up half of the resident chunks or, once there are none, half of a chunk. Tell whether that could be."""
        if self._n_resident_rows:
            del self._resident[len(self._resident) // 2 :]
            self._n_resident_rows = len(self._resident) * self.chunk_size
            if self._resident:
                return True
        elif self.chunk_size == 1:
            return False
        self.chunk_size = max(1, min(self.chunk_size // 2, tuning.STREAM_CHUNK_BYTES // self._row_bytes))
        return True


def _row_bytes(x: Array, dtype: np.dtype[Any]) -> int:
    return x.mean_bytes(dtype) if isinstance(x, CsrRows) else x.shape[1] * dtype.itemsize


def _cut(x: Array, rows: slice) -> Array:
    return x.cut(rows) if isinstance(x, CsrRows) else x[rows]


def _send(stack: ExitStack, backend: Backend, x: Array, cuts: list[slice], dtype: DTypeLike) -> Iterator[Array]:
    """Bring each cut of `x` to the backend in turn, through buffers that `stack` gives back."""

    def send(arrays: list[Array], dtype: DTypeLike) -> Iterator[Array]:
        return stack.enter_context(closing(backend.upload_chunks(arrays, dtype)))

    chunks = [to_host(_cut(x, cut)) for cut in cuts]
    if not isinstance(x, CsrRows):
        return send(chunks, dtype)
    starts = send([chunk.starts for chunk in chunks], np.int64)
    ends = send([chunk.ends for chunk in chunks], np.int64)
    columns = send([chunk.columns for chunk in chunks], np.int32)
    values = send([chunk.values for chunk in chunks], dtype)
    return map(CsrRows, starts, ends, columns, values, itertools.repeat(x.width))
