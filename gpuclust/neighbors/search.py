"""Each row's neighbours: how many lie within a radius, which are nearest, and how far the k-th is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.block_pairs import Portions, in_portions, mapped_rows
from gpuclust.execution.job import Job, describe
from gpuclust.execution.rows import Result
from gpuclust.execution.selection import falls_back
from gpuclust.inputs.host_metrics import host_job, is_foreign
from gpuclust.inputs.metrics import EXACT_METRICS, TABLE_METRICS, metric_name, resolve
from gpuclust.inputs.parameters import check_count, check_number
from gpuclust.neighbors.index import IndexedRows, distances_of, search_work
from gpuclust.neighbors.points import Points, as_reported, read

NEVER_ENOUGH = 2**63 - 1
_LISTED_AT_ONCE = 2**23


class Neighbors(NamedTuple):
    distances: Array
    indices: Array


@falls_back
def radius_counts(X: Any, eps: float, *, metric: str = "euclidean", **parameters: Any) -> Array:
    """Return how many rows of `X` lie within `eps` of each row. A row counts itself, and `eps` itself is inside.

    >>> radius_counts([[0], [1], [2], [9]], eps=1)
    array([2, 3, 2, 1])
    """
    eps = check_number(eps, "eps", finite=False)
    return _search(*_read(X, metric, parameters), partial(_counts, eps), partial(_merged_counts, eps))


@falls_back
def nearest_neighbors(X: Any, k: int, *, metric: str = "euclidean", **parameters: Any) -> Neighbors:
    """Return the (n, k) distances and indices of each row's nearest other rows: nearest first, and the lowest on ties.

    >>> nearest_neighbors([[0], [1], [2], [9]], k=2).indices.tolist()
    [[1, 2], [0, 2], [1, 0], [2, 1]]
    """
    name, parameters, x = _read(X, metric, parameters)
    k = _check_k(k, x.shape[0])

    def whole(points: Points) -> Neighbors:
        (listed, sums), deliver = _lists(k, points), points.job.deliver
        return Neighbors(deliver(as_reported(points.distances(sums), points.dtype)), deliver(listed.astype(np.int64)))

    return _search(name, parameters, x, whole, partial(_merged_lists, k), kept=k + 1)


@falls_back
def k_distances(X: Any, k: int | Iterable[int], *, metric: str = "euclidean", **parameters: Any) -> Array:
    """Return each row's distance to its k-th nearest other row. A list of k gives a column for each, in one search.

    A row is a core point of DBSCAN exactly when its distance at k = min_samples − 1 is at most eps. Float32
    distances are rounded up, so that this holds when one of them is the eps.

    >>> k_distances([[0], [1], [2], [9]], k=2)
    array([2., 1., 2., 8.])
    """
    name, parameters, x = _read(X, metric, parameters)
    ks = [_check_k(one, x.shape[0]) for one in (k if np.iterable(k) else [k])]
    if not ks:
        raise ValueError("k must hold at least one number.")

    def whole(points: Points) -> Array:
        distances = points.indexed.by_row(points.distances(kth_sums(points, [one + 1 for one in ks])))
        return points.job.deliver(as_reported(distances, points.dtype))

    def merged(portions: Portions) -> Array:
        return _merged_lists(max(ks), portions).distances.take(np.subtract(ks, 1), axis=1)

    return _search(name, parameters, x, whole, merged).reshape((-1, len(ks)) if np.iterable(k) else -1)


def kth_sums(points: Points, ks: list[int]) -> Array:
    """Return, by position, a column for each k with the sum to the k-th nearest row. A row is its own first."""
    indexed, xp = points.indexed, points.job.backend.xp
    out, step = xp.empty((len(indexed), len(ks))), max(1024, _LISTED_AT_ONCE // max(ks))
    for start in range(0, len(indexed), step):
        lists = indexed.nearest(max(ks), rows=indexed.everyone[start : start + step])
        for column, k in enumerate(ks):
            out[start : start + step, column] = indexed.kth_sums(lists, k)
    return out


def _check_k(k: Any, n_rows: int) -> int:
    if check_count(k, "k") >= n_rows:
        raise ValueError(f"k={k} needs more than {k} rows, but X has {n_rows}.")
    return int(k)


def _read(X: Any, metric: Any, parameters: dict[str, Any]) -> tuple[str, dict[str, Any], Any]:
    """Do as `read` does, but leave a memmap of rows as it is."""
    if not isinstance(X, np.memmap) or is_foreign(metric) or metric in ("precomputed", *TABLE_METRICS):
        return read(X, metric, parameters)
    return metric_name(metric, parameters), parameters, mapped_rows(X)


def _search(
    name: str,
    parameters: dict[str, Any],
    x: Any,
    whole: Callable[[Points], Result],
    merged: Callable[[Portions], Result],
    kept: int = 1,
) -> Result:
    """Search one index of all the rows or, if the backend cannot hold that, merge the searches of their portions."""
    if name == "precomputed" or issparse(x):
        return whole(Points.place(name, parameters, x))

    def either(portions: Portions) -> Result:
        return whole(_indexed(portions, (slice(None),), kept)) if portions.whole else merged(portions)

    job = Job(x, search_work(x, x), exact=name in EXACT_METRICS)
    return in_portions(job, resolve(job, name, parameters, x), x, either)


def _indexed(portions: Portions, parts: tuple[slice, ...], kept: int = 1) -> Points:
    job, space, x, _ = portions
    placed = space.place(job, portions.rows(*parts))[0]
    indexed = IndexedRows.of(job.backend, placed, space.metric, kept, overwrite=space.copies)
    return Points(job, space, indexed, x.dtype)


def _counts(eps: float, points: Points) -> Array:
    job, _, indexed, _ = points
    return job.deliver(indexed.by_row(indexed.index.count_within(points.bound(eps), indexed.copies, NEVER_ENOUGH)))


def _merged_counts(eps: float, portions: Portions) -> Array:
    """Each of a portion's pairs counts the portion's own rows too, so its count alone takes off the surplus."""
    counts, repeats = np.zeros(len(portions.x), np.int64), len(portions.parts) - 1
    for pair in portions.pairs():
        counts[np.r_[pair]] += _counts(eps, _indexed(portions, pair)) * (1 if len(pair) == 2 else 1 - repeats)
    return counts


def _lists(k: int, points: Points) -> tuple[Array, Array]:
    """Return, by row, the k nearest other rows and their sums."""
    job, indexed, xp, n = points.job, points.indexed, points.job.backend.xp, points.indexed.n_rows
    job.require(44 * n * (k + 1), f"Listing {k:,} neighbours of {n:,} rows", "Lower k, or use k_distances.")
    listed, sums = map(indexed.by_row, indexed.nearest(k + 1))
    if bool((short := sums[:, -1] == np.inf).any()):
        raise ValueError(f"X holds fewer than k={k} distances to other rows in {describe(job.first_true(short))}.")
    listed = indexed.rows.take(listed)
    others = listed != xp.arange(n, dtype=np.int32)[:, None]
    others[:, k] &= ~others.all(axis=1)  # Earlier copies can crowd a row out of its own list.
    return listed[others].reshape(n, k), sums[others].reshape(n, k)


def _merged_lists(k: int, portions: Portions) -> Neighbors:
    """A row meets the portions in their order, so a stable sort by sum leaves ties to the lowest index."""
    job, space, x, _ = portions
    xp, n = job.backend.xp, len(x)
    host_job().require(20 * n * k, f"Listing {k:,} neighbours of {n:,} rows", "Lower k.")
    indices, sums = np.zeros((n, k), np.int64), np.full((n, k), np.inf)

    def take_in(pair: tuple[slice, ...], rows: Array) -> None:
        listed, found = _lists(min(k, len(rows) - 1), _indexed(portions, pair, kept=k + 1))
        if len(pair) == 2:  # Only the other portion's rows are news.
            in_first = xp.arange(len(rows)) < portions.height
            found = xp.where(in_first.take(listed) == in_first[:, None], np.inf, found)
        listed = xp.concatenate([job.move(indices[rows]), job.move(rows).take(listed)], axis=1)
        found = xp.concatenate([job.move(sums[rows]), found], axis=1)
        best = xp.argsort(found, axis=1, kind="stable")[:, :k]
        indices[rows], sums[rows] = (to_host(xp.take_along_axis(both, best, axis=1)) for both in (listed, found))

    for pair in portions.pairs():
        if len(rows := np.r_[pair]) > 1:
            take_in(pair, rows)
    for part in portions.parts:
        sums[part] = to_host(distances_of(xp, job.move(sums[part]), space.metric))
    return Neighbors(as_reported(sums, x.dtype), indices)
