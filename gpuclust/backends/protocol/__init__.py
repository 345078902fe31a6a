"""What an algorithm may ask of a backend.

Primitives come in *families*. A family is a protocol in this package and a module of the same name in each
backend. Primitives trust their arguments, which `gpuclust.data` has checked:

- Arrays belong to the backend, are C-contiguous and finite, and may be read-only. Inputs are never written.
- Rows `x` have shape (n, d), with 1 <= n < 2**31 and d >= 1, and one of the backend's `row_dtypes`.
  On the CPU, those of k-means (`lloyd`, `seeding`, `sums`, and Euclidean `nearest`, `paired` and `matrix` with a `y`)
  may also be integers of under 64 bits. They count as float64.
- What rows are compared with (`y`, `centers`) is float64 if `x` is, and otherwise float32.
- Rows narrower than float64 are `Extent.bounded`, so a filter needs only a tiny absolute term for underflow.
  Primitives that return distances from a tile (`matrix`, `condensed`, `memberships`) get `Extent.moderate` ones.
- Weights are float64, non-negative and of shape (n,), or None for all ones. Labels are int32.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from collections.abc import Generator, Sequence

    from numpy.typing import DTypeLike, NDArray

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

Array: TypeAlias = Any
"""A NumPy array or a CuPy array, as the backend has it."""


class BackendUnavailableError(RuntimeError):
    """The backend cannot run here. The message names what is missing."""


class Backend(Protocol):
    """Arrays in one kind of memory, and the families of primitives that work on them."""

    name: str
    row_dtypes: tuple[type, ...]
    block_side: int  # Of the squares in which `xp` goes quickest through a large matrix and its transpose.

    @property
    def xp(self) -> Any:
        """NumPy or CuPy, for small glue. Only the names that the tests' stand-in for CuPy lists may be used."""

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """Bring a host array, or one of this backend's, here in C order. Copies only if it must."""

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return one of this backend's arrays as a NumPy array, or copy it into a C-contiguous `out` of its shape."""

    def pieces(self, parts: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
        """Bring parts of a host array here, one by one. A piece lasts only until the next one is asked for."""

    def free_memory(self) -> int:
        """Return the bytes that new arrays can take."""

    @property
    def decomposition(self) -> Decomposition: ...

    @property
    def bisection(self) -> Bisection: ...

    @property
    def distances(self) -> Distances: ...

    @property
    def fuzzy(self) -> Fuzzy: ...

    @property
    def linkage(self) -> Linkage: ...

    @property
    def lloyd(self) -> Lloyd: ...

    @property
    def medoids(self) -> Medoids: ...

    @property
    def neighbors(self) -> Neighbors: ...

    @property
    def mixtures(self) -> Mixtures: ...

    @property
    def quality(self) -> Quality: ...

    @property
    def seeding(self) -> Seeding: ...

    @property
    def splinters(self) -> Splinters: ...

    @property
    def sparse(self) -> Sparse: ...

    @property
    def sums(self) -> Sums: ...
