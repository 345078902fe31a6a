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
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends import to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.csr import CsrRows
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import Job, finite_extent, weight_extent, workable, workable_weights
from gpuclust.execution.sparse_chunk import SparseChunk
from gpuclust.inputs.arrays import result_dtype

Result = TypeVar("Result")


def as_chunk(backend: Backend, x: Array, weights: Array | None = None, start: int = 0) -> Chunk:
    """Wrap placed rows in the kind of chunk that suits how they are stored."""
    kind = SparseChunk if isinstance(x, CsrRows) else Chunk
    return kind(backend, x, weights, start)


class ChunkedRows:
    """All the rows of a fit. Data in the backend's memory is the one-chunk case; `chunking` makes the others.

    `dtype` is that of results; `center_dtype`, which primitives want beside these rows, may be wider.
    """

    resident = True  # Whether the rows, and what `join` returns, are sure to be in the backend's memory.

    def __init__(self, chunks: Sequence[Chunk], extent: Extent, dtype: type) -> None:
        first = chunks[0]
        self.chunks = chunks
        self.backend = first.backend
        self.backend_name = first.backend.name
        self.n_rows = sum(len(chunk.x) for chunk in chunks)
        self.n_features = first.x.shape[1]
        self.weighted = first.weights is not None
        self.extent = extent
        self.dtype = dtype
        self.center_dtype = result_dtype(first.x)

    @classmethod
    def place(cls, job: Job, x: Array, sample_weight: Any = None, beside: Array | None = None) -> ChunkedRows:
        """Check and place rows. `beside` is what they will be compared with, if that does not come from them."""
        dtype = result_dtype(x, beside)
        x, extent = job.place(x, "X")
        if _needs_float64(job, x, extent, beside):
            x = job.widen(x)
        return cls([as_chunk(job.backend, x, job.place_weights(sample_weight, len(x)))], extent, dtype)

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
        results = self.map(step, *args)
        return results[0] if len(results) == 1 else self.backend.xp.concatenate(results)

    def whole(self) -> Chunk:
        """Return the one chunk that `place` made."""
        (chunk,) = self.chunks
        return chunk

    def whole_if_resident(self) -> Chunk | None:
        """Return all the rows as one chunk, if that is how the backend holds them just now."""
        return self.chunks[0] if len(self.chunks) == 1 else None

    def whole_for_seeding(self) -> Chunk | None:
        """Return all the rows as one chunk, or None where they are too many.

        Their size alone decides, so that memory cannot change a start. Where they do not fit, it raises `MemoryError`.
        """
        return self.whole_if_resident()

    def as_centers(self, values: Array) -> Array:
        """Round values to the dtype of results, and hand them over in the dtype that primitives want."""
        return self.backend.asarray(self.backend.asarray(values, self.dtype), self.center_dtype)

    @cached_property
    def fixed_point(self) -> FixedPoint:
        """The format in which these rows add up exactly."""
        precision = np.finfo(self.dtype).nmant + 1
        return FixedPoint.covering(self.n_rows, self.extent, precision, self._weight_extent)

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
        moments = self.total(_column_moments)
        mean = moments.sums / self.n_rows
        mean_square = moments.squares / self.n_rows
        return self.backend.asarray(moments.pivot + mean), np.maximum(mean_square - mean * mean, 0.0)


class OutOfCoreRows(ChunkedRows):
    """Rows that are reached through steps alone. A subclass says how, and then calls this to check them in one pass."""

    resident = False

    def __init__(self, job: Job, x: Array, weighted: bool, beside: Array | None) -> None:
        self.backend = job.backend
        self.n_rows, self.n_features = x.shape
        self.weighted = weighted
        self.dtype = result_dtype(x, beside)
        self.center_dtype = result_dtype(x)

        extents, weight_extents, backend_names = zip(*self.map(_check), strict=True)
        self.extent = workable(reduce(Extent.union, extents), "X")
        self._weight_extent = workable_weights(reduce(Extent.union, weight_extents)) if weighted else None
        self.backend_name = "+".join(sorted(set(backend_names)))
        if _needs_float64(job, x, self.extent, beside) and self.center_dtype != np.float64:
            self.center_dtype = np.float64
            self._widen()

    def whole_if_resident(self) -> Chunk | None:
        return None

    def _widen(self) -> None:
        """Make the chunks float64 from now on."""
        raise NotImplementedError


def _needs_float64(job: Job, x: Array, extent: Extent, beside: Array | None) -> bool:
    """Check `beside`, and tell whether it or the rows are float64, or have squares that float32 cannot hold."""
    if beside is not None:
        _, other = job.place_beside(x, beside, "the array of centres")
        extent = extent.union(other)
    return result_dtype(x, beside) == np.float64 or not extent.bounded


class _ColumnMoments(NamedTuple):
    """Sums of the gaps from a pivot, and of their squares. A row as pivot keeps them small where the mean is large."""

    pivot: NDArray[np.float64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    n_rows: int

    def __add__(self, other: _ColumnMoments) -> _ColumnMoments:  # type: ignore[override]
        """Move the other's sums to this pivot, and add them."""
        gap = other.pivot - self.pivot
        sums = other.sums + other.n_rows * gap
        squares = other.squares + gap * (2 * other.sums + other.n_rows * gap)
        return _ColumnMoments(self.pivot, self.sums + sums, self.squares + squares, self.n_rows + other.n_rows)


# Steps that run on one chunk.


def compute_rowwise(chunk: Chunk, job: Job, compute: Callable[..., Array], args: tuple[Any, ...]) -> Array:
    """Do a chunk's share of `chunking.rowwise`."""
    return compute(job.from_row(chunk.start), chunk.x, *args)


def _check(chunk: Chunk) -> tuple[Extent, Extent | None, str]:
    extent = finite_extent(chunk.backend, chunk.x, "X", chunk.start)
    weights = None if chunk.weights is None else weight_extent(chunk.backend, chunk.weights, chunk.start)
    return extent, weights, chunk.backend.name


def _weight_extent(chunk: Chunk) -> Extent:
    return chunk.backend.linalg.extent(chunk.weights)


def _column_moments(chunk: Chunk) -> _ColumnMoments:
    pivot = to_host(chunk.dense_rows(slice(0, 1)))[0].astype(np.float64)
    sums, squares = chunk.column_moments(chunk.backend.asarray(pivot))
    return _ColumnMoments(pivot, to_host(sums), to_host(squares), len(chunk.x))
