"""All that we use of Dask beyond its documented collections and `Client`. It is why pyproject.toml caps its version."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any


def futures_behind(collection: Any) -> list[Any]:
    """Return the futures that hold a collection's blocks on a cluster, if it has been persisted."""
    from distributed import futures_of

    return futures_of(collection)


class WorkerAccess:
    """The data and threads of the worker that `Client.run` passes as `dask_worker`."""

    def __init__(self, dask_worker: Any) -> None:
        self._worker = dask_worker
        self.address: str = dask_worker.address
        self.n_threads: int = dask_worker.state.nthreads

    def result_of(self, key: str) -> Any:
        """Return a task's result, or None if it is not here. One that was spilled to disk is read back in."""
        return self._worker.data[key] if key in self._worker.data else None  # noqa: SIM401

    async def run_in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function on the threads that run the worker's tasks."""
        return await asyncio.get_running_loop().run_in_executor(self._worker.executor, function, *args)
