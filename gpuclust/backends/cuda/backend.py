"""The `Backend` of one GPU. A family is imported when it is first asked for."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.cuda import placing, staging
from gpuclust.backends.cuda.launch import Device
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array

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


class CudaBackend:
    name = "cuda"
    row_dtypes: tuple[type, ...] = (np.float16, np.float32, np.float64)
    block_side = 4096  # A block keeps the GPU busy.

    def __init__(self, device: Device) -> None:
        self.device, self.xp = device, device.xp

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        if isinstance(array, self.xp.ndarray):
            return placing.from_device(self.device, array, dtype)
        array = np.asarray(array)
        return placing.from_host(self.device, array, array.dtype if dtype is None else np.dtype(dtype))

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        return placing.to_host(self.device, array, out)

    def pieces(self, parts: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
        return staging.pieces(self.xp, parts, dtype)

    def free_memory(self) -> int:
        return self.device.free_memory()

    @cached_property
    def decomposition(self) -> Decomposition:
        from gpuclust.backends.cuda.decomposition import CudaDecomposition

        return CudaDecomposition(self.device)

    @cached_property
    def bisection(self) -> Bisection:
        from gpuclust.backends.cuda.bisection import CudaBisection

        return CudaBisection(self.device)

    @cached_property
    def distances(self) -> Distances:
        from gpuclust.backends.cuda.distances import CudaDistances

        return CudaDistances(self.device)

    @cached_property
    def fuzzy(self) -> Fuzzy:
        from gpuclust.backends.cuda.fuzzy import CudaFuzzy

        return CudaFuzzy(self.device)

    @cached_property
    def linkage(self) -> Linkage:
        from gpuclust.backends.cuda.linkage import CudaLinkage

        return CudaLinkage(self.device)

    @cached_property
    def lloyd(self) -> Lloyd:
        from gpuclust.backends.cuda.lloyd import CudaLloyd

        return CudaLloyd(self.device)

    @cached_property
    def medoids(self) -> Medoids:
        from gpuclust.backends.cuda.medoids import CudaMedoids

        return CudaMedoids(self.device)

    @cached_property
    def mixtures(self) -> Mixtures:
        from gpuclust.backends.cuda.mixtures import CudaMixtures

        return CudaMixtures(self.device)

    @cached_property
    def quality(self) -> Quality:
        from gpuclust.backends.cuda.quality import CudaQuality

        return CudaQuality(self.device)

    @cached_property
    def neighbors(self) -> Neighbors:
        from gpuclust.backends.cuda.neighbors import CudaNeighbors

        return CudaNeighbors(self.device)

    @cached_property
    def seeding(self) -> Seeding:
        from gpuclust.backends.cuda.seeding import CudaSeeding

        return CudaSeeding(self.device)

    @cached_property
    def splinters(self) -> Splinters:
        from gpuclust.backends.cuda.splinters import CudaSplinters

        return CudaSplinters(self.device)

    @cached_property
    def sparse(self) -> Sparse:
        from gpuclust.backends.cuda.sparse import CudaSparse

        return CudaSparse(self.device)

    @cached_property
    def sums(self) -> Sums:
        from gpuclust.backends.cuda.sums import CudaSums

        return CudaSums(self.device)
