"""Bottom-up hierarchies from points, a condensed matrix or a square one."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.distances import pdist
from gpuclust.execution.job import Job
from gpuclust.execution.selection import falls_back
from gpuclust.hierarchy.leaf_order import optimally_ordered
from gpuclust.hierarchy.merging import Edges, matrix_pays, merge_matrix, merge_rows
from gpuclust.inputs.arrays import as_floats, as_rows
from gpuclust.inputs.host_metrics import is_foreign
from gpuclust.inputs.matrices import NOT_POINTS, condensed_rows, looks_like_distances, place_condensed, place_square
from gpuclust.inputs.metrics import metric_name, read_rows, resolve
from gpuclust.inputs.mixed_columns import is_table
from gpuclust.inputs.parameters import check_choice, check_flag
from gpuclust.neighbors import spanning_tree
from gpuclust.neighbors.index import search_work
from gpuclust.progress import Report, progress
from gpuclust.sequential.dendrogram import linkage_matrix

METHODS = {method.name.lower(): method for method in Method}
_FEW_FEATURES = 8
# As timed on a CPU: merging centres, in searches of all the rows; and updating a stored cost, in multiply-adds.
_SEARCHES, _WORK_A_COST = 3, 400
_WAY_OUT = "On many points, single, ward, centroid and median linkage need no matrix; or cluster a sample of the rows."


@falls_back
def linkage(
    X: Any,
    method: str = "single",
    metric: Any = None,
    optimal_ordering: bool = False,
    *,
    verbose: bool = False,
    **parameters: Any,
) -> Array:
    """Merge the two nearest clusters until one is left, and return SciPy's (n − 1, 4) linkage matrix.

    Parameters
    ----------
    X : points of shape (n, d), a condensed matrix of shape (n(n − 1)/2,), or a square matrix
    method : "single", "complete", "average", "weighted", "ward", "centroid" or "median"
        The last three are defined for Euclidean distances only.
    metric : str, callable or None
        "precomputed" for a square matrix. None is Euclidean, but refuses points that look like a distance matrix.
        A callable is given two rows. `parameters` are the metric's, as for `pairwise_distances`.
    optimal_ordering : bool
        Have SciPy turn the branches so that neighbouring leaves are close. That takes up to cubic time.
    verbose : bool
        Show a progress bar.

    Examples
    --------
    >>> linkage([[0], [1], [5]], "complete")
    array([[0., 1., 1., 2.],
           [2., 3., 5., 3.]])
    """
    chosen = METHODS[check_choice(method, "method", METHODS)]
    ordered = check_flag(optimal_ordering, "optimal_ordering")
    name = "foreign" if is_foreign(metric) else metric_name("euclidean" if metric is None else metric, parameters)
    is_read_later = issparse(X) if name == "precomputed" else name in ("gower", "hamming") and is_table(X)
    x = X if is_read_later else as_floats(X, "X")
    learned = parameters
    if getattr(x, "ndim", 2) == 1:
        name = "condensed"
    elif name == "foreign":
        check_metric(chosen, str(metric))
        x = as_rows(x)
        x, name = pdist(X if callable(metric) else x, metric, **parameters), "condensed"
    else:
        x, _, learned = read_rows(name, parameters, x)
        if metric is None and looks_like_distances(x):
            raise ValueError(f'{NOT_POINTS}, or metric="euclidean" if not.')

    with progress(check_flag(verbose, "verbose")) as report:
        job, edges = agglomerate(x, chosen, name, learned, report)
    matrix = linkage_matrix(*edges)
    if ordered:
        matrix = optimally_ordered(matrix, to_host(x if name == "condensed" else pdist(X, name, **parameters)))
    return job.deliver(matrix)


def agglomerate(x: Array, method: Method, name: str, parameters: dict[str, Any], report: Report) -> tuple[Job, Edges]:
    """Build the hierarchy of rows that `read_rows` returned, or of distances if `name` is "condensed"."""
    if name in ("condensed", "precomputed"):
        return _from_distances(x, method, report)
    check_metric(method, name)
    check_two_rows(x)
    # A matrix and centres break ties differently, so the shape alone chooses between them, and never free memory.
    if not method.has_centers or matrix_pays(*x.shape):
        return _from_pairs(x, method, name, parameters, report)
    # With few features, a CPU's search tree makes one merge sooner than a GPU can be asked to.
    sequential = not method.is_reducible and x.shape[1] <= _FEW_FEATURES
    job = Job(x, 0 if sequential else _SEARCHES * search_work(x, x))
    return job, merge_rows(job.backend, job.place_pair(x, None)[0], method, report)


def check_metric(method: Method, name: str) -> None:
    if method.has_centers and name not in ("euclidean", "precomputed"):
        raise ValueError(f"{method.name.capitalize()} linkage works only with the euclidean metric; got {name}.")


def check_two_rows(x: Array) -> int:
    if len(x) < 2:
        raise ValueError(f"X has {len(x)} sample(s) (shape={x.shape}) while a minimum of 2 is required.")
    return len(x)


def _from_pairs(x: Array, method: Method, name: str, parameters: dict[str, Any], report: Report) -> tuple[Job, Edges]:
    n = len(x)
    job = Job(x, search_work(x, x) if method == Method.SINGLE else n * (x.size + _WORK_A_COST * n))
    if method != Method.SINGLE:
        _require_matrix(job, method, n, "Free some memory." if method.has_centers else _WAY_OUT)
    space = resolve(job, name, parameters, x)
    if method == Method.SINGLE:
        placed = space.place(job, x)[0]
        return job, Edges(*spanning_tree.spanning_tree(job, placed, space.metric, report, overwrite=space.copies))
    metric = SQEUCLIDEAN if method.has_centers else space.metric
    costs = job.backend.pairwise.matrix(job.move(space.place(job, x)[0], np.float64), None, metric, np.float64)
    return job, merge_matrix(job.backend, costs, method, report)


def _from_distances(x: Array, method: Method, report: Report) -> tuple[Job, Edges]:
    n = condensed_rows(len(x)) if x.ndim == 1 else check_two_rows(x)
    job = Job(x, 30 * n * n)
    rows = job.backend.xp.arange(n, dtype=np.int64)
    if x.ndim == 1:
        values, starts = place_condensed(job, x), rows * n - (rows + 1) * (rows + 2) // 2
    else:
        values, starts = place_square(job, x).reshape(-1), rows * n
    values = job.move(values, np.promote_types(values.dtype, np.float32))
    if method == Method.SINGLE:
        return job, Edges(*spanning_tree.span_matrix(job.backend, values, starts, report))
    _require_matrix(job, method, n, _WAY_OUT)
    costs = job.backend.linkage.unfold(values, starts, method.has_centers)
    return job, merge_matrix(job.backend, costs, method, report)


def _require_matrix(job: Job, method: Method, n: int, way_out: str) -> None:
    job.require(8 * n * n, f"The matrix for {method.name.lower()} linkage of {n:,} rows", way_out)
