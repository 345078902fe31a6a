"""A Gaussian mixture, and the quickest way of evaluating it that keeps its digits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol.soft import Gaussians, Whitening
from gpuclust.execution.rows import Rows
from gpuclust.inputs.parameters import check_choice
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats

LN2 = math.log(2)
_TO_BITS = math.sqrt(0.5 / LN2)
# By itemsize, how many times cancellation may magnify the rounding of a variance.
MOST_MAGNIFICATION = {4: 2.0**12, 8: 2.0**24}
_WHITEN_FROM = 8  # Features. With fewer, a triangle costs a component no more than a diagonal does.


@dataclass(frozen=True)
class Mixture:
    """In float64 on the host, in the shapes that `covariances` describes."""

    kind: str
    weights: Floats
    means: Floats
    covariances: Floats
    factors: Floats

    @classmethod
    def from_public(cls, kind: str, weights: Floats, means: Floats, spreads: Floats, factors: Floats) -> Mixture:
        """Check a model's arrays, which a user may have set."""
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means_ must have the shape (n_components, n_features); got {means.shape}.")
        check_choice(kind, "covariance_type", covariances.KINDS)
        (k, d), shape = means.shape, covariances.public_shape(kind, *means.shape)
        for name, found, wanted in (
            ("means_", means, (k, d)),
            ("weights_", weights, (k,)),
            ("covariances_", spreads, shape),
            ("precisions_cholesky_", factors, shape),
        ):
            if found.shape != wanted:
                raise ValueError(f"{name} must have the shape {wanted}, to go with means_; got {found.shape}.")
            if not np.isfinite(found).all():
                raise ValueError(f"{name} contains NaN or infinity.")
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights_ must be at least 0, and not all 0.")
        spreads, factors = (covariances.from_public(kind, values, d) for values in (spreads, factors))
        factors = covariances.as_upper(factors)
        if covariances.diagonals(factors).min() <= 0:
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        return cls(kind, weights, means, spreads, factors)

    @cached_property
    def plans(self) -> dict[bool, Plan]:
        """Those made so far, by whether float32 would do."""
        return {}

    @cached_property
    def sharpness(self) -> Floats:
        """The diagonals of the precisions: one over each feature's variance, given all the other features."""
        return covariances.precision_diagonals(self.factors)

    @cached_property
    def sharpest(self) -> float:
        return self.sharpness.max()

    @cached_property
    def fits_float32(self) -> bool:
        """Whether float32 spans the variances, places the means well within them, and resolves the correlations."""
        sharpness, variances = self.sharpness, covariances.diagonals(self.covariances)
        if max(self.sharpest, variances.max()) > 2.0**80 or np.abs(self.means).max() > 2.0**50:
            return False
        misplaced = (np.square(self.means - self.means.astype(np.float32)) * sharpness).max() > 2.0**-16
        return not misplaced and (self.factors.ndim == 2 or (variances * sharpness).max() < MOST_MAGNIFICATION[4])


class Snapshot:
    """A copy of a model's public arrays, and the `mixture` that they stand for. Those arrays may change at any time."""

    def __init__(self, kind: str, arrays: list[Floats]) -> None:
        self._state = kind, [(array.shape, array.dtype, bytearray(array.data)) for array in arrays]
        copies = (np.frombuffer(data, dtype).reshape(shape) for shape, dtype, data in self._state[1])
        self.mixture = Mixture.from_public(kind, *(np.asarray(copy, np.float64) for copy in copies))

    def shows(self, kind: str, arrays: list[Floats]) -> bool:
        """Compare every byte of these contiguous arrays. A bytearray does that in one `memcmp`."""
        return self._state == (kind, [(array.shape, array.dtype, array.data) for array in arrays])


class Plan(NamedTuple):
    """How a backend evaluates a mixture. A row's log density is `peak` less its cost times ln 2.

    Components with one covariance can share its factor: the rows then enter its frame once, and meet unit Gaussians.
    That saves a factor of k, but loses digits as the means spread out.
    """

    gaussians: Gaussians
    peak: float

    @classmethod
    def quickest(cls, mixture: Mixture, rows: Rows) -> Plan:
        in_range = rows.center_dtype == np.float32 and rows.extent.largest**2 * mixture.sharpest < 2.0**100
        if (narrow := in_range and mixture.fits_float32) not in mixture.plans:
            mixture.plans[narrow] = cls._in_one_of(mixture, (np.float32, np.float64) if narrow else (np.float64,))
        return mixture.plans[narrow]

    @classmethod
    def _in_one_of(cls, mixture: Mixture, reals: tuple[type, ...]) -> Plan:
        if mixture.kind == "tied" and len(mixture.means) > 1 and mixture.means.shape[1] >= _WHITEN_FROM:
            for real in reals:
                frame = Whitening((mixture.weights @ mixture.means).astype(real), mixture.factors[0].astype(real))
                means = frame.enter(mixture.means)
                if np.square(means).max() < MOST_MAGNIFICATION[frame.matrix.itemsize] / 4:
                    gaussians, peak = _as_costs(mixture, means, np.ones((len(means), 1)), real)
                    return cls(gaussians._replace(frame=frame), peak)
        return cls.direct(mixture, reals[0])

    @classmethod
    def direct(cls, mixture: Mixture, real: type) -> Plan:
        factors = mixture.factors.repeat(len(mixture.means), 0) if mixture.kind == "tied" else mixture.factors
        return cls(*_as_costs(mixture, mixture.means, factors[:, :1] if mixture.kind == "spherical" else factors, real))


def _as_costs(mixture: Mixture, means: Floats, factors: Floats, real: type) -> tuple[Gaussians, float]:
    with np.errstate(divide="ignore"):
        heights = np.log2(mixture.weights) + np.log2(covariances.diagonals(mixture.factors)).sum(axis=1)
    top = float(heights.max())  # Offsets from the highest are small, so float32 holds them well.
    gaussians = Gaussians(means.astype(real), (factors * _TO_BITS).astype(real), (top - heights).astype(real))
    return gaussians, top * LN2 - means.shape[1] / 2 * math.log(2 * math.pi)
