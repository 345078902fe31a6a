"""Rows that must meet one another, on a backend that may not hold them all.

They are cut into portions, of which any two fit. A method runs on each pair of portions as it would on all the rows,
and merges the answers. Rows that fit are the one-portion case.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import numpy_backend
from gpuclust.backends.protocol import Array
from gpuclust.execution.job import Job, finite_extent
from gpuclust.execution.rows import Result
from gpuclust.inputs.arrays import as_rows, refuse_dask, result_dtype
from gpuclust.inputs.cells import FLOATS
from gpuclust.inputs.host_metrics import made_dense
from gpuclust.inputs.metrics import TABLE_METRICS, Space, read_rows

MOST_PORTIONS = 1000  # The pairs grow as its square.


def mapped_rows(X: Any) -> Array:
    """Do as `as_rows` does, but leave a memmap as it is."""
    refuse_dask(X, "X")
    return as_rows(X, chunked=isinstance(X, np.memmap))


def read_mapped(name: str, parameters: dict[str, Any], X: Any, Y: Any = None) -> tuple[Array, Array, dict[str, Any]]:
    """Do as `read_rows` does, but leave a memmap `X` as it is, and make sparse rows dense."""
    if name in TABLE_METRICS or not isinstance(X, np.memmap):
        return read_rows(name, parameters, made_dense(X), made_dense(Y))
    x = mapped_rows(X)
    return x, *read_rows(name, parameters, x[:1], made_dense(Y))[1:]


class Portions(NamedTuple):
    """The rows `x`, as they were read, cut every `height` rows."""

    job: Job
    space: Space
    x: Array
    height: int

    @property
    def whole(self) -> bool:
        return self.height >= len(self.x)

    @property
    def parts(self) -> list[slice]:
        return [slice(start, min(start + self.height, len(self.x))) for start in range(0, len(self.x), self.height)]

    def pairs(self) -> Iterator[tuple[slice, ...]]:
        """Yield each two parts, and each part alone. Any one part meets the others in their order."""
        parts = self.parts
        for number, last in enumerate(parts):
            yield from ((first, last) for first in parts[:number])
            yield (last,)

    def rows(self, *choices: slice | Array) -> Array:
        """Return these rows, end to end, as floats that have yet to be placed."""
        rows = np.concatenate([self.x[choice] for choice in choices]) if len(choices) > 1 else self.x[choices[0]]
        return rows if rows.dtype in FLOATS else rows.astype(np.float64)

    def check(self, name: str) -> None:
        """Find a fault before the long work begins, and while the rows still have their numbers."""
        for part in self.parts:
            job, rows = self.job.from_row(part.start), self.rows(part)
            rows = job.move(rows, result_dtype(rows))
            finite_extent(job.backend, rows, name, part.start)
            if self.space.coordinates is not None:
                self.space.coordinates(job, rows, name)


def in_portions(job: Job, space: Space, x: Array, compute: Callable[[Portions], Result], name: str = "X") -> Result:
    """Return what `compute` makes of the largest portions that fit. If memory runs out, it starts over with smaller."""
    n, d = x.shape
    if not (job.may_stream and isinstance(x, np.ndarray)):
        return compute(Portions(job, space, x, n))
    # The rows, a sorted copy and the filter's; coordinates, which take two float64 copies; and some numbers each.
    row_bytes = d * np.dtype(result_dtype(x)).itemsize
    each, least = 3 * row_bytes + 16 * d * (space.coordinates is not None) + 64, -(-n // MOST_PORTIONS)
    height, checked = job.backend.free_memory() // each, False
    if height < n:
        height = min(height, numpy_backend().free_memory() // (2 * row_bytes)) // 2  # The host joins each pair.
    while True:
        portions = Portions(job, space, x, max(least, min(height, n)))
        try:
            if not (portions.whole or checked):
                portions.check(name)
                checked = True
            return compute(portions)
        except MemoryError as error:
            if portions.height == least:
                raise MemoryError(
                    f"The {job.backend.name} backend has too little memory for this job, even with {name} cut into "
                    f"portions of {least:,} row(s). {error}"
                ) from None
            height = portions.height // (3 if portions.whole else 2)  # Two halves would be the whole again.
