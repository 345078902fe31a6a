"""Sparse input, and a view of a backend under which the k-means primitives take it.

The view is written once, over each backend's few sparse primitives. So the algorithms need not know that their
rows are sparse, and give the bytes that the same rows would give if they were dense, bar the last digits of inertia.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.csr import UNSURE, CsrRows
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Finish, Metric

_PAIRS_AT_ONCE = 2**20


def to_scipy(x: CsrRows) -> Any:
    """Return the rows as a CSR array on the host."""
    starts, ends, columns, values = map(to_host, (x.starts, x.ends, x.columns, x.values))
    rows, entries = _entries(np, starts, ends)
    return scipy.sparse.csr_array((values[entries], (rows, columns[entries])), shape=x.shape)


def dense(backend: Backend, x: Array) -> Array:
    """Return rows as a dense array, whichever way they are held."""
    if not isinstance(x, CsrRows):
        return x
    out, (rows, entries) = backend.xp.zeros(x.shape, x.dtype), _entries(backend.xp, x.starts, x.ends)
    out[rows, x.columns[entries]] = x.values[entries]
    return out


def _entries(xp: Any, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the row and the place of each value that these rows hold."""
    running = xp.cumsum(ends - starts)
    numbers = xp.arange(int(running[-1]) if len(running) else 0)
    rows = xp.searchsorted(running, numbers, side="right")
    return rows, numbers + (ends - running)[rows]


class _Forwarding:
    """Passes on whatever a subclass does not define."""

    def __init__(self, backend: Any, inner: Any) -> None:
        self._backend, self._inner, self._xp = backend, inner, backend.xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class SparseView(_Forwarding):
    """A `Backend` whose `distances` (Euclidean), `lloyd`, `seeding` and `sums` take `CsrRows` too."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, backend)
        self.pairwise, self.linalg = _Distances(backend, backend.pairwise), _Sums(backend, backend.linalg)
        self.centroids = _Lloyd(self, backend.centroids)

    def asarray(self, x: Array, dtype: DTypeLike | None = None) -> Array:
        move = self._backend.asarray
        if not isinstance(x, CsrRows):
            return move(x, dtype)
        return CsrRows(move(x.starts), move(x.ends), move(x.columns), move(x.values, dtype), x.width)

    def pieces(self, parts: Sequence[Array], dtype: DTypeLike) -> Generator[Array, None, None]:
        if not isinstance(parts[0], CsrRows):
            yield from self._backend.pieces(parts, dtype)
            return
        dtypes = {"starts": np.int64, "ends": np.int64, "columns": np.int32, "values": dtype}
        with ExitStack() as stack:
            fields = [
                stack.enter_context(closing(self._backend.pieces([getattr(part, name) for part in parts], kind)))
                for name, kind in dtypes.items()
            ]
            for starts, ends, columns, values in zip(*fields, strict=True):
                yield CsrRows(starts, ends, columns, values, parts[0].width)


class _Distances(_Forwarding):
    def argmin(self, x: CsrRows, y: Array, metric: Metric) -> Array:
        xp, labels = self._xp, self._backend.centroids.csr_argmin(x, y)
        (unsure,) = xp.nonzero(labels == UNSURE)
        exact, step = self._stored(y, x.dtype) if len(unsure) else None, max(1, _PAIRS_AT_ONCE // len(y))
        for start in range(0, len(unsure), step):
            rows = unsure[start : start + step]
            sums = self._backend.centroids.csr_distances(x[rows], y)
            ceilings = xp.where(sums == UNSURE, np.inf, sums).min(axis=1, keepdims=True) * (1 + 3e-9 + x.width * 1e-15)
            i, j = xp.nonzero(sums <= ceilings)
            sums.fill(np.inf)
            sums[i, j] = self._backend.centroids.csr_reference(x[rows[i]], exact[j])  # type: ignore[index]
            labels[rows] = sums.argmin(axis=1).astype(np.int32)
        return labels

    def matrix(self, x: Array, y: Array, metric: Metric, dtype: DTypeLike) -> Array:
        if not isinstance(x, CsrRows):
            return self._inner.matrix(x, y, metric, dtype)
        sums = self._backend.centroids.csr_distances(x, y)
        unsure = self._xp.flatnonzero(sums == UNSURE)
        self._settle(sums.reshape(-1), unsure, x[unsure // len(y)], y, unsure % len(y))
        return (self._xp.sqrt(sums, out=sums) if metric.finish == Finish.SQRT else sums).astype(dtype, copy=False)

    def paired(self, x: CsrRows, y: Array, index: Array, metric: Metric) -> Array:
        sums = self._backend.centroids.csr_paired(x, y, index)
        (unsure,) = self._xp.nonzero(sums == UNSURE)
        self._settle(sums, unsure, x[unsure], y, index[unsure])
        return sums

    def _settle(self, sums: Array, places: Array, x: CsrRows, y: Array, index: Array) -> None:
        if len(places):
            used, index = self._xp.unique(index, return_inverse=True)
            sums[places] = self._backend.centroids.csr_reference(x, self._stored(y[used], x.dtype)[index])

    def _stored(self, y: Array, dtype: DTypeLike) -> CsrRows:
        """Drop the centres' zeros, which add nothing to a reference sum. Ties are commonest among sparse seeds."""
        xp, (k, width) = self._xp, y.shape
        places = xp.flatnonzero(y != 0)
        offsets = xp.searchsorted(places, xp.arange(k + 1) * width).astype(np.int64)
        columns, values = (places % width).astype(np.int32), y.reshape(-1)[places].astype(dtype)
        return CsrRows(offsets[:-1], offsets[1:], columns, values, width)


class _Sums(_Forwarding):
    def extent(self, x: Array) -> Extent:
        if isinstance(x, CsrRows):
            return self._inner.extent(x.values) if x.size else Extent(0.0, np.inf)
        return self._inner.extent(x)

    def column_moments(self, x: CsrRows, pivot: Array) -> tuple[Array, Array]:
        """For all the rows of a matrix, and not a choice of them."""
        if not x.size:
            return -pivot * len(x), pivot * pivot * len(x)
        gaps = x.values - pivot[x.columns]
        counts, first, second = (self._xp.bincount(x.columns, w, x.width) for w in (None, gaps, gaps * gaps))
        return first - pivot * (len(x) - counts), second + pivot * pivot * (len(x) - counts)


class _Lloyd(_Forwarding):
    def sums_by_label(self, x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
        if not isinstance(x, CsrRows):
            return self._inner.sums_by_label(x, weights, labels, k, fixed)
        sums = self._xp.zeros((k, fixed.limbs, x.width + 1), np.int64)
        self._backend.centroids.csr_transfer(x, weights, self._xp.full(len(x), -1, np.int32), labels, fixed, sums)
        return sums

    def plusplus(self, x: CsrRows, weights: Array | None, first: int) -> _Seeds:
        return _Seeds(self._backend, x, weights, first)

    def assignment(self, x: CsrRows, weights: Array | None, fixed: FixedPoint) -> _Assignment:
        return _Assignment(self._backend, x, weights, fixed)

    def minibatch_update(self, x: CsrRows, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
        self._backend.centroids.csr_minibatch_update(x, weights, labels, centers, counts)


class _Assignment:
    """Keeps no bounds: sparse rows lie about as far from every centre, so few would settle."""

    def __init__(self, view: Backend, x: CsrRows, weights: Array | None, fixed: FixedPoint) -> None:
        self._view, self._x, self._weights, self._fixed = view, x, weights, fixed
        self.labels: Array = None
        self._sums: Array = None

    def update(self, centers: Array) -> Array:
        view, before = self._view, self.labels
        self.labels = view.pairwise.argmin(self._x, centers, SQEUCLIDEAN)
        if before is None or len(self._sums) != len(centers):
            self._sums = view.centroids.sums_by_label(self._x, self._weights, self.labels, len(centers), self._fixed)
        else:
            view.centroids.csr_transfer(self._x, self._weights, before, self.labels, self._fixed, self._sums)
        return self._sums


class _Seeds:
    def __init__(self, view: Backend, x: CsrRows, weights: Array | None, first: int) -> None:
        self._view, self._x, self._first = view, x, first
        self._weights = view.xp.ones(len(x)) if weights is None else weights
        self._closest = self._to(view.xp.full(1, first, np.int32))[:, 0]

    def draw(self, uniforms: Array) -> Array:
        xp, running = self._view.xp, self._view.xp.cumsum(self._closest * self._weights)
        drawn = xp.searchsorted(running, uniforms * running[-1], side="right")
        return xp.where(drawn < len(running), drawn, self._first).astype(np.int32)

    def add_best(self, candidates: Array) -> Array:
        xp, trials = self._view.xp, self._to(candidates)
        xp.minimum(trials, self._closest[:, None], out=trials)
        best = int(xp.stack([(trial * self._weights).sum() for trial in trials.T]).argmin())
        self._closest = trials[:, best].copy()
        return candidates[best : best + 1]

    def _to(self, rows: Array) -> Array:
        return self._view.pairwise.matrix(self._x, dense(self._view, self._x[rows]), SQEUCLIDEAN, np.float64)
