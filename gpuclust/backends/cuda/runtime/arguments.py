"""Kernel arguments, and the structs that several kernels take.

CuPy checks nothing: it passes a Python int as int64 and ignores strides. So a scalar must be a NumPy scalar, an array
must be contiguous, and a C++ struct is a `NamedTuple` whose annotations give its layout.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from gpuclust.backends.protocol import Array

Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]
Int64 = Annotated[int, np.int64]
Float32 = Annotated[float, np.float32]
Float64 = Annotated[float, np.float64]
Pointer = Annotated[Array, np.uintp]  # A device array, or None.
REALS = ("float", "double")
_NUMBERS = (int, float, np.generic)


class RowsView(NamedTuple):
    """Rows of any float width, as `core/rows.cuh` reads them."""

    data: Pointer
    n: Int32
    features: Int32
    bytes: Int32
    aligned: Int32

    @classmethod
    def of(cls, x: Array) -> RowsView:
        n, d = x.shape
        quad_alignment = min(16, 4 * x.itemsize)
        return cls(x, n, d, x.itemsize, aligned=d % 4 == 0 and x.data.ptr % quad_alignment == 0)


class MetricCodes(NamedTuple):
    core: Int32
    finish: Int32
    p: Float64


class Packed(NamedTuple):
    """The dot-product filter's copy of some rows; see `core/reduce.cuh`."""

    values: Pointer = None
    stats: Pointer = None
    max_norm: Pointer = None
    width: Int32 = 0


class Pairs(NamedTuple):
    """The pairs that a launch covers; see `core/reduce.cuh`."""

    x: RowsView
    y: RowsView
    metric: MetricCodes
    packed_x: Packed = Packed()
    packed_y: Packed = Packed()
    queue: Pointer = None
    queue_length: Pointer = None
    begin: UInt32 = 0
    limit: UInt32 = 0
    upper: Int32 = 0


class Totals(NamedTuple):
    """Fixed-point sums by label; see `centroids/fixed_sums.cuh`."""

    sums: Pointer = None
    weights: Pointer = None
    scale: Float64 = 0
    weight_scale: Float64 = 0
    radix: Float64 = 0
    limbs: Int32 = 0
    chip_limbs: UInt32 = 0
    copies: UInt32 = 1
    cells: UInt32 = 0

    @property
    def shared_bytes(self) -> int:
        return 8 * self.cells

    def on_chip(self, room: int) -> Totals:
        """Keep as many limbs as fit in `room` bytes of shared memory, and then a copy for each row of a warp."""
        k, limbs, width = self.sums.shape
        cells_per_limb = (1 + k) * width
        fitting = room // (8 * cells_per_limb)
        limbs = min(limbs, fitting)
        if not limbs:
            return self._replace(chip_limbs=0, copies=1, cells=0)
        rows_per_warp = math.ceil(32 / (width - 1))
        copies = 1
        while copies < rows_per_warp and 2 * copies * limbs <= fitting:
            copies *= 2
        return self._replace(chip_limbs=limbs, copies=copies, cells=cells_per_limb * limbs * copies)


def real(like: Any) -> str:
    """Return the variant of a kernel over `REALS` that suits an array, or a dtype."""
    return "double" if like.itemsize == 8 else "float"


def marshal(value: Any) -> Any:
    """Return an argument as CuPy passes it faithfully, or raise `TypeError`."""
    if isinstance(value, np.generic):
        return value
    if isinstance(value, tuple):
        return np.array([_record(value)], _layout(value.__class__))
    return np.uintp(0) if value is None else _checked(value)


def _checked(array: Any) -> Array:
    if not hasattr(array, "get"):
        raise TypeError(f"A kernel takes device arrays, NumPy scalars and structs; got {type(array).__name__}.")
    if not array.flags.c_contiguous:
        raise TypeError("A kernel takes only C-contiguous arrays.")
    return array


def _record(value: Any) -> Any:
    if isinstance(value, _NUMBERS):
        return value
    if isinstance(value, tuple):
        return tuple(map(_record, value))
    return 0 if value is None else _checked(value).data.ptr


@cache
def _layout(struct: Any) -> np.dtype[Any]:
    fields = []
    for name, hint in get_type_hints(struct, include_extras=True).items():
        is_struct = get_origin(hint) is not Annotated
        fields.append((name, _layout(hint) if is_struct else get_args(hint)[1]))
    return np.dtype(fields, align=True)
