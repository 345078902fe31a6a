"""The `Backend` of one GPU."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.runtime import placing, staging
from gpuclust.backends.cuda.runtime.launch import Device
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend


class CudaBackend(Backend):
    name = "cuda"
    row_dtypes: tuple[type, ...] = (np.float16, np.float32, np.float64)
    block_side = tuning.TRANSPOSE_BLOCK_SIDE

    def __init__(self, device: Device) -> None:
        self.device = device
        self.xp = device.xp

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        if isinstance(array, self.xp.ndarray):
            return placing.from_device(self.device, array, dtype)
        array = np.asarray(array)
        return placing.from_host(self.device, array, array.dtype if dtype is None else np.dtype(dtype))

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        return placing.to_host(self.device, array, out)

    def upload_chunks(self, chunks: Sequence[NDArray[Any]], dtype: DTypeLike) -> Generator[Array, None, None]:
        return staging.upload(self.xp, chunks, dtype)

    def free_memory(self) -> int:
        return self.device.free_memory()

    def bind(self, primitives: ModuleType) -> SimpleNamespace:
        """Each of this backend's primitives takes the device first."""
        return SimpleNamespace(**{name: partial(getattr(primitives, name), self.device) for name in primitives.__all__})
