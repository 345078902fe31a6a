"""Choosing how many principal components to keep."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import gammaln

from gpuclust.backends.protocol import Array

_LEAST_VARIANCE = 1e-15  # As a share of the largest.


def rank_for_share(variances: Array, share: float) -> int:
    """Return the fewest components that explain more than `share` of the variance."""
    n_too_few = int(np.searchsorted(np.cumsum(variances), share * variances.sum(), side="right"))
    return min(n_too_few + 1, len(variances))


def likeliest_rank(variances: Array, n_rows: int) -> int:
    """Return the rank with the most evidence, by Laplace's approximation (Minka, 2000), given all d variances."""
    d = len(variances)
    if d == 1 or variances[0] == 0:
        return 1
    variances = variances / variances[0]  # The choice does not depend on the units.
    highest_rank = min(d - 1, int((variances >= _LEAST_VARIANCE).sum()))
    best = 1
    best_evidence = -math.inf
    of_kept = 0.0  # What the kept components add to the prior, the likelihood and the curvature, at any rank.
    with np.errstate(divide="ignore", invalid="ignore"):  # Equal variances have no curvature, and no evidence.
        for rank in range(1, highest_rank + 1):
            kept = variances[:rank]
            rest = variances[rank:]
            last = kept[-1]
            half = (d - rank + 1) / 2
            of_kept += gammaln(half) - half * math.log(math.pi) - math.log(2) - n_rows / 2 * math.log(last)
            of_kept -= (np.log(last - rest).sum() + np.log(1 / last - 1 / kept[:-1]).sum()) / 2

            noise = max(_LEAST_VARIANCE, rest.mean())
            n_parameters = d * rank - rank * (rank + 1) / 2 + rank
            evidence = of_kept - (d - rank) / 2 * (n_rows * math.log(noise) + np.log(1 / noise - 1 / kept).sum())
            evidence += n_parameters / 2 * (math.log(2 * math.pi) - math.log(n_rows))
            if best_evidence < evidence < math.inf:
                best = rank
                best_evidence = evidence
    return best
