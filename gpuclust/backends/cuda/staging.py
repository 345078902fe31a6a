"""Host rows on their way to the GPU, through pinned memory.

Three things happen at once. While the caller's kernels read one piece, the bus carries the next from its pinned
buffer, and the host's threads fill the other pinned buffer with the piece after that. The slowest sets the pace.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.numpy import threads
from gpuclust.backends.protocol import Array

_WORK_PER_BYTE = 4  # In the units of `threads`. One core copies at a fraction of the bus's rate.


def pieces(cupy: Any, parts: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
    """Do as `Backend.pieces` says."""
    shape = (max(1, *map(len, parts)), *parts[0].shape[1:])
    pinned = [_pinned(cupy, shape, dtype) for _ in parts[:2]]
    buffers = [cupy.empty(shape, dtype) for _ in parts[:2]]
    kernels, bus = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)

    def fill(i: int) -> NDArray[Any]:
        source, target = parts[i], pinned[i % 2][: len(parts[i])]
        shares = threads.split(len(source), _WORK_PER_BYTE * target[:1].nbytes)
        threads.run(lambda share: np.copyto(target[share], source[share], "unsafe"), shares)
        return target

    def send(i: int) -> tuple[Array, Any]:
        staged = filling.pop(i).result()
        piece = buffers[i % 2][: len(staged)]
        bus.wait_event(kernels.record())  # Kernels may still be reading the piece that this one replaces.
        piece.set(staged, stream=bus)
        return piece, bus.record()

    with ThreadPoolExecutor(1, "gpuclust-staging") as host:
        filling = {i: host.submit(fill, i) for i in range(len(pinned))}
        try:
            coming = send(0)
            for i in range(len(parts)):
                piece, arrival = coming
                if i + 1 < len(parts):
                    coming = send(i + 1)
                arrival.synchronize()  # Now the piece is whole, and its pinned buffer is free.
                if i + 2 < len(parts):
                    filling[i + 2] = host.submit(fill, i + 2)
                yield piece
        finally:
            bus.synchronize()  # No copy may outlive its buffers.


def _pinned(cupy: Any, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """CuPy pools this memory, so only the first pass pays for pinning it."""
    size = int(np.prod(shape))
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize), dtype, size).reshape(shape)
