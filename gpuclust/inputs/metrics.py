"""Metrics by name. Each is one of the backends' few cores, after at most one change of `coordinates`.

Whatever takes a metric goes through the same steps, and so also takes tables under gower and hamming:

    name = metric_name(metric, parameters)
    x, y, parameters = read_rows(name, parameters, X, Y)    # An estimator calls `read_training_rows`.
    job = Job(x, work)
    space = resolve(job, name, parameters, x, y)            # Or `place_precomputed`.
    x, y = space.place(job, x, y)                           # Primitives take these, with `space.metric`.

A fitted model keeps `name` and `space.parameters`. That is plain data: the parameters given, and those learned from
the rows (`categories`, `ranges`, `VI`, `origin`). It also keeps any training rows that it needs as they were *read*,
not as they were placed. With these it measures new rows exactly as it measured the old:

    x = read_new_rows(model, name, kept_parameters, X)
    space = resolve(job, name, kept_parameters, x, kept_rows)

Gower with missing cells breaks the triangle inequality, so no index or bound may rely on that for `Core.GOWER`.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import EUCLIDEAN, MISSING, SQEUCLIDEAN, Core, Finish, Metric
from gpuclust.execution.job import Job, finite_extent, workable
from gpuclust.inputs import coordinates
from gpuclust.inputs.arrays import as_floats, as_pair, check_widths, new_rows, result_dtype, training_rows
from gpuclust.inputs.containers import is_frame, refuse_dask
from gpuclust.inputs.mixed_columns import encode, is_table, mark_missing
from gpuclust.inputs.parameters import check_choice, check_number
from gpuclust.inputs.precomputed import as_distances

MANHATTAN = Metric(Core.ABSOLUTE, Finish.DIVIDE)
CHEBYSHEV = Metric(Core.LARGEST, Finish.DIVIDE)
_HALF_SQUARED = Metric(Core.SQUARED, Finish.DIVIDE, 2.0)  # 1 − cos θ, for unit vectors.
_BLOCK_VALUES = 2**20

NAMES = (
    *("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation"),
    *("hamming", "jaccard", "haversine", "mahalanobis", "gower", "precomputed"),
)
TABLE_METRICS = ("gower", "hamming")  # These take text and missing cells.
# These take no power and no change of coordinates, whose last bits could settle a tie differently on another backend.
EXACT_METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming", "jaccard")
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev", "p": "minkowski"}
_PARAMETERS = {
    "minkowski": {"p", "w"},
    "mahalanobis": {"V", "VI", "origin"},
    "hamming": {"categories"},
    "gower": {"categorical", "categories", "ranges"},
}


@dataclass
class Space:
    """A metric, ready for use. Given its `parameters`, `resolve` makes the same space whatever the rows."""

    metric: Metric
    coordinates: Callable[[Job, Array, str], Array] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    spherical: bool = False  # Whether the coordinates are float64 unit vectors, which need no second check.

    @property
    def copies(self) -> bool:
        """Whether `place` returns new arrays, which the caller may then overwrite."""
        return self.coordinates is not None

    def place(self, job: Job, x: Array, y: Array | None = None, *, for_values: bool = False) -> tuple[Array, Array]:
        """Check rows and place them, as `Job.place_pair` does, in the coordinates where `metric` applies."""
        check_widths(x, y)
        if self.coordinates is not None:
            x = self.coordinates(job, job.place(x, "X")[0], "X")
            y = None if y is None else self.coordinates(job, job.place(y, "Y")[0], "Y")
        if not self.spherical:
            x, y = job.place_pair(x, y, for_values=for_values)
        if self.metric.core == Core.POWER:
            _check_powers(job, self.metric.p, x, y)
        return x, y

    def matrix(self, job: Job, x: Array, y: Array | None, dtype: type) -> Array:
        """Check and place rows, and return their distances.

        Where a few rows meet many, the float64 directions of the many would dwarf the result. So they come in blocks.
        Haversine's two columns never do.
        """
        check_widths(x, y)
        pairwise, (n, d), m = job.backend.pairwise, x.shape, len(x if y is None else y)
        change, height = self.coordinates, max(_BLOCK_VALUES // d, max(n, m) // 16, 1)
        if y is None or not (change and self.spherical) or max(n, m) < 2 * height or 2 * min(n, m) >= d:
            return pairwise.matrix(*self.place(job, x, y, for_values=True), self.metric, dtype)

        def in_blocks(rows: Array, name: str, first_row: int) -> Iterator[Array]:
            for i in range(0, len(rows), height):  # `directions` finds bad values by itself, which saves a pass.
                yield change(job.from_row(first_row + i), job.move(rows[i : i + height], result_dtype(rows)), name)

        if n > m:
            few = change(job, job.place(y, "Y")[0], "Y")
            blocks = [pairwise.matrix(many, few, self.metric, dtype) for many in in_blocks(x, "X", job.first_row)]
        else:
            few = change(job, job.place(x, "X")[0], "X")
            blocks = [pairwise.matrix(few, many, self.metric, dtype) for many in in_blocks(y, "Y", 0)]
        return job.backend.xp.concatenate(blocks, axis=0 if n > m else 1)

    def distance(self, total: float) -> float:
        """Turn a core's sum into a distance."""
        match self.metric.finish:
            case Finish.DIVIDE:
                return total / self.metric.p
            case Finish.SQRT:
                return math.sqrt(total)
            case Finish.ROOT:
                return total ** (1 / self.metric.p) if total < 1e300 else math.inf
            case Finish.ARC:
                return 2 * math.asin(min(1.0, math.sqrt(total) / 2))

    def bound(self, radius: float) -> float:
        """Return the largest sum whose distance is at most `radius`, so that primitives need take no roots."""
        bits = np.zeros(1, np.int64)  # Floats above 0 are ordered as their bits are.
        integer, total = bits.data, bits.view(np.float64).data

        def is_outside(middle: int) -> bool:
            integer[0] = middle
            return self.distance(total[0]) > radius

        integer[0] = bisect_left(range(0x7FF << 52), True, 1, key=is_outside) - 1  # Infinity's bits end the range.
        return total[0]


def metric_name(metric: Any, parameters: dict[str, Any]) -> str:
    """Return a metric's main spelling, once it and the names of its parameters are known to be valid."""
    name = check_choice(_ALIASES.get(metric, metric) if isinstance(metric, str) else metric, "metric", NAMES)
    if not isinstance(parameters, Mapping):
        raise ValueError(f"metric_params must be a dict or None; got {parameters!r}.")
    if unknown := set(parameters) - _PARAMETERS.get(name, set()):
        raise ValueError(f"The {name} metric takes no parameter {min(unknown)!r}.")
    return name


def read_rows(name: str, parameters: dict[str, Any], X: Any, Y: Any = None) -> tuple[Array, Array, dict[str, Any]]:
    """Return `X` and `Y` as `as_pair` does, and the parameters with the `categories` of any table among them.

    Under gower and hamming, text becomes codes and a table's empty cells become `MISSING`. So does NaN under gower.
    """
    if name == "precomputed":
        X = as_distances(X)
    if name not in TABLE_METRICS:
        return *as_pair(X, Y), parameters
    refuse_dask(X, "X")
    inputs = [X] if Y is None else [X, Y]
    rest = dict(parameters)
    categories, categorical = rest.pop("categories", None), rest.pop("categorical", None)
    if categories is not None or categorical is not None or any(map(is_table, inputs)):
        rows, rest["categories"] = encode(inputs, categories, categorical, exact=name == "hamming")
    else:
        rows = [mark_missing(x) if name == "gower" else x for x in as_pair(X, Y) if x is not None]
    return rows[0], None if Y is None else rows[1], rest


def read_training_rows(
    estimator: BaseEstimator, name: str, parameters: dict[str, Any], X: Any
) -> tuple[Array, dict[str, Any]]:
    """Do as `read_rows`, and record the width and column names of `X` on the estimator."""
    rows, _, parameters = read_rows(name, parameters, X)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
        return rows, parameters
    return training_rows(estimator, rows), parameters


def read_new_rows(estimator: BaseEstimator, name: str, parameters: dict[str, Any], X: Any) -> Array:
    """Return the rows of `X`, encoded as the training rows were. `parameters` are those of the fitted `Space`."""
    check_is_fitted(estimator)
    if name in TABLE_METRICS and "categories" not in parameters and is_table(X):
        parameters = {"categories": [None] * estimator.n_features_in_}  # It was fitted on numbers.
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True, reset=False)
    rows = read_rows(name, parameters, X)[0]
    return rows if is_frame(X) else new_rows(estimator, rows)


def resolve(job: Job, name: str, parameters: dict[str, Any], x: Array, y: Array | None = None) -> Space:
    """Make the space of any `metric_name` but "precomputed". Parameters left out are learned from the rows."""
    check_widths(x, y)
    n_features = x.shape[1]
    if name == "minkowski":
        return _minkowski(n_features, **parameters)
    if name == "mahalanobis":
        return _mahalanobis(job, x, y, **parameters)
    if name == "gower":
        return _gower(job, x, y, **parameters)
    if name == "hamming":
        return Space(Metric(Core.UNEQUAL, Finish.DIVIDE, float(n_features)), None, parameters)
    return _FIXED_SPACES[name]()  # A model keeps its parameters, so each gets a space of its own.


def _minkowski(n_features: int, p: Any = 2, w: Any = None) -> Space:
    p = check_number(p, "p", strict=True, finite=False)
    metric = {1: MANHATTAN, 2: EUCLIDEAN, math.inf: CHEBYSHEV}.get(p, Metric(Core.POWER, Finish.ROOT, p))
    if w is None:
        return Space(metric, partial(coordinates.stretched, 1.0) if metric.core == Core.POWER else None, {"p": p})
    w = np.array(to_host(as_floats(w, "w")), np.float64)
    if w.shape != (n_features,) or not np.all(np.isfinite(w) & (w >= 0)):
        raise ValueError(f"w must hold {n_features} finite weights, none below zero.")
    return Space(metric, partial(coordinates.stretched, np.where(w > 0, w ** (1 / p), 0)), {"p": p, "w": w})


def _check_powers(job: Job, p: float, *arrays: Array | None) -> None:
    largest = max(job.backend.linalg.extent(array).largest for array in arrays if array is not None)
    if largest and abs(p * math.log10(2 * largest)) > 280:
        raise ValueError(f"Values of {largest:.3g} to the power p={p:g} do not fit in float64. Rescale, or lower p.")


def _blocks(job: Job, x: Array, y: Array | None) -> Iterator[Array]:
    """Yield all the rows in float64, to learn from. The cuts follow from the shape alone, and so does the rounding."""
    height = max(1, _BLOCK_VALUES // x.shape[1])
    for rows, name in ((x, "X"),) if y is None else ((x, "X"), (y, "Y")):
        for start in range(0, len(rows), height):
            block = job.move(rows[start : start + height], np.float64)
            workable(finite_extent(job.backend, block, name, start), name)
            yield block


def _finite(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.array(to_host(as_floats(value, name)), np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        what = f"{shape[0]} × {shape[1]} matrix" if len(shape) == 2 else f"list of {shape[0]} numbers"
        raise ValueError(f"{name} must be a finite {what}; got shape {array.shape}.")
    return array


def _gower(job: Job, x: Array, y: Array | None, categories: Any = None, ranges: Any = None) -> Space:
    xp, n_features = job.backend.xp, x.shape[1]
    if ranges is None:
        lowest, highest = np.inf, -np.inf
        for rows in _blocks(job, x, y):
            columns = rows.T.copy() if n_features < 128 else rows.T  # NumPy is slow to reduce across short rows.
            empty = columns == MISSING
            lowest = np.minimum(lowest, to_host(xp.where(empty, np.inf, columns).min(axis=1)))
            highest = np.maximum(highest, to_host(xp.where(empty, -np.inf, columns).max(axis=1)))
        ranges = np.where(lowest <= highest, [lowest, highest], 0.0).T.copy()
    else:
        ranges = _finite(ranges, "ranges", (n_features, 2))
        if (backwards := ranges[:, 0] > ranges[:, 1]).any():
            raise ValueError(f"ranges must hold (lowest, highest), but falls for column {backwards.argmax()}.")
    learned = {"ranges": ranges}
    if categories is not None:
        ranges[[known is not None for known in categories]] = 0, 1  # Codes stay at least 1 apart.
        learned["categories"] = categories
    return Space(Metric(Core.GOWER, Finish.DIVIDE), partial(coordinates.in_ranges, ranges), learned)


@single_threaded_blas()
def _mahalanobis(job: Job, x: Array, y: Array | None, VI: Any = None, origin: Any = None, V: Any = None) -> Space:
    n_features = x.shape[1]
    if origin is None:  # Any row will do: it keeps a large offset out of the products.
        origin = np.nan_to_num(to_host(x[len(x) // 2]))  # What is not finite is reported with the rows.
    if VI is None:
        if V is None:
            n = len(x) + (0 if y is None else len(y))
            mean = sum(rows.sum(axis=0) for rows in _blocks(job, x, y)) / n
            centered = (rows - mean for rows in _blocks(job, x, y))
            covariance = to_host(sum(rows.T @ rows for rows in centered)) / max(n - 1, 1)
        else:
            covariance = _finite(V, "V", (n_features, n_features))
        factor, least = _square_root(covariance)
        if least <= 1:
            raise ValueError("The covariance of the rows is singular. Drop constant or dependent columns, or pass VI.")
        inverse = np.linalg.inv(factor)
        VI = inverse.T @ inverse
    VI, origin = _finite(VI, "VI", (n_features, n_features)), _finite(origin, "origin", (n_features,))
    factor, least = _square_root(VI)
    if least < -1:
        raise ValueError("VI must be positive semi-definite, but has a negative eigenvalue.")
    return Space(EUCLIDEAN, partial(coordinates.whitened, origin, factor), {"VI": VI, "origin": origin})


def _square_root(matrix: Array) -> tuple[Array, float]:
    """Return F with F Fᵀ = matrix, and the least eigenvalue in units of its rounding error."""
    # With a unit diagonal, the eigenvalues tell the rank whatever the columns' units.
    units = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(units, units))
    noise = 1e-14 * len(matrix) * (abs(values).max() or 1)
    return vectors * np.sqrt(np.maximum(values, 0)) * units[:, None], values[0] / noise


_FIXED_SPACES = {
    "euclidean": partial(Space, EUCLIDEAN),
    "sqeuclidean": partial(Space, SQEUCLIDEAN),
    "manhattan": partial(Space, MANHATTAN),
    "chebyshev": partial(Space, CHEBYSHEV),
    "cosine": partial(Space, _HALF_SQUARED, partial(coordinates.directions, False), spherical=True),
    "correlation": partial(Space, _HALF_SQUARED, partial(coordinates.directions, True), spherical=True),
    "jaccard": partial(Space, Metric(Core.JACCARD, Finish.DIVIDE), coordinates.presence),
    "haversine": partial(Space, Metric(Core.SQUARED, Finish.ARC), coordinates.on_sphere, spherical=True),
}
