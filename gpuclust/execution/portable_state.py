"""A model's attributes as they are saved or pickled: in this process's memory, wherever the fit left them."""

from __future__ import annotations

from typing import Any

from gpuclust.backends import to_host
from gpuclust.execution.dask_internals import futures_behind
from gpuclust.inputs.arrays import is_dask


def portable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Fetch arrays from a GPU or from Dask. One that went with its cluster is an error."""
    return {name: _from_dask(name, value) if is_dask(value) else to_host(value) for name, value in attributes.items()}


def _from_dask(name: str, array: Any) -> Any:
    futures = futures_behind(array)
    if any(future.cancelled() for future in futures):
        raise ValueError(
            f"The model's {name} was on a Dask cluster whose client has closed or has lost it. To keep it, save "
            "the model while the client is open. To keep all else, from which predict(X) gives the labels again, "
            f"use gpuclust.save(model, path, labels=False), or `del model.{name}` before pickling."
        )
    # The client that holds it need not be the default one.
    return array.compute(scheduler=futures[0].client if futures else None)
