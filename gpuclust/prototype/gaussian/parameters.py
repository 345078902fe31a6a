"""The parameters of a Gaussian mixture."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuclust.backends.lazy import cached_property
from gpuclust.inputs.parameters import check_choice
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats

# By itemsize, how many times cancellation may magnify the rounding of a variance.
MOST_MAGNIFICATION = {4: 2.0**12, 8: 2.0**24}

# Limits for float32.
_LARGEST_VARIANCE = 2.0**80  # And the largest precision.
_LARGEST_MEAN = 2.0**50
_LARGEST_MEAN_ROUNDING = 2.0**-8  # In standard deviations.


@dataclass(frozen=True)
class Mixture:
    """In float64 on the host, in the shapes that `covariances` describes."""

    kind: str
    weights: Floats
    means: Floats
    covariances: Floats
    factors: Floats
    evaluations: dict[bool, Any] = field(default_factory=dict, init=False)  # The cache of `Evaluation.quickest`.

    @classmethod
    def from_public(
        cls, kind: str, weights: Floats, means: Floats, public_covariances: Floats, public_factors: Floats
    ) -> Mixture:
        """Check a model's arrays, which a user may have set."""
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means_ must have the shape (n_components, n_features); got {means.shape}.")
        check_choice(kind, "covariance_type", covariances.KINDS)
        k, d = means.shape
        shape = covariances.public_shape(kind, k, d)
        for name, found, wanted in (
            ("means_", means, (k, d)),
            ("weights_", weights, (k,)),
            ("covariances_", public_covariances, shape),
            ("precisions_cholesky_", public_factors, shape),
        ):
            if found.shape != wanted:
                raise ValueError(f"{name} must have the shape {wanted}, to go with means_; got {found.shape}.")
            if not np.isfinite(found).all():
                raise ValueError(f"{name} contains NaN or infinity.")
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights_ must be at least 0, and not all 0.")
        factors = covariances.as_upper(covariances.from_public(kind, public_factors, d))
        if covariances.diagonals(factors).min() <= 0:
            raise ValueError("precisions_cholesky_ must have a positive diagonal.")
        return cls(kind, weights, means, covariances.from_public(kind, public_covariances, d), factors)

    @cached_property
    def precision_diagonal(self) -> Floats:
        """For each covariance: one over each feature's variance, given all the other features."""
        return covariances.precision_diagonals(self.factors)

    @cached_property
    def largest_precision(self) -> float:
        return self.precision_diagonal.max()

    @cached_property
    def fits_float32(self) -> bool:
        """Whether float32 spans the variances, places the means well within them, and resolves the correlations."""
        variances = covariances.diagonals(self.covariances)
        if max(self.largest_precision, variances.max()) > _LARGEST_VARIANCE or np.abs(self.means).max() > _LARGEST_MEAN:
            return False
        rounding = self.means - self.means.astype(np.float32)
        if (np.square(rounding) * self.precision_diagonal).max() > _LARGEST_MEAN_ROUNDING**2:
            return False
        if not covariances.has_matrices(self.kind):
            return True
        variance_inflation = variances * self.precision_diagonal  # Large for a feature that the others predict.
        return variance_inflation.max() < MOST_MAGNIFICATION[4]


class Snapshot:
    """A copy of a model's public arrays, and the `mixture` that they stand for. Those arrays may change at any time."""

    def __init__(self, kind: str, arrays: list[Floats]) -> None:
        self._kind = kind
        self._contents = [(array.shape, array.dtype, bytearray(array.data)) for array in arrays]
        copies = (np.frombuffer(data, dtype).reshape(shape) for shape, dtype, data in self._contents)
        self.mixture = Mixture.from_public(kind, *(np.asarray(copy, np.float64) for copy in copies))

    def matches(self, kind: str, arrays: list[Floats]) -> bool:
        """Compare every byte of these contiguous arrays. A bytearray does that in one `memcmp`."""
        return self._kind == kind and self._contents == [(array.shape, array.dtype, array.data) for array in arrays]
