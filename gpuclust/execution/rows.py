"""Rows in chunks. An iterative method sends a step to every chunk and adds up what comes back.

A *step* is a module-level function of a chunk and some small arguments. So that it can run wherever the chunk is, and
again if memory runs out or a worker dies, it keeps three rules:

- Its result depends on the chunk's rows and the arguments alone. The cache may be gone at any call.
- It brings array arguments to its chunk with `chunk.backend.asarray`: a Dask worker's backend is not the caller's.
- It returns no view of `chunk.x`, whose memory the next chunk may take.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends import to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.execution.csr import dense
from gpuclust.execution.job import Job, finite_extent, weight_extent, workable, workable_weights
from gpuclust.inputs.arrays import result_dtype

Result = TypeVar("Result")

_TABLE = 2**9  # Random words, in `Chunk.uniforms`.


@dataclass
class Chunk:
    """Consecutive rows on one backend."""

    backend: Backend
    x: Array
    weights: Array | None
    start: int = 0  # The number of the first one among all the rows.
    cache: dict[str, Any] = field(default_factory=dict)  # What steps keep between rounds, to save work.

    def keep(self, name: str, value: Any, *sources: Array) -> None:
        """Cache a value that follows from these arrays of this backend, which must not be written to afterwards."""
        self.cache[name] = value, sources

    def recall(self, name: str, *sources: Array) -> Any:
        """Return the value kept for equal arrays, or None."""
        value, known = self.cache.get(name, (None, sources))
        for a, b in zip(known, sources, strict=True):
            if a is not b and not (a.shape == b.shape and (a == b).all()):
                return None
        return value

    def uniforms(self, seed: int, width: int = 1, part: slice = slice(0, None)) -> Array:
        """Return `width` draws from (0, 1] for each row in `part`. They follow from the seed and the row's number.

        A draw is the XOR of two random words, which the low and the high digits of its number pick. So the host makes
        only two short tables, and the backend does the rest.
        """
        first, end, _ = part.indices(len(self.x))
        (passed, offset), count = divmod((self.start + first) * width, _TABLE), (end - first) * width
        source = np.random.PCG64(seed)
        low = source.random_raw(_TABLE) >> 12 | np.float64(1).view(np.uint64)  # So the bits spell a float in [1, 2).
        high = source.advance(passed).random_raw((offset + count) // _TABLE + 1) >> 12
        words = self.backend.asarray(high)[:, None] ^ self.backend.asarray(low)
        draws = words.view(np.float64).reshape(-1)[offset : offset + count].reshape(-1, width)
        return self.backend.xp.subtract(2.0, draws, out=draws)


class Rows:
    """All the rows of a fit. Data in the backend's memory is the one-chunk case; `chunking` makes the others.

    `dtype` is that of results; `center_dtype`, which primitives want beside these rows, may be wider.
    """

    resident = True  # Whether the rows, and what `join` returns, are sure to be in the backend's memory.

    def __init__(self, chunks: Sequence[Chunk], extent: Extent, dtype: type) -> None:
        self.chunks, self.extent, self.dtype = chunks, extent, dtype
        self.backend, self.weighted = chunks[0].backend, chunks[0].weights is not None
        self.backend_name, self.center_dtype = self.backend.name, result_dtype(chunks[0].x)
        self.n_rows, self.n_features = sum(len(chunk.x) for chunk in chunks), chunks[0].x.shape[1]

    @classmethod
    def place(cls, job: Job, x: Array, sample_weight: Any = None, beside: Array | None = None) -> Rows:
        """Check and place rows. `beside` is what they will be compared with, if that does not come from them."""
        dtype = result_dtype(x, beside)
        x, extent = job.place(x, "X")
        joint = extent if beside is None else extent.union(job.place_beside(x, beside, "the array of centres")[1])
        if dtype == np.float64 or not joint.bounded:
            x = job.widen(x)
        return cls([Chunk(job.backend, x, job.place_weights(sample_weight, len(x)))], extent, dtype)

    def map(self, step: Callable[..., Result], *args: Any) -> list[Result]:
        """Return `step(chunk, *args)` for each chunk, in order."""
        return [step(chunk, *args) for chunk in self.chunks]

    def total(self, step: Callable[..., Array], *args: Any, any_order: bool = False) -> Array:
        """Add up the chunks' results in order. `any_order` says that the sum is exact, so each worker adds its own."""
        return reduce(operator.add, self.map(step, *args))

    def join(self, step: Callable[..., Array], *args: Any, each: DTypeLike = np.int32) -> Array:
        """Return the chunks' results, end to end. `each` is as for `chunking.rowwise`.

        Unless the rows are `resident`, it is a NumPy or Dask array, which is fit only for `Job.deliver`.
        """
        parts = self.map(step, *args)
        return parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts)

    def whole(self) -> Chunk:
        """Return the one chunk that `place` made."""
        (chunk,) = self.chunks
        return chunk

    def at_hand(self) -> Chunk | None:
        """Return all the rows as one chunk, if that is how the backend holds them just now."""
        return self.chunks[0] if len(self.chunks) == 1 else None

    def for_seeding(self) -> Chunk | None:
        """Return all the rows as one chunk, or None where they are too many.

        Their size alone decides, so that memory cannot change a start. Where they do not fit, it raises `MemoryError`.
        """
        return self.at_hand()

    def as_centers(self, values: Array) -> Array:
        """Round values to the dtype of results, and hand them over in the dtype that primitives want."""
        return self.backend.asarray(self.backend.asarray(values, self.dtype), self.center_dtype)

    @cached_property
    def fixed_point(self) -> FixedPoint:
        """The format in which these rows add up exactly."""
        return FixedPoint.covering(self.n_rows, self.extent, np.finfo(self.dtype).nmant + 1, self._weight_extent)

    @cached_property
    def _weight_extent(self) -> Extent | None:
        return reduce(Extent.union, self.map(_weight_extent)) if self.weighted else None

    @property
    def means(self) -> Array:
        """The unweighted mean of each column, in float64."""
        return self._means_and_variances[0]

    @property
    def variances(self) -> Array:
        """The unweighted variance of each column, in float64 on the host."""
        return self._means_and_variances[1]

    @cached_property
    def _means_and_variances(self) -> tuple[Array, Array]:
        pivot, sums, _ = self.total(_spread)
        mean, mean_square = sums / self.n_rows
        return self.backend.asarray(pivot + mean), np.maximum(mean_square - mean * mean, 0.0)


class DistantRows(Rows):
    """Rows that are reached through steps alone. A subclass says how, and then calls this for the first pass."""

    resident = False

    def __init__(self, job: Job, x: Array, weighted: bool, beside: Array | None) -> None:
        self.backend, self.weighted, self.dtype = job.backend, weighted, result_dtype(x, beside)
        (self.n_rows, self.n_features), self.center_dtype = x.shape, result_dtype(x)
        extents, weights, names = zip(*self.map(_inspect), strict=True)
        self.extent = joint = workable(reduce(Extent.union, extents), "X")
        self.backend_name = "+".join(sorted(set(names)))
        self._weight_extent = workable_weights(reduce(Extent.union, weights)) if weighted else None
        if beside is not None:
            joint = joint.union(job.place_beside(x, beside, "the array of centres")[1])
        if self.center_dtype != np.float64 and (self.dtype == np.float64 or not joint.bounded):
            self.center_dtype = np.float64
            self._widen()

    def at_hand(self) -> Chunk | None:
        return None

    def _widen(self) -> None:
        """Make the chunks float64 from now on."""
        raise NotImplementedError


class _Spread(NamedTuple):
    """Sums of the gaps from a pivot, and of their squares. Any row keeps them small where the mean is large."""

    pivot: NDArray[np.float64]
    sums: NDArray[np.float64]
    n_rows: int

    def __add__(self, other: _Spread) -> _Spread:  # type: ignore[override]
        gap, (first, second) = other.pivot - self.pivot, other.sums
        moved = first + other.n_rows * gap, second + gap * (2 * first + other.n_rows * gap)
        return _Spread(self.pivot, self.sums + moved, self.n_rows + other.n_rows)


# Steps that run on one chunk.


def answer(chunk: Chunk, job: Job, compute: Callable[..., Array], args: tuple[Any, ...]) -> Array:
    """Do a chunk's share of `chunking.rowwise`."""
    return compute(job.from_row(chunk.start), chunk.x, *args)


def _inspect(chunk: Chunk) -> tuple[Extent, Extent | None, str]:
    extent = finite_extent(chunk.backend, chunk.x, "X", chunk.start)
    weights = None if chunk.weights is None else weight_extent(chunk.backend, chunk.weights, chunk.start)
    return extent, weights, chunk.backend.name


def _weight_extent(chunk: Chunk) -> Extent:
    return chunk.backend.linalg.extent(chunk.weights)


def _spread(chunk: Chunk) -> _Spread:
    backend = chunk.backend
    pivot = to_host(dense(backend, chunk.x[:1]))[0].astype(np.float64)
    sums, squares = backend.linalg.column_moments(chunk.x, backend.asarray(pivot))
    return _Spread(pivot, np.stack([to_host(sums), to_host(squares)]), len(chunk.x))
