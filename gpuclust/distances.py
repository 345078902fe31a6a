"""Distances between rows, and reductions over them that never store the matrix."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.block_pairs import Portions, in_portions, mapped_rows, read_mapped
from gpuclust.execution.chunking import rowwise
from gpuclust.execution.job import Job
from gpuclust.execution.selection import falls_back
from gpuclust.inputs.arrays import as_pair, as_rows, result_dtype
from gpuclust.inputs.host_metrics import foreign_matrix, host_job, is_foreign
from gpuclust.inputs.metrics import EXACT_METRICS, Space, metric_name, resolve
from gpuclust.inputs.parameters import check_number
from gpuclust.inputs.precomputed import as_distances, check_square, place_precomputed

_WITHOUT_THE_MATRIX = "Work on slices of X, or use pairwise_distances_argmin_min or radius_counts, which store none."


@falls_back
def pairwise_distances(
    X: Any, Y: Any = None, metric: Any = "euclidean", *, n_jobs: int | None = None, **parameters: Any
) -> Array:
    """Return the (n, m) distances from the rows of `X` to the rows of `Y`, or of `X` itself.

    `parameters` are the metric's: `p` and `w` for minkowski, `VI` for mahalanobis, `categorical` and `ranges` for
    gower. Gower and hamming take tables with text and missing cells. `n_jobs` has no effect.

    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    metric, parameters = _without_options(metric, parameters)
    if is_foreign(metric):
        return host_job(X).deliver(foreign_matrix(metric, parameters, X, None if Y is X else Y))
    name = metric_name(metric, parameters)
    if name == "precomputed":
        job, matrix = _precomputed(X, Y)
        return job.deliver(matrix)
    x, y, parameters = read_mapped(name, parameters, X, None if Y is X else Y)
    n, m = len(x), len(x if y is None else y)
    job, dtype = _job(x, y, values_a_row=m), result_dtype(x, y)
    job.require_answers(n * m * np.dtype(dtype).itemsize, f"A matrix of {n:,} × {m:,} distances", _WITHOUT_THE_MATRIX)
    space = resolve(job, name, parameters, x, y)
    if not job.may_stream:
        return job.deliver(space.matrix(job, x, y, dtype))
    if y is None:
        return in_portions(job, space, x, _square)
    return rowwise(job, x, (dtype, (m,)), _rows_of_matrix, y, space, dtype)


@falls_back
def pdist(X: Any, metric: Any = "euclidean", *, out: Array | None = None, **parameters: Any) -> Array:
    """Return the n(n − 1)/2 distances between the rows of `X`, in SciPy's condensed order.

    >>> pdist([[0, 0], [3, 4], [0, 1]], "manhattan")
    array([7., 1., 6.])
    """
    if is_foreign(metric):
        name, x = "foreign", foreign_matrix(metric, parameters, X)
    else:
        name = metric_name(metric, parameters)
        x, _, parameters = read_mapped(name, parameters, X)
    n, dtype = len(x), result_dtype(x)
    n_pairs = n * (n - 1) // 2
    if out is not None and (out.shape != (n_pairs,) or out.dtype.kind != "f"):
        raise ValueError(f"out must hold {n_pairs} floats; got shape {out.shape} and dtype {out.dtype}.")
    if name in ("precomputed", "foreign"):
        job, matrix = _precomputed(x, None) if name == "precomputed" else (host_job(X), x)
        distances = job.backend.xp.concatenate([matrix[i, i + 1 :] for i in range(n)])
    else:
        job = _job(x, None, values_a_row=len(x) / 2)
        job.require_answers(n_pairs * np.dtype(dtype).itemsize, f"A list of {n_pairs:,} distances", _WITHOUT_THE_MATRIX)
        distances = in_portions(job, resolve(job, name, parameters, x), x, _condensed)
    if out is None:
        return job.deliver(distances)
    out[...] = job.deliver(distances)
    return out


@falls_back
def pairwise_distances_argmin_min(
    X: Any, Y: Any, *, axis: int = 1, metric: Any = "euclidean", metric_kwargs: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    """Return, for each row of `X`, the index of the nearest row of `Y` (the lowest on ties) and the distance to it.

    With `axis=0`, `X` and `Y` change places.

    >>> pairwise_distances_argmin_min([[0, 0], [9, 4]], [[6, 0], [0, 1]])
    (array([1, 0]), array([1., 5.]))
    """
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1; got {axis!r}.")
    metric, parameters = _without_options(metric, metric_kwargs or {})
    if is_foreign(metric):
        matrix = pairwise_distances(X, Y, metric, **parameters)
        return matrix.argmin(axis=axis), matrix.min(axis=axis)
    name = metric_name(metric, parameters)
    if name == "precomputed":
        job, matrix = _precomputed(X, Y)
        return job.deliver(matrix.argmin(axis=axis)), job.deliver(matrix.min(axis=axis))
    if Y is None:
        raise ValueError("Y must hold the rows to choose among; got None.")
    x, y, parameters = read_mapped(name, parameters, X, Y)
    job, dtype = _job(x, y, values_a_row=2, exact=name in EXACT_METRICS), result_dtype(x, y)
    space = resolve(job, name, parameters, x, y)
    if axis == 0:
        for rows, called in (x, "X"), (y, "Y"):  # Before they change names.
            in_portions(job, space, rows, partial(Portions.check, name=called), called)
        x, y = y, x
    if job.may_stream:
        nearest, distances = rowwise(job, x, (np.float64, (2,)), _nearest_table, y, space).T
    else:
        nearest, distances = _nearest(job, x, y, space)
    return job.deliver(nearest.astype(np.intp)), job.deliver(distances.astype(dtype, "C", copy=False))


@falls_back
def fuzzy_memberships(X: Any, centers: Any, m: float = 2.0) -> Array:
    """Return the (n, k) memberships of fuzzy c-means: 1 / Σ_p (d_j / d_p)^(2/(m − 1)), for Euclidean d.

    Each row adds up to 1. A row that lies on centres is shared equally among them.

    >>> fuzzy_memberships([[1], [3]], centers=[[0], [3]])
    array([[0.8, 0.2],
           [0. , 1. ]])
    """
    m = check_number(m, "m", 1, strict=True)
    x = mapped_rows(X)
    return memberships_of(x, as_pair(x[:1], as_rows(centers, "centers"), "centers")[1], m)


def memberships_of(x: Array, centers: Array, m: float) -> Array:
    """Do as `fuzzy_memberships` does, for arguments that have been read."""
    n, k = len(x), len(centers)
    job, dtype = _job(x, centers, values_a_row=k), result_dtype(x, centers)
    job.require_answers(
        n * k * np.dtype(dtype).itemsize, f"A matrix of {n:,} × {k:,} memberships", "Work on slices of X."
    )
    return rowwise(job, x, (dtype, (k,)), _memberships, centers.astype(np.float64) if m < 1.1 else centers, m, dtype)


def _without_options(metric: Any, parameters: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Take out scikit-learn's options for Euclidean distance: `squared`, and norms that only save it work."""
    if metric not in ("euclidean", "l2"):
        return metric, parameters
    rest = {key: parameters[key] for key in parameters if key not in ("squared", "X_norm_squared", "Y_norm_squared")}
    return "sqeuclidean" if parameters.get("squared") else metric, rest


def _rows_of_matrix(job: Job, x: Array, y: Array, space: Space, dtype: type) -> Array:
    def side_by_side(portions: Portions) -> Array:
        blocks = [space.matrix(job, x, portions.rows(part), dtype) for part in portions.parts]
        return blocks[0] if portions.whole else job.backend.xp.concatenate(blocks, axis=1)

    return in_portions(job, space, y, side_by_side, "Y")


def _upper_blocks(portions: Portions) -> Iterator[tuple[slice, slice, Array]]:
    """Yield the rows, the columns and the distances of the blocks on and above the diagonal."""
    job, space, x, _ = portions
    for pair in portions.pairs():
        rows, columns = portions.rows(pair[0]), portions.rows(pair[1]) if len(pair) == 2 else None
        yield pair[0], pair[-1], job.deliver(space.matrix(job, rows, columns, result_dtype(x)))


def _square(portions: Portions) -> Array:
    if portions.whole:
        return next(_upper_blocks(portions))[2]
    out: Array = np.empty((len(portions.x),) * 2, result_dtype(portions.x))
    for rows, columns, block in _upper_blocks(portions):
        out[rows, columns], out[columns, rows] = block, block.T
    return out


def _condensed(portions: Portions) -> Array:
    job, space, x, _ = portions
    if portions.whole:
        placed = space.place(job, portions.rows(slice(None)), for_values=True)[0]
        return job.backend.pairwise.condensed(placed, space.metric, result_dtype(x))
    out: Array = np.empty(len(x) * (len(x) - 1) // 2, result_dtype(x))
    for rows, columns, block in _upper_blocks(portions):
        for i, line in enumerate(block, rows.start):
            before, first = i * len(x) - (i + 1) * (i + 2) // 2, max(columns.start, i + 1)
            out[before + first : before + columns.stop] = line[first - columns.start :]
    return out


def _nearest(job: Job, x: Array, y: Array, space: Space) -> tuple[Array, Array]:
    x, y = space.place(job, x, y)
    nearest = job.backend.pairwise.argmin(x, y, space.metric)
    return nearest, job.backend.pairwise.paired(x, y, nearest, space.metric)


def _nearest_table(job: Job, x: Array, y: Array, space: Space) -> Array:
    """Return a row of index and distance for each row. Float64 holds any index."""

    def search(portions: Portions) -> Array:
        first, *rest = portions.parts
        nearest, distances = _nearest(job, x, portions.rows(first), space)
        for part in rest:  # The winners so far run again, and first, so that the reference settles each tie.
            winners = np.unique(to_host(nearest))
            nearest, distances = _nearest(job, x, portions.rows(winners, part), space)
            nearest = job.move(np.r_[winners, part]).take(nearest)
        return job.backend.xp.stack([nearest, distances]).T

    return in_portions(job, space, y, search, "Y")


def _memberships(job: Job, x: Array, centers: Array, m: float, dtype: type) -> Array:
    return job.backend.soft.memberships(*job.place_pair(x, centers, "centers", for_values=True), m, dtype)


def _job(x: Array, y: Array | None, values_a_row: float, exact: bool = True) -> Job:
    out_bytes = len(x) * values_a_row * x.dtype.itemsize
    return Job(x, x.size * len(x if y is None else y), out_bytes=out_bytes, exact=exact)


def _precomputed(X: Any, Y: Any) -> tuple[Job, Array]:
    matrix = as_distances(X)
    if Y is not None and len(Y) != matrix.shape[1]:
        raise ValueError(f'With metric="precomputed", X needs a column for each of the {len(Y)} rows of Y.')
    if Y is None:
        check_square(matrix)
    job = Job(matrix, work=0)
    return job, place_precomputed(job, matrix, square=False)  # It is handed back, so any diagonal will do.
