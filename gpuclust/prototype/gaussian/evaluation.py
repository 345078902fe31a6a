"""Evaluating a mixture on a backend, in the quickest way that keeps its digits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust import tuning
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.soft import Gaussians, Whitening
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import Job
from gpuclust.execution.rows import ChunkedRows
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.parameters import MOST_MAGNIFICATION, Mixture

LN2 = math.log(2)
_TO_BITS = math.sqrt(0.5 / LN2)  # exp(−|z|² / 2) is 2^−|z × this|².
_LARGEST_FLOAT32_SQUARE = 2.0**100  # Of a value, in standard deviations.


class Evaluation(NamedTuple):
    """A mixture as a backend takes it. A row's log density is `log_peak` − ln 2 × its `neg_log2_likelihood`.

    Components with one covariance can share its factor: the rows are then whitened once, and every component is a unit
    Gaussian. That saves a factor of k, but loses digits as the means spread out.
    """

    gaussians: Gaussians
    log_peak: float  # The log of the highest weighted density of any one component.

    @classmethod
    def quickest(cls, mixture: Mixture, rows: ChunkedRows) -> Evaluation:
        allows_float32 = (
            rows.center_dtype == np.float32
            and rows.extent.largest**2 * mixture.largest_precision < _LARGEST_FLOAT32_SQUARE
            and mixture.fits_float32
        )
        if allows_float32 not in mixture.evaluations:
            dtypes = (np.float32, np.float64) if allows_float32 else (np.float64,)
            mixture.evaluations[allows_float32] = cls._whitened(mixture, dtypes) or cls.direct(mixture, dtypes[0])
        return mixture.evaluations[allows_float32]

    @classmethod
    def direct(cls, mixture: Mixture, dtype: type) -> Evaluation:
        factors = mixture.factors
        if mixture.kind == "tied":
            factors = factors.repeat(len(mixture.means), axis=0)
        elif mixture.kind == "spherical":
            factors = factors[:, :1]
        return cls._in_bits(mixture, mixture.means, factors, dtype)

    @classmethod
    def _whitened(cls, mixture: Mixture, dtypes: tuple[type, ...]) -> Evaluation | None:
        """Whiten in the first of these dtypes that keeps the digits, if whitening pays."""
        k, d = mixture.means.shape
        if mixture.kind != "tied" or k == 1 or d < tuning.MIXTURE_WHITEN_FROM_FEATURES:
            return None
        origin = mixture.weights @ mixture.means
        for dtype in dtypes:
            whitening = Whitening(origin.astype(dtype), mixture.factors[0].astype(dtype))
            means = whitening.apply(mixture.means)
            if np.square(means).max() < MOST_MAGNIFICATION[whitening.matrix.itemsize] / 4:
                return cls._in_bits(mixture, means, np.ones((k, 1)), dtype, whitening)
        return None

    @classmethod
    def _in_bits(
        cls, mixture: Mixture, means: Floats, factors: Floats, dtype: type, whitening: Whitening | None = None
    ) -> Evaluation:
        with np.errstate(divide="ignore"):
            log2_peaks = np.log2(mixture.weights) + np.log2(covariances.diagonals(mixture.factors)).sum(axis=1)
        highest = float(log2_peaks.max())
        offsets = highest - log2_peaks  # These are small, so float32 holds them well.
        gaussians = Gaussians(means.astype(dtype), (factors * _TO_BITS).astype(dtype), offsets.astype(dtype), whitening)
        return cls(gaussians, highest * LN2 - means.shape[1] / 2 * math.log(2 * math.pi))


def evaluate(job: Job, x: Array, mixture: Mixture, step: Callable[..., Array], *args: Any) -> Array:
    """Place rows and run one of the steps below on them, for `rowwise`."""
    rows = ChunkedRows.place(job, x)
    return step(rows.whole(), Evaluation.quickest(mixture, rows), *args)


# Steps that run on one chunk.


def labels(chunk: Chunk, evaluation: Evaluation) -> Array:
    posterior = chunk.backend.soft.e_step(chunk.x, evaluation.gaussians, responsibilities=False)
    return posterior.labels.astype(np.intp)


def responsibilities(chunk: Chunk, evaluation: Evaluation, dtype: type) -> Array:
    posterior = chunk.backend.soft.e_step(chunk.x, evaluation.gaussians, responsibilities=True)
    return chunk.backend.asarray(posterior.responsibilities, dtype)


def log_densities(chunk: Chunk, evaluation: Evaluation, dtype: type) -> Array:
    posterior = chunk.backend.soft.e_step(chunk.x, evaluation.gaussians, responsibilities=False)
    in_nats = posterior.neg_log2_likelihoods.astype(np.float64, copy=False) * LN2
    return (evaluation.log_peak - in_nats).astype(dtype, copy=False)
