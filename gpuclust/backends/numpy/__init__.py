"""The CPU backend: NumPy arrays, with the loops compiled by Numba.

`tiles.sweep` is the one loop over pairs of rows. It takes a *loop* (`loops.py`), which says how a pair's distance
is estimated and how far off that can be, and a *reduction*, which says what to keep. Both are written in `simd`
vectors, one row to a lane. Compiled code holds no lock and allocates nothing;
`team` spreads one kernel over the cores, and `threads` does the same for tasks written in Python.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array, Backend

if TYPE_CHECKING:
    from gpuclust.backends.protocol.bisection import Bisection
    from gpuclust.backends.protocol.decomposition import Decomposition
    from gpuclust.backends.protocol.distances import Distances
    from gpuclust.backends.protocol.fuzzy import Fuzzy
    from gpuclust.backends.protocol.linkage import Linkage
    from gpuclust.backends.protocol.lloyd import Lloyd
    from gpuclust.backends.protocol.medoids import Medoids
    from gpuclust.backends.protocol.mixtures import Mixtures
    from gpuclust.backends.protocol.neighbors import Neighbors
    from gpuclust.backends.protocol.quality import Quality
    from gpuclust.backends.protocol.seeding import Seeding
    from gpuclust.backends.protocol.sparse import Sparse
    from gpuclust.backends.protocol.splinters import Splinters
    from gpuclust.backends.protocol.sums import Sums

_COPIED_AT_ONCE = 2**17  # Values.


class NumpyBackend:
    name = "numpy"
    row_dtypes: tuple[type, ...] = (np.float32, np.float64)
    block_side = 256  # Two blocks stay in cache.
    xp: Any = np

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> NDArray[Any]:
        if isinstance(array, np.ndarray) and array.size > _COPIED_AT_ONCE:
            array = _copied_in_blocks(array, dtype)
        array = np.asarray(array, dtype, order="C")
        return array if array.flags.aligned else array.copy()

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            return array
        out[...] = array
        return out

    def pieces(self, parts: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
        return (self.asarray(part, dtype) for part in parts)

    def free_memory(self) -> int:
        from gpuclust.backends.numpy import memory

        return memory.free()

    @cached_property
    def decomposition(self) -> Decomposition:
        from gpuclust.backends.numpy import decomposition

        return decomposition

    @cached_property
    def bisection(self) -> Bisection:
        from gpuclust.backends.numpy import bisection

        return bisection

    @cached_property
    def distances(self) -> Distances:
        from gpuclust.backends.numpy import distances

        return distances

    @cached_property
    def fuzzy(self) -> Fuzzy:
        from gpuclust.backends.numpy import fuzzy

        return fuzzy

    @cached_property
    def linkage(self) -> Linkage:
        from gpuclust.backends.numpy import linkage

        return linkage

    @cached_property
    def lloyd(self) -> Lloyd:
        from gpuclust.backends.numpy import lloyd

        return lloyd

    @cached_property
    def medoids(self) -> Medoids:
        from gpuclust.backends.numpy import medoids

        return medoids

    @cached_property
    def neighbors(self) -> Neighbors:
        from gpuclust.backends.numpy import neighbors

        return neighbors

    @cached_property
    def mixtures(self) -> Mixtures:
        from gpuclust.backends.numpy import mixtures

        return mixtures

    @cached_property
    def quality(self) -> Quality:
        from gpuclust.backends.numpy import quality

        return quality

    @cached_property
    def seeding(self) -> Seeding:
        from gpuclust.backends.numpy import seeding

        return seeding

    @cached_property
    def splinters(self) -> Splinters:
        from gpuclust.backends.numpy import splinters

        return splinters

    @cached_property
    def sparse(self) -> Sparse:
        from gpuclust.backends.numpy import sparse

        return sparse

    @cached_property
    def sums(self) -> Sums:
        from gpuclust.backends.numpy import sums

        return sums


def _copied_in_blocks(array: NDArray[Any], dtype: DTypeLike | None) -> NDArray[Any]:
    """Convert on all the cores, if there is need. Rows from a data frame are transposed much sooner in cache."""
    from gpuclust.backends.numpy import threads

    if array.flags.c_contiguous and (dtype is None or array.dtype == dtype):
        return array
    out = np.empty(array.shape, array.dtype if dtype is None else dtype)
    height = max(32, _COPIED_AT_ONCE * len(array) // array.size)
    threads.run(lambda part: np.copyto(out[part], array[part], "unsafe"), threads.blocks(len(array), height))
    return out


# glibc returns freed memory to the system until it has seen one large block freed. Each round would then fault its
# scratch space in afresh, which can take as long as the round. This block is never touched.
np.empty(2**24, np.uint8)

BACKEND: Backend = NumpyBackend()
