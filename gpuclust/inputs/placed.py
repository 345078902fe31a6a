"""A `Dissimilarity` on its backend: a matrix of distances, which is either worked out from rows or was given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.metrics.space import Space

_GATHERED_VALUES = 2**21


class Distances(Protocol):
    """The matrix is never stored whole unless `matrix` is called. Indices are the backend's arrays."""

    @property
    def job(self) -> Job: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> type:
        """The narrowest float that holds these distances."""

    @property
    def parameters(self) -> dict[str, Any]:
        """The metric's, with those that were learned from the rows."""

    @property
    def is_stored(self) -> bool:
        """Whether `matrix` needs no memory."""

    def as_dtype(self, dtype: DTypeLike) -> Self:
        """Widen rows that are compared with one another, so that their distances are worked out in this dtype."""

    def among(self, members: Array) -> Self:
        """Keep these rows, and the same columns."""

    def between(self, rows: Array | None, columns: Array | None) -> Self:
        """Keep these rows and these columns. None keeps all."""

    def matrix(self, dtype: DTypeLike) -> Array:
        """Return all the distances, which the caller must not write to."""

    def argmin(self) -> Array:
        """Return each row's nearest column as an int32, the lowest on ties."""

    def paired(self, rows: Array | None, columns: Array) -> Array:
        """Return the float64 distances from `rows[i]` to the int32 `columns[i]`."""


@dataclass(frozen=True)
class RowDistances:
    """From the rows `x` to the rows `y`, or to themselves. Both are in the coordinates where `metric` applies."""

    job: Job
    space: Space
    x: Array
    y: Array | None
    dtype: type

    is_stored = False

    @property
    def metric(self) -> Metric:
        return self.space.metric

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.x), len(self.x if self.y is None else self.y)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.space.parameters

    def as_dtype(self, dtype: DTypeLike) -> Self:
        return replace(self, x=self.job.move(self.x, dtype))

    def among(self, members: Array) -> Self:
        return replace(self, x=self.x.take(members, axis=0))

    def between(self, rows: Array | None, columns: Array | None) -> Self:
        x = self.x if rows is None else self.x.take(rows, axis=0)
        return replace(self, x=x, y=self._columns(columns))

    def matrix(self, dtype: DTypeLike) -> Array:
        return self.job.backend.pairwise.matrix(self.x, self.y, self.metric, dtype)

    def argmin(self) -> Array:
        return self.job.backend.pairwise.argmin(self.x, self._columns(), self.metric)

    def paired(self, rows: Array | None, columns: Array) -> Array:
        backend = self.job.backend
        y = self._columns()
        if rows is None:
            return backend.pairwise.paired(self.x, y, columns, self.metric)
        out = backend.xp.empty(len(rows))
        for block in blocks(len(rows), _GATHERED_VALUES // self.x.shape[1]):
            out[block] = backend.pairwise.paired(self.x.take(rows[block], axis=0), y, columns[block], self.metric)
        return out

    def _columns(self, chosen: Array | None = None) -> Array:
        """Rows may be float16, and what they are compared with may not."""
        y = self.x if self.y is None else self.y
        y = y if chosen is None else y.take(chosen, axis=0)
        return y.astype(result_dtype(y), copy=False)


@dataclass(frozen=True)
class MatrixDistances:
    """These `rows` and `columns` of a given matrix, or all of them. Choosing some copies no distance."""

    job: Job
    given: Array
    rows: Array | None = None
    columns: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n, m = self.given.shape
        return n if self.rows is None else len(self.rows), m if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> type:
        return result_dtype(self.given)

    @property
    def parameters(self) -> dict[str, Any]:
        return {}

    @property
    def is_stored(self) -> bool:
        return self.rows is None and self.columns is None

    def as_dtype(self, dtype: DTypeLike) -> Self:
        return self

    def among(self, members: Array) -> Self:
        return self.between(members, members)

    def between(self, rows: Array | None, columns: Array | None) -> Self:
        return replace(self, rows=_within(self.rows, rows), columns=_within(self.columns, columns))

    def matrix(self, dtype: DTypeLike) -> Array:
        if self.rows is None:
            chosen = self.given if self.columns is None else self.given.take(self.columns, axis=1)
        elif self.columns is None:
            chosen = self.given.take(self.rows, axis=0)
        else:
            chosen = self.given[self.rows[:, None], self.columns]
        return self.job.move(chosen, dtype)

    def argmin(self) -> Array:
        return self.matrix(self.given.dtype).argmin(axis=1).astype(np.int32)

    def paired(self, rows: Array | None, columns: Array) -> Array:
        rows = self.job.backend.xp.arange(len(columns)) if rows is None else rows
        return self.given[_within(self.rows, rows), _within(self.columns, columns)].astype(np.float64)


def _within(outer: Array | None, inner: Array | None) -> Array | None:
    """Return what `inner` chooses among those that `outer` has chosen."""
    if outer is None or inner is None:
        return inner if outer is None else outer
    return outer.take(inner)
