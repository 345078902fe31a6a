"""Arrays on their way to the GPU and back, through pinned memory.

On the way up, three things happen at once. While the caller's kernels read one piece, the bus carries the next from
its pinned buffer, and the host's threads fill the other pinned buffer with the piece after that. On the way down, the
threads empty one buffer while the bus fills the other. The slowest sets the pace.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.runtime.parallel import (
    parallel_map,
    split,
)
from gpuclust.backends.protocol import Array

_WORK_PER_BYTE = 4  # In the units of `threads`. One core copies at a fraction of the bus's rate.


def pieces(cupy: Any, parts: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
    """Do as `Backend.pieces` says."""
    shape = (max(1, *map(len, parts)), *parts[0].shape[1:])
    pinned = [_pinned(cupy, shape, dtype) for _ in parts[:2]]
    buffers = [cupy.empty(shape, dtype) for _ in parts[:2]]
    kernels, bus = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)

    def fill(i: int) -> NDArray[Any]:
        return _copy(pinned[i % 2][: len(parts[i])], parts[i])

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


def download(cupy: Any, source: Array, target: NDArray[Any], size: int) -> None:
    """Copy a flat device array into a flat host array, `size` values at a time."""
    parts, stream = blocks(len(source), size), cupy.cuda.get_current_stream()
    pinned = [_pinned(cupy, (part.stop - part.start,), source.dtype) for part in parts[:2]]

    def fetch(i: int) -> tuple[NDArray[Any], Any]:
        piece = source[parts[i]]
        return piece.get(stream, out=pinned[i % 2][: len(piece)], blocking=False), stream.record()

    try:
        coming = fetch(0)
        for i, part in enumerate(parts):
            staged, arrival = coming
            if i + 1 < len(parts):
                coming = fetch(i + 1)
            arrival.synchronize()
            _copy(target[part], staged)
    except BaseException:
        stream.synchronize()  # No copy may outlive its buffers.
        raise


def _copy(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    shares = split(len(source), _WORK_PER_BYTE * target[:1].nbytes)
    parallel_map(lambda share: np.copyto(target[share], source[share], "unsafe"), shares)
    return target


def _pinned(cupy: Any, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """CuPy pools this memory, so only the first pass pays for pinning it."""
    size = int(np.prod(shape))
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize), dtype, size).reshape(shape)
