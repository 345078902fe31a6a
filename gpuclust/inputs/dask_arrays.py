"""Dask's arrays and data frames, as arrays of floats in blocks of whole rows."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.inputs.cells import FLOATS


def as_dask_floats(collection: Any, name: str) -> Array:
    """Return a Dask array of floats with known block sizes, cut along its first axis alone."""
    if hasattr(collection, "to_dask_array"):
        collection = _frame_to_array(collection, name)
    if not isinstance(collection, da.Array) or collection.dtype.kind not in "biuf":
        found = f"{type(collection).__name__} of {getattr(collection, 'dtype', 'objects')}"
        raise ValueError(f"{name} must be a Dask array or data frame of real numbers; got a Dask {found}.")
    array = collection if collection.dtype in FLOATS else collection.astype(np.float64)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def empty_frame_like(frame: Any) -> Any:
    """Return a pandas frame with a Dask frame's column names and no rows, for scikit-learn to read the names from."""
    import pandas as pd

    return pd.DataFrame(columns=list(frame.columns))


def _frame_to_array(frame: Any, name: str) -> Array:
    """Convert a Dask data frame or series, whose dtypes may be pandas's nullable ones."""
    declared = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    dtypes = {column: getattr(dtype, "numpy_dtype", dtype) for column, dtype in declared}
    for column, dtype in dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"Column {column!r} of {name} has dtype {dtype}. Drop it, or encode it as numbers.")
    all_float32 = all(dtype == np.float32 for dtype in dtypes.values())
    return frame.astype(np.float32 if all_float32 else np.float64).to_dask_array()
