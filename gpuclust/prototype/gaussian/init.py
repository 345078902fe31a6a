"""Where EM starts: from what the caller gives, and from `init_params` for the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.chunk import Chunk
from gpuclust.inputs.arrays import as_floats
from gpuclust.progress import Report
from gpuclust.prototype.assignment import labels_at
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.em import EM, Estimate, IllDefinedCovariance, MixtureFit
from gpuclust.prototype.gaussian.parameters import Mixture
from gpuclust.prototype.seeding.plusplus import plusplus_centers, random_centers
from gpuclust.prototype.seeding.soft_init import kmeans_start, random_memberships, row_blocks

INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")


class GivenStart(NamedTuple):
    """The parts of a `Mixture` that the caller has fixed."""

    weights: Floats | None
    means: Floats | None
    factors: Floats | None

    @property
    def is_complete(self) -> bool:
        return all(part is not None for part in self)

    @property
    def is_empty(self) -> bool:
        return all(part is None for part in self)


def check_given_start(weights: Any, means: Any, precisions: Any, kind: str, k: int, d: int) -> GivenStart:
    if weights is not None:
        weights = _checked(weights, "weights_init", (k,))
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
            found = f"the least is {weights.min():g} and the sum is {weights.sum():g}"
            raise ValueError(f"weights_init must be at least 0 and add up to 1; {found}.")
    if means is not None:
        means = _checked(means, "means_init", (k, d))
    factors = None
    if precisions is not None:
        precisions = _checked(precisions, "precisions_init", covariances.public_shape(kind, k, d))
        factors = covariances.factors_from_precisions(covariances.from_public(kind, precisions, d))
        if factors is None:
            rule = "symmetric and positive definite" if covariances.has_matrices(kind) else "positive"
            raise ValueError(f"precisions_init must be {rule}.")
    return GivenStart(weights, means, factors)


def _checked(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = np.array(to_host(as_floats(values, name)), np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array


def draw_start(
    em: EM, k: int, init_params: str, given: GivenStart, rng: np.random.Generator, report: Report
) -> Mixture:
    weights, means, factors = given
    if weights is None or means is None or factors is None:
        estimate = _draw_estimate(em, k, init_params, rng, report)
        weights = estimate.weights if weights is None else weights
        means = estimate.means if means is None else means
        if factors is None:
            return em.to_mixture(estimate._replace(weights=weights, means=means))
    return Mixture(em.kind, weights, means, covariances.covariances_of(factors), factors)


def likelier_kmeans_start(em: EM, fit: MixtureFit, rng: np.random.Generator, report: Report) -> Mixture | None:
    """Return the start that k-means gives, if that is already likelier than the end of `fit`."""
    try:
        start = em.to_mixture(_draw_estimate(em, len(fit.mixture.means), "kmeans", rng, report))
        _, bound = em.iterate(start)
    except IllDefinedCovariance:
        return None
    return start if bound > fit.lower_bound else None


def _draw_estimate(em: EM, k: int, init_params: str, rng: np.random.Generator, report: Report) -> Estimate:
    if init_params == "kmeans":
        centers = kmeans_start(em.rows, k, rng, report)
        return em.m_step_from(to_host(centers).astype(np.float64), _one_hot_labels, centers)
    if init_params == "random":
        pivots = to_host(em.rows.means)[None].repeat(k, axis=0)
        return em.m_step_from(pivots, random_memberships, k, int(rng.integers(2**63)))
    draw = plusplus_centers if init_params == "k-means++" else random_centers
    return _from_points(em.kind, to_host(draw(em.rows, k, rng)).astype(np.float64))


def _from_points(kind: str, points: Floats) -> Estimate:
    """Give each component one point, and so no variance but `reg_covar`."""
    k, d = points.shape
    zeros = covariances.from_public(kind, np.zeros(covariances.public_shape(kind, k, d)), d)
    return Estimate(np.full(k, 1 / k), points, zeros, covariances.diagonals(zeros))


def _one_hot_labels(chunk: Chunk, centers: Array) -> Iterator[tuple[slice, Array]]:
    labels = labels_at(chunk, centers)
    components = chunk.backend.xp.arange(len(centers), dtype=np.int32)
    for block in row_blocks(chunk, len(centers)):
        yield block, (labels[block, None] == components).astype(float)
