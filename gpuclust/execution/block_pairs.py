"""Rows that must all be compared with one another, on a backend that may not hold them all.

They are cut into blocks, of which any two fit. A method runs on each pair of blocks as it would on all the rows, and
merges the answers. Rows that fit are the one-block case.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from gpuclust.backends import numpy_backend
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.execution.job import Job, finite_extent
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.cells import FLOATS
from gpuclust.inputs.metrics.space import Space

Result = TypeVar("Result")

MOST_BLOCKS = 1000  # The pairs grow as its square.


class BlockedRows(NamedTuple):
    """The rows `x`, as they were read, cut every `height` rows."""

    job: Job
    space: Space
    x: Array
    height: int

    @property
    def is_whole(self) -> bool:
        return self.height >= len(self.x)

    @property
    def blocks(self) -> list[slice]:
        return blocks(len(self.x), self.height)

    def pairs(self) -> Iterator[tuple[slice, ...]]:
        """Yield each two blocks, and each block alone. Any one block is paired with the others in their order."""
        every = self.blocks
        for number, last in enumerate(every):
            for first in every[:number]:
                yield first, last
            yield (last,)

    def rows(self, *choices: slice | Array) -> Array:
        """Return these rows, end to end, as floats that have yet to be placed."""
        rows = np.concatenate([self.x[choice] for choice in choices]) if len(choices) > 1 else self.x[choices[0]]
        return rows if rows.dtype in FLOATS else rows.astype(np.float64)

    def check(self, name: str) -> None:
        """Find a fault before the long work begins, and while the rows still have their numbers."""
        for block in self.blocks:
            job = self.job.from_row(block.start)
            rows = job.move(self.rows(block), result_dtype(self.x))
            finite_extent(job.backend, rows, name, block.start)
            if self.space.coordinates is not None:
                self.space.coordinates(job, rows, name)


def in_blocks(job: Job, space: Space, x: Array, compute: Callable[[BlockedRows], Result], name: str = "X") -> Result:
    """Return what `compute` makes of the largest blocks that fit. If memory runs out, it starts over with smaller."""
    n = len(x)
    if not (job.may_stream and isinstance(x, np.ndarray)):
        return compute(BlockedRows(job, space, x, n))
    least = -(-n // MOST_BLOCKS)
    height = _fitting_height(job, space, x)
    checked = False
    while True:
        blocked = BlockedRows(job, space, x, max(least, min(height, n)))
        try:
            if not (blocked.is_whole or checked):
                blocked.check(name)
                checked = True
            return compute(blocked)
        except MemoryError as error:
            if blocked.height == least:
                raise MemoryError(
                    f"The {job.backend.name} backend has too little memory for this job, even with {name} cut into "
                    f"blocks of {least:,} row(s). {error}"
                ) from None
            height = blocked.height // (3 if blocked.is_whole else 2)  # Two halves would be the whole again.


def _fitting_height(job: Job, space: Space, x: Array) -> int:
    n, d = x.shape
    row_bytes = d * np.dtype(result_dtype(x)).itemsize
    copies = 3 * row_bytes  # The rows, a sorted copy and the filter's.
    coordinates = 16 * d if space.copies else 0  # Two float64 copies.
    fitting = job.backend.free_memory() // (copies + coordinates + 64)  # And a few numbers for each row.
    if fitting >= n:
        return n
    fitting_on_host = numpy_backend().free_memory() // (2 * row_bytes)  # It joins each pair.
    return min(fitting, fitting_on_host) // 2
