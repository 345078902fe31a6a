"""Host rows that go to a backend a chunk at a time: those of a memmap, or more than a GPU holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.csr import CsrRows
from gpuclust.execution.rows import Chunk
from gpuclust.inputs.arrays import MOST_ROWS, result_dtype

Result = TypeVar("Result")

CHUNK_BYTES = 2**27  # Milliseconds on the bus, beside which a step's launches cost little.
# Shares of the free memory: for rows that stay whole; or else for the chunks that stay, and for those that pass.
_WHOLE, _STAYING, _PASSING = 0.9, 0.6, 0.2


def footprint(n_rows: int, row_bytes: int) -> int:
    """Estimate what rows take during a fit, with the filter's copy of them, their labels and their bounds."""
    return n_rows * (row_bytes * 3 // 2 + 48)


def _row_bytes(x: Array, dtype: np.dtype[Any]) -> int:
    return x.mean_bytes(dtype) if isinstance(x, CsrRows) else x.shape[1] * dtype.itemsize


def _cut(x: Array, part: slice) -> Array:
    return x.cut(part) if isinstance(x, CsrRows) else x[part]


class Stream:
    """Cuts rows to suit a backend's free memory. The first chunks stay there, with their caches, as far as they fit.

    `start` is the number of the first row, `answer_bytes` what a step returns for each row, and `others` the streams
    that share the backend. With `stay` off, the rows are wanted only once.
    """

    _n_to_stay: int
    _row_bytes: int

    def __init__(
        self,
        backend: Backend,
        x: Array,
        weights: Array | None = None,
        *,
        start: int = 0,
        wide: bool = False,
        stay: bool = True,
        answer_bytes: int = 0,
        others: Sequence[Stream] = (),
    ) -> None:
        self.backend, self._x, self._weights, self._start, self.wide = backend, x, weights, start, wide
        self._dtype = np.dtype(np.float64 if wide else x.dtype if x.dtype in backend.row_dtypes else result_dtype(x))
        self._row_bytes = _row_bytes(x, self._dtype)
        self._staying: list[Chunk] = []
        # All the streams draw on one share. If each took its own of what is left, the last would pass row by row.
        held = sum(footprint(other._n_to_stay, other._row_bytes) for other in others)
        room = backend.free_memory() + sum(other._n_to_stay * other._row_bytes for other in others)
        self.footprint, each = footprint(len(x), self._row_bytes), footprint(1, self._row_bytes)
        if stay and len(x) <= min(MOST_ROWS, (_WHOLE * room - held) / each):
            self.height = self._n_to_stay = len(x)
        else:
            fitting = int(_PASSING * (room - held) / (each + self._row_bytes + answer_bytes))
            self.height = max(1, min(CHUNK_BYTES // (self._row_bytes + answer_bytes), fitting, len(x)))
            staying = stay * max(0, int((_STAYING * room - held) / each))
            self._n_to_stay = min(len(x), staying // self.height * self.height)

    def whole(self) -> Chunk | None:
        """Return all the rows as one chunk, if that is how they have stayed."""
        return self._staying[0] if self._staying and len(self._staying[0].x) == len(self._x) else None

    def release(self) -> None:
        """Let go of the chunks that stay. The next pass fetches them again."""
        self._staying.clear()

    def fetch(self, begin: int, end: int) -> Chunk:
        """Bring these rows to the backend, for as long as the caller keeps them."""
        move, part = self.backend.asarray, slice(begin, end)
        weights = None if self._weights is None else move(self._weights[part], np.float64)
        return Chunk(self.backend, move(_cut(self._x, part), self._dtype), weights, self._start + begin)

    def each(self, step: Callable[..., Result], *args: Any) -> Iterator[Result]:
        """Yield `step(chunk, *args)` for each chunk. One that runs out of memory is done again, with more room."""
        done, chunk = 0, None
        while done < len(self._x):
            try:
                with closing(self._chunks(done)) as chunks:
                    for chunk in chunks:
                        yield step(chunk, *args)
                        done, chunk = done + len(chunk.x), None  # Its cache must go before the next one's is made.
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
        for running in self.each(add):
            total = running
        return total

    def join(self, each: np.dtype[Any], step: Callable[..., Array], *args: Any) -> NDArray[Any]:
        """Return, on the host, what a step gives for every row. `each` is the dtype and shape of one row's answer."""
        joined = self._allocate(each)

        def write(chunk: Chunk) -> None:
            self.backend.to_host(step(chunk, *args), out=joined[chunk.start - self._start :][: len(chunk.x)])

        for _ in self.each(write):
            pass
        return joined

    def _allocate(self, each: np.dtype[Any]) -> NDArray[Any]:
        """On the CPU, the caches of the chunks that stay may hold the memory that the answers need."""
        while True:
            try:
                return np.empty(len(self._x), each)
            except MemoryError:
                if not self._staying:
                    raise
                self._make_room()

    def _chunks(self, begin: int) -> Generator[Chunk, None, None]:
        backend, x, weights = self.backend, self._x, self._weights
        while begin < self._n_to_stay:
            if begin == len(self._staying) * self.height:
                self._staying.append(self.fetch(begin, begin + self.height))
            yield self._staying[begin // self.height]
            begin += self.height
        if not (starts := range(begin, len(x), self.height)):
            return
        with ExitStack() as stack:

            def pieces(array: Array, dtype: Any) -> Iterator[Array]:
                parts = [to_host(_cut(array, slice(start, start + self.height))) for start in starts]
                return stack.enter_context(closing(backend.pieces(parts, dtype)))

            owns = itertools.repeat(None) if weights is None else pieces(weights, np.float64)
            for rows, own, start in zip(pieces(x, self._dtype), owns, starts, strict=False):
                yield Chunk(backend, rows, own, self._start + start)

    def _make_room(self) -> bool:
        """Give up half of the chunks that stay, or, once none does, half of a chunk. Tell whether that was possible."""
        if self._n_to_stay:
            del self._staying[len(self._staying) // 2 :]
            self._n_to_stay = len(self._staying) * self.height
            if self._staying:
                return True
        elif self.height == 1:
            return False
        self.height = max(1, min(self.height // 2, CHUNK_BYTES // self._row_bytes))
        return True
