"""The `init` and `n_init` parameters of the k-means estimators."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.execution.csr import to_scipy
from gpuclust.execution.job import Job
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.inputs.arrays import as_floats, as_rows, result_dtype, stays_integer
from gpuclust.inputs.parameters import check_choice, check_count
from gpuclust.progress import Report, silent
from gpuclust.prototype.seeding.kmeans_parallel import drawn_rows
from gpuclust.prototype.seeding.plusplus import plusplus_centers, random_centers

_SAMPLE_VALUES = 2**22  # What a callable is given of rows on Dask.


class Starts:
    """Where the runs of a fit on `x` begin. `count` is how many there are; `given` is the array passed, if any."""

    def __init__(self, init: Any, n_init: Any, x: Array, k: int, usual_random_count: int) -> None:
        self._init, self._x, self._shape, self._dtype = init, x, (k, x.shape[1]), result_dtype(x)
        named = check_choice(init, "init", ("k-means++", "random")) if isinstance(init, str) else None
        self.given = None if named or callable(init) else self._checked(init)
        if isinstance(n_init, str) and n_init == "auto":
            n_init = 1 if named == "k-means++" else usual_random_count
        count = check_count(n_init, "n_init")
        self.count = count if self.given is None else 1  # A given start always ends the same way.

    def draw(
        self, job: Job, rows: Rows, chunk: Chunk | None, rng: np.random.Generator, report: Report = silent
    ) -> Array:
        """Return centres for `rows`, chosen from those in `chunk`, or from all."""
        k, centers = self._shape[0], self.given
        among = rows if chunk is None else Rows([chunk], rows.extent, rows.dtype)
        if callable(self._init):
            x = self._x if chunk is None else chunk.x
            x = drawn_rows(rows, max(3 * k, _SAMPLE_VALUES // rows.n_features), rng) if job.on_dask else x
            x = as_floats(x, "X") if stays_integer(x) else x  # Differences of bytes would wrap around.
            x, state = to_scipy(x) if job.sparse else job.deliver(x), rng.integers(2**32)
            centers = job.place(self._checked(self._init(x, k, random_state=np.random.RandomState(state))), "init")[0]
        if centers is not None:
            return job.move(centers, rows.center_dtype)
        return random_centers(among, k, rng) if self._init == "random" else plusplus_centers(among, k, rng, report)

    def _checked(self, init: Any) -> Array:
        centers = as_rows(init, "init")
        if centers.shape != self._shape:
            raise ValueError(f"init has shape {centers.shape}, but (n_clusters, n_features) is {self._shape}.")
        return centers.astype(self._dtype)
