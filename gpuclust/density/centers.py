"""The centroid and the medoid of each of HDBSCAN's clusters."""

from __future__ import annotations

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import MISSING, Finish
from gpuclust.execution.job import Job
from gpuclust.inputs.metrics.space import Space

_CELLS = 2**22  # Distances held at once in the search for a medoid.


def members_of(labels: Array) -> list[Array]:
    """Return the rows of each cluster."""
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
    _noise, *members = np.split(order, starts)
    return members


def centroids(space: Space, x: Array, members: list[Array], weights: Array) -> Array:
    """Return the clusters' weighted means. Places are averaged on the sphere, and a table column by column."""
    rows = to_host(x)
    out = np.empty((len(members), rows.shape[1]))
    for label, some in enumerate(members):
        if space.metric.finish == Finish.ARC:
            out[label] = _mean_place(rows[some], weights[some])
        else:
            out[label] = _mean_row(rows[some], weights[some], space.parameters.get("categories", ()))
    if space.metric.finish == Finish.ARC and rows[:, 1].min() >= 0 and rows[:, 1].max() > np.pi:
        out[:, 1] %= 2 * np.pi  # These longitudes run from 0 to 2π.
    return out


def medoids(job: Job, space: Space, x: Array, members: list[Array], weights: Array) -> Array:
    """Return each cluster's row with the least weighted sum of distances to the others."""
    backend = job.backend
    placed, _ = space.place(job, x, for_values=True)
    chosen = np.empty(len(members), int)
    for label, some in enumerate(members):
        rows = backend.asarray(placed[job.move(some)], np.float64)
        shares = job.move(weights[some])
        sums = [
            backend.pairwise.matrix(rows[block], rows, space.metric, np.float64) @ shares
            for block in blocks(len(rows), _CELLS // len(rows))
        ]
        chosen[label] = some[int(backend.xp.concatenate(sums).argmin())]
    out = to_host(x)[chosen].astype(np.float64)
    return np.where(out == MISSING, np.nan, out)


def _mean_place(places: Array, weights: Array) -> tuple[float, float]:
    """Return the latitude and longitude of the mean direction, which holds across the date line and at a pole."""
    latitudes, longitudes = places.T.astype(np.float64)
    rings = np.cos(latitudes)
    directions = np.stack([rings * np.cos(longitudes), rings * np.sin(longitudes), np.sin(latitudes)])
    x, y, z = (directions * weights).sum(axis=1)
    return np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)


def _mean_row(rows: Array, weights: Array, categories: list[Array | None]) -> Array:
    """Skip empty cells, and give a column of categories its commonest code. A column with no value gets NaN."""
    mean = np.average(rows, axis=0, weights=weights)
    by_column = (rows == np.float32(MISSING)).any(axis=0)
    by_column[: len(categories)] |= np.array([known is not None for known in categories], bool)
    for column in np.flatnonzero(by_column):
        filled = rows[:, column] != MISSING
        values = rows[filled, column]
        if not len(values):
            mean[column] = np.nan
        elif categories and categories[column] is not None:
            codes, places = np.unique(values, return_inverse=True)
            mean[column] = codes[np.bincount(places, weights[filled]).argmax()]
        else:
            mean[column] = np.average(values, weights=weights[filled])
    return mean
