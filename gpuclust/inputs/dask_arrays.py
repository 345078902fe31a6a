"""Dask's arrays and data frames, as arrays of floats in chunks of whole rows."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.inputs.cells import FLOATS


def as_dask_floats(collection: Any, name: str) -> Array:
    """Return a Dask array of floats with known chunk sizes, cut along its first axis alone."""
    if hasattr(collection, "to_dask_array"):
        dtypes = collection.dtypes.items() if collection.ndim == 2 else [(collection.name, collection.dtype)]
        kinds = {column: getattr(dtype, "numpy_dtype", dtype) for column, dtype in dtypes}
        for column, dtype in kinds.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {column!r} of {name} has dtype {dtype}. Drop it, or encode it as numbers.")
        narrow = all(dtype == np.float32 for dtype in kinds.values())
        collection = collection.astype(np.float32 if narrow else np.float64).to_dask_array()
    if not isinstance(collection, da.Array) or collection.dtype.kind not in "biuf":
        found = f"{type(collection).__name__} of {getattr(collection, 'dtype', 'objects')}"
        raise ValueError(f"{name} must be a Dask array or data frame of real numbers; got a Dask {found}.")
    array = collection if collection.dtype in FLOATS else collection.astype(np.float64)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array
