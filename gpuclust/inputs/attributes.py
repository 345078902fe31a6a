"""Reading a model's fitted arrays. A user may have replaced them, and kernels trust the shapes that they are given."""

from __future__ import annotations

from typing import Any

from sklearn.exceptions import NotFittedError

from gpuclust.backends.protocol import Array
from gpuclust.inputs.arrays import as_floats, result_dtype


def fitted_array(model: Any, name: str, *shape: int | None) -> Array:
    """Return an attribute as float32 or float64, wherever it lies. An axis of None may have any length."""
    if (value := getattr(model, name, None)) is None:
        raise NotFittedError(f"This {type(model).__name__} has no {name}. Call 'fit' first.")
    array = as_floats(value, name)
    lengths_agree = all(n in (None, found) for n, found in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or not lengths_agree:
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"{name} has shape {array.shape}, but X and the rest of the model call for {wanted}.")
    return array.astype(result_dtype(array), copy=False)


def fitted_rows(model: Any, name: str, n_features: int) -> Array:
    """Return an attribute that new rows are compared with, such as centres."""
    rows = fitted_array(model, name, None, n_features)
    if not len(rows):
        raise ValueError(f"{name} has no rows.")
    return rows
