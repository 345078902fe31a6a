"""Checks of what a density model has kept. A user may have replaced it, and kernels trust their indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends import as_cupy, is_on_device
from gpuclust.backends.protocol import Array


def fitted_integers(model: Any, name: str, least: int, end: int) -> Array:
    """Return a one-dimensional attribute, wherever it lies, whose values must be in `range(least, end)`."""
    value = getattr(model, name)
    array = as_cupy(value) if is_on_device(value) else np.asarray(value)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a list of integers; got shape {array.shape} and dtype {array.dtype}.")
    if array.size and not least <= int(array.min()) <= int(array.max()) < end:
        raise ValueError(
            f"{name} runs from {int(array.min())} to {int(array.max())}, but the rest of the model allows only "
            f"{least} to {end - 1}. Fit it again."
        )
    return array.astype(np.int64, copy=False)


def check_same_count(counts: dict[str, int]) -> None:
    """The keys say what was counted."""
    if len(set(counts.values())) > 1:
        found = " and ".join(f"{count:,} {what}" for what, count in counts.items())
        raise ValueError(f"The model does not hold together: there are {found}. Fit it again.")
