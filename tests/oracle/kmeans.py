"""K-means from its definition, with correctly rounded sums."""

import math

import numpy as np

from tests.oracle.distances import nearest, reference_sums


def label_sums(x, labels, k, weights=None):
    """Return each label's weighted column sums, and its weight."""
    weights = np.ones(len(x)) if weights is None else weights
    terms = np.column_stack([x.astype(np.float64) * weights[:, None], weights])
    sums = np.array([[math.fsum(column) for column in terms[labels == j].T] for j in range(k)])
    return sums[:, :-1], sums[:, -1]


def lloyd(x, centers, iterations):
    """Return the centres and labels after some iterations in which no cluster is empty."""
    for _ in range(iterations):
        totals, weights = label_sums(x, nearest(x, centers), len(centers))
        centers = (totals / weights[:, None]).astype(centers.dtype)
    return centers, nearest(x, centers)


def inertia(x, centers, weights=None):
    return math.fsum(reference_sums(x, centers).min(axis=1) * (1 if weights is None else weights))
