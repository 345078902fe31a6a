"""Arrays on their way to the GPU and back, through pinned memory.

On the way up, three things happen at once. While the caller's kernels read one chunk, the bus carries the next from
its pinned buffer, and the host's threads fill the other pinned buffer with the chunk after that. On the way down, the
threads empty one buffer while the bus fills the other. The slowest sets the pace.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.numpy.runtime.parallel import parallel_map, split
from gpuclust.backends.protocol import Array


def upload(cupy: Any, chunks: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
    """Bring host arrays to the GPU, one by one. Each lasts only until the next is asked for."""
    shape = (max(1, *map(len, chunks)), *chunks[0].shape[1:])
    pinned = [_pinned(cupy, shape, dtype) for _ in chunks[:2]]
    buffers = [cupy.empty(shape, dtype) for _ in chunks[:2]]
    kernels = cupy.cuda.get_current_stream()
    bus = cupy.cuda.Stream(non_blocking=True)

    def fill(i: int) -> NDArray[Any]:
        return _copy(pinned[i % 2][: len(chunks[i])], chunks[i])

    def send(i: int) -> tuple[Array, Any]:
        staged = filling.pop(i).result()
        chunk = buffers[i % 2][: len(staged)]
        bus.wait_event(kernels.record())  # Kernels may still be reading the chunk that this one replaces.
        chunk.set(staged, stream=bus)
        return chunk, bus.record()

    with ThreadPoolExecutor(1, "gpuclust-staging") as host:
        filling = {i: host.submit(fill, i) for i in range(len(pinned))}
        try:
            coming = send(0)
            for i in range(len(chunks)):
                chunk, arrival = coming
                if i + 1 < len(chunks):
                    coming = send(i + 1)
                arrival.synchronize()  # Now the chunk is whole, and its pinned buffer is free.
                if i + 2 < len(chunks):
                    filling[i + 2] = host.submit(fill, i + 2)
                yield chunk
        finally:
            bus.synchronize()  # No copy may outlive its buffers.


def download(cupy: Any, source: Array, target: NDArray[Any], size: int) -> None:
    """Copy a flat device array into a flat host array, `size` values at a time."""
    ranges = blocks(len(source), size)
    stream = cupy.cuda.get_current_stream()
    pinned = [_pinned(cupy, (block.stop - block.start,), source.dtype) for block in ranges[:2]]

    def fetch(i: int) -> tuple[NDArray[Any], Any]:
        chunk = source[ranges[i]]
        return chunk.get(stream, out=pinned[i % 2][: len(chunk)], blocking=False), stream.record()

    try:
        coming = fetch(0)
        for i, block in enumerate(ranges):
            staged, arrival = coming
            if i + 1 < len(ranges):
                coming = fetch(i + 1)
            arrival.synchronize()
            _copy(target[block], staged)
    except BaseException:
        stream.synchronize()  # No copy may outlive its buffers.
        raise


def _copy(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    ranges = split(len(source), tuning.COPY_WORK_PER_BYTE * target[:1].nbytes)
    parallel_map(lambda rows: np.copyto(target[rows], source[rows], "unsafe"), ranges)
    return target


def _pinned(cupy: Any, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """CuPy pools this memory, so only the first pass pays for pinning it."""
    size = int(np.prod(shape))
    memory = cupy.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, size).reshape(shape)
