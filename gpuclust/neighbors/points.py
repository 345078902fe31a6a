"""The way in for the density methods: dense or sparse rows, or precomputed distances, behind one index."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from gpuclust.backends import host_neighbors, to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Finish
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import as_rows
from gpuclust.inputs.coordinates import check_lengths
from gpuclust.inputs.host_metrics import foreign_matrix, host_job, is_foreign, made_dense
from gpuclust.inputs.matrices import as_stored, warn_if_distances
from gpuclust.inputs.metrics import (
    EXACT_METRICS,
    MANHATTAN,
    Space,
    metric_name,
    read_new_rows,
    read_rows,
    read_training_rows,
    resolve,
)
from gpuclust.inputs.precomputed import Rounding, check_square, place_graph
from gpuclust.neighbors.index import IndexedRows, distances_of, fingerprints, search_work

_ROUNDOFFS = 1024  # Of a sum. They cover several of its distance, under any power in use.
_COPIED_AT_ONCE = 2**25  # Values. More would keep Ctrl-C waiting.
_AS_GIVEN = Space(MANHATTAN)  # Its sums are its distances.
_SPARSE_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine")
_FEWEST_SPARSE_COLUMNS, _MOST_FILLED = 256, 1 / 32  # Narrower or fuller rows are searched sooner if they are dense.


class Points(NamedTuple):
    """Indexed rows, and the space in which the index's sums become distances. `dtype` is that of the input."""

    job: Job
    space: Space
    indexed: IndexedRows
    dtype: np.dtype

    @classmethod
    def place(cls, name: str, parameters: dict[str, Any], x: Any, kept: int = 1) -> Points:
        """Index rows that `read` has returned. `kept` is as for `IndexedRows`."""
        if name == "precomputed":
            return cls._given(x, square=True)
        if sparse.issparse(x):
            return cls._of_sparse(name, x, x)
        job = Job(x, search_work(x, x), exact=name in EXACT_METRICS)
        space = resolve(job, name, parameters, x)
        indexed = IndexedRows.of(job.backend, space.place(job, x)[0], space.metric, kept, overwrite=space.copies)
        return cls(job, space, indexed, x.dtype)

    @classmethod
    def meet(cls, name: str, parameters: dict[str, Any], x: Any, old: Any) -> Meeting:
        """Index the `old` rows that a model has kept, for the rows `x` from `read_new` to search."""
        if name == "precomputed":
            points = cls._given(x, square=False)
            return Meeting(points, points.indexed.index.x, np.arange(x.shape[0], dtype=np.int32))
        old = old if sparse.issparse(old) else as_rows(old, "The model's rows")
        if old.shape[1] != x.shape[1]:
            raise ValueError(f"X has {x.shape[1]} features, but the rows that the model holds have {old.shape[1]}.")
        if sparse.issparse(old) and name in _SPARSE_METRICS:
            points = cls._of_sparse(name, old, x)
            sums = _place_sparse(points.job, name, x)
            return Meeting(points, sums, np.arange(x.shape[0], dtype=np.int32))
        x, old = made_dense(x), made_dense(old)
        job = Job(x, search_work(x, old), exact=name in EXACT_METRICS)
        space = resolve(job, name, parameters, x, old)
        x, old = space.place(job, x, old)
        points = cls(job, space, IndexedRows.of(job.backend, old, space.metric, overwrite=space.copies), x.dtype)
        x = job.move(x, old.dtype)
        return Meeting(points, x, job.backend.neighbors.arrange(x))

    @classmethod
    def _given(cls, matrix: Any, square: bool) -> Points:
        job = host_job(matrix)
        index = host_neighbors().matrix_index(_place_matrix(job, matrix, square))
        return cls(job, _AS_GIVEN, IndexedRows(job.backend, index, _AS_GIVEN.metric, index.order), matrix.dtype)

    @classmethod
    def _of_sparse(cls, name: str, rows: Any, asking: Any) -> Points:
        """Index sparse rows. Results are to be like the rows that are `asking`."""
        job = host_job(asking)
        space, rows = resolve(job, name, {}, rows), _place_sparse(job, name, rows)
        index = host_neighbors().csr_index(rows, space.metric)
        return cls(job, space, IndexedRows(job.backend, index, space.metric, index.order), asking.dtype)

    @property
    def is_given(self) -> bool:
        return self.space is _AS_GIVEN

    def distances(self, sums: Array) -> Array:
        return distances_of(self.job.backend.xp, sums, self.space.metric)

    def bound(self, radius: float) -> float:
        """Return the largest sum within a radius. A distance that was given, or that we report, is within itself."""
        if self.is_given:
            return self.space.bound(as_stored(radius, self.dtype))
        bound = self.space.bound(radius)
        if self.space.metric.finish not in (Finish.ROOT, Finish.ARC) or bound > 1e300:
            return bound
        # Powers and arcs of whole arrays can round differently from those of one number.
        sums = (np.float64(bound).view(np.int64) + np.arange(_ROUNDOFFS)).view(np.float64)
        return float(sums[to_host(self.distances(self.job.move(sums))) <= radius].max(initial=bound))

    def fingerprints(self) -> Array:
        """Return a uint64 for each position that depends on its row's values alone."""
        x = self.indexed.index.x
        if sparse.issparse(x):
            x = x @ np.random.default_rng(0).random((x.shape[1], 1))
        return fingerprints(self.job.backend, x)


class Meeting(NamedTuple):
    """New rows `x`, and the order in which they should search the old `points`."""

    points: Points
    x: Array
    rows: Array

    def deliver(self, labels: Array) -> Array:
        """Return the labels of `x[rows]` in the order of `x`."""
        job = self.points.job
        out = job.backend.xp.empty(len(self.rows), np.int64)
        out[self.rows] = labels
        return job.deliver(out)


def read(X: Any, metric: Any, parameters: dict[str, Any], model: BaseEstimator | None = None) -> tuple[str, dict, Any]:
    """Return the arguments of `Points.place`. A model that is being fitted has the columns recorded on it."""
    if is_foreign(metric):
        if model is not None:
            validate_data(model, X, skip_check_array=True)
        return "precomputed", {}, foreign_matrix(metric, parameters, X)
    name = metric_name(metric, parameters)
    if name == "precomputed" or _stays_sparse(name, X):
        x = _as_matrix(X)
        if model is not None:
            validate_data(model, x, skip_check_array=True)
    elif model is not None:
        x, parameters = read_training_rows(model, name, parameters, made_dense(X))
        warn_if_distances(name, x)
    else:
        x, _, parameters = read_rows(name, parameters, made_dense(X))
    return name, parameters, x


def read_new(model: BaseEstimator, name: str, parameters: dict[str, Any], X: Any) -> Any:
    """Return rows that have the columns which a model was fitted on, or distances to all its training rows."""
    if is_foreign(model.metric):
        raise ValueError(f"predict needs one of the built-in metrics; got {model.metric!r}.")
    if name != "precomputed" and not _stays_sparse(name, X):
        return read_new_rows(model, name, parameters, made_dense(X))
    validate_data(model, matrix := _as_matrix(X), skip_check_array=True, reset=False)
    return matrix


def as_reported(distances: Array, given: np.dtype) -> Array:
    """Return float64 distances in the precision of the input. Rounding up lets each serve as a radius that holds it."""
    if given not in (np.float32, np.float16):
        return distances
    narrow = distances.astype(np.float32)
    narrow.view(np.int32)[...] += narrow < distances  # The next float up has the next bits.
    return narrow


def rows_of(x: Any, rows: Array) -> Any:
    """Return a copy of some dense or sparse rows."""
    if sparse.issparse(x):
        return x[rows]
    if not isinstance(x, np.ndarray) or x.size <= _COPIED_AT_ONCE:
        return x.take(rows, axis=0)
    out, step = np.empty((len(rows), *x.shape[1:]), x.dtype), max(1, _COPIED_AT_ONCE // 32 // x[0].size)
    for start in range(0, len(rows), step):
        out[start : start + step] = x[rows[start : start + step]]
    return out


def _stays_sparse(name: str, X: Any) -> bool:
    """Rows that are not finite are made dense too, to be named or labelled as dense ones are."""
    if not sparse.issparse(X) or name not in _SPARSE_METRICS or X.ndim != 2 or X.shape[1] < _FEWEST_SPARSE_COLUMNS:
        return False
    return X.nnz < _MOST_FILLED * X.shape[0] * X.shape[1] and bool(np.isfinite(X.tocsr().data).all())


def _place_sparse(job: Job, name: str, x: Any) -> Any:
    """Check rows, and return them as a canonical CSR array of float64, in the coordinates of their metric."""
    x = sparse.csr_array(x if sparse.issparse(x) else job.place(x, "X")[0], dtype=np.float64, copy=True)
    x.check_format()  # Compiled code trusts the indices.
    x.sum_duplicates()
    if x.nnz:
        job.place(x.data, "X")
    if name == "cosine":
        check_lengths(job, lengths := np.sqrt((x * x).sum(axis=1)), "X")
        x.data /= np.repeat(lengths, np.diff(x.indptr))
    return x


def _as_matrix(X: Any) -> Any:
    if not sparse.issparse(X):
        return as_rows(X)
    return check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], input_name="X")


def _place_matrix(job: Job, matrix: Any, square: bool) -> Any:
    """Check distances, which may be infinite. A square sparse matrix gains a diagonal where it has none."""
    if not sparse.issparse(matrix):
        return place_graph(job, matrix, square=square)
    if square:
        check_square(matrix)
    entries = matrix.tocoo()
    if entries.data.min(initial=0) < 0 and (negative := entries.data < -Rounding.of(entries.data).entry).any():
        where = f"row {entries.row[negative.argmax()]}, column {entries.col[negative.argmax()]}"
        raise ValueError(f"Negative values in data: the precomputed distance at {where} is below zero.")
    diagonal = np.arange(matrix.shape[0] if square else 0, dtype=entries.row.dtype)
    places = np.append(entries.row, diagonal), np.append(entries.col, diagonal)
    return sparse.csr_array((np.append(entries.data.clip(0), np.zeros(len(diagonal))), places), matrix.shape)
