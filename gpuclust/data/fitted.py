"""A model's attributes as they are saved or pickled: in this process's memory, wherever the fit left them."""

from __future__ import annotations

from typing import Any

from gpuclust.backends import to_host
from gpuclust.data.arrays import is_dask
from gpuclust.warn import warn


def portable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Fetch arrays from a GPU or from Dask. One that went with its cluster is left out, so that the rest is kept."""
    kept = {}
    for name, value in attributes.items():
        if not is_dask(value):
            kept[name] = to_host(value)
            continue
        from distributed import futures_of

        futures = futures_of(value)
        if any(future.cancelled() for future in futures):
            warn(
                f"The model is kept without {name}, which was on a Dask cluster whose client has closed or has lost "
                "it. All else is there, and predict(X) gives the labels again. To keep them, save the model while the "
                "client is open.",
            )
        else:  # The client that holds it need not be the default one.
            kept[name] = value.compute(scheduler=futures[0].client if futures else None)
    return kept
