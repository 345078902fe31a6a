"""Fuzzy c-means and Gaussian mixtures by their definitions, in float64 and with every n × k matrix written out."""

import numpy as np
from scipy.special import logsumexp, softmax


def deviations(x, centers):
    return np.asarray(x, np.float64)[:, None] - np.asarray(centers, np.float64)


def memberships(x, centers, m):
    squares = (deviations(x, centers) ** 2).sum(axis=2)
    on_center = (squares == 0).any(axis=1, keepdims=True)
    logs = np.where(squares > 0, np.log(np.where(squares > 0, squares, 1)), -np.inf)
    return softmax(np.where(on_center, np.where(squares == 0, 0, -np.inf), -logs / (m - 1)), axis=1)


def objective(x, centers, m, weights=1.0):
    return (weights * (memberships(x, centers, m) ** m * (deviations(x, centers) ** 2).sum(axis=2)).sum(axis=1)).sum()


def fuzzy_c_means(x, centers, m, max_iter, tol, weights=1.0):
    """Return the centres, and the iterations until no membership moved by more than `tol`."""
    u = memberships(x, centers, m)
    n_iter = 0
    change = np.inf
    while n_iter < max_iter and change > tol:
        pair_weights = (u**m).T * weights
        centers = pair_weights @ x.astype(np.float64) / pair_weights.sum(axis=1, keepdims=True)
        old_u = u
        u = memberships(x, centers, m)
        change = np.abs(u - old_u).max()
        n_iter += 1
    return centers, n_iter


def moments(x, weights, pivots):
    """Return the weights' sums, and the weighted sums of the deviations and of their outer products."""
    g = deviations(x, pivots).swapaxes(0, 1)
    weighted = weights.T[:, :, None] * g
    return weights.sum(axis=0), weighted.sum(axis=1), weighted.swapaxes(1, 2) @ g


def neg_log2_joints(x, gaussians):
    g = deviations(x, gaussians.means)
    factors = gaussians.factors
    z = g * factors if factors.ndim == 2 else np.einsum("ijf,jfc->ijc", g, factors.astype(np.float64))
    return gaussians.offsets + (z**2).sum(axis=2)


def responsibilities(x, gaussians):
    return softmax(-np.log(2) * neg_log2_joints(x, gaussians), axis=1)


def neg_log2_likelihoods(x, gaussians):
    return -logsumexp(-np.log(2) * neg_log2_joints(x, gaussians), axis=1) / np.log(2)
