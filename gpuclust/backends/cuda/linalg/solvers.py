"""cuSOLVER's solvers, with their failures raised."""

from __future__ import annotations

from contextlib import AbstractContextManager

from gpuclust.backends.cuda.runtime.launch import Device
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import QrMode


def solve(device: Device, a: Array, b: Array) -> Array:
    with _raising():
        return device.xp.linalg.solve(a, b)


def qr(device: Device, matrix: Array, mode: QrMode) -> Array:
    with _raising():
        return device.xp.linalg.qr(matrix, mode=mode)


def svd(device: Device, matrix: Array) -> tuple[Array, Array, Array]:
    with _raising():
        return device.xp.linalg.svd(matrix, full_matrices=False)


def eigenpairs(device: Device, matrix: Array, count: int) -> tuple[Array, Array]:
    try:
        with _raising():
            values, vectors = device.xp.linalg.eigh(matrix)
    except RuntimeError as error:
        if "CUSOLVER_STATUS_INVALID_VALUE" not in str(error):  # Its answer to a workspace past 32-bit sizes.
            raise
        raise ValueError(
            f"cuSOLVER cannot decompose a matrix of {len(matrix):,} rows in full. Ask for fewer components, or "
            "use the CPU."
        ) from error
    return values[::-1][:count].copy(), device.xp.ascontiguousarray(vectors.T[::-1][:count])


def _raising() -> AbstractContextManager[object]:
    """By default CuPy does not look at cuSOLVER's status."""
    import cupyx

    return cupyx.errstate(linalg="raise")
