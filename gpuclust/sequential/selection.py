"""HDBSCAN's choice among the clusters of a condensed tree."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.runtime.jit import kernel
from gpuclust.backends.protocol import Array
from gpuclust.sequential.condensed import Clusters


def select(clusters: Clusters, leaves: bool, epsilon: float, largest: float, allow_root: bool) -> Array:
    """Return for each cluster the chosen one that holds it, or −1.

    The choice is the leaves, or else the greatest excess of mass among clusters of at most `largest` rows. One that
    is born below the height `epsilon` then gives way to its first ancestor born above it.
    """
    parents, births, count = clusters.parents, clusters.births, len(clusters.parents)
    if leaves:
        chosen = np.bincount(parents[:-1], minlength=count) == 0
        chosen[-1] = False
    else:
        chosen = clusters.sizes <= largest
        chosen[-1] &= allow_root
        _outweigh(parents, clusters.masses - clusters.sizes / births, np.zeros(count), chosen)
    holders = np.empty(count, np.int32)
    _hand_down(parents, chosen, holders)
    if epsilon:
        chosen = holders == np.arange(count)
        _hand_up(parents, births, epsilon, allow_root, chosen, chosen & (births < epsilon))
        _hand_down(parents, chosen, holders)
    return holders


def least_below(parents: Array, values: Array) -> Array:
    """Return for each cluster the least value among it and its descendants."""
    values = values.copy()
    _least_below(parents, values)
    return values


@kernel
def _outweigh(parents: Array, stabilities: Array, below: Array, chosen: Array) -> None:
    for cluster in range(len(parents)):
        chosen[cluster] &= stabilities[cluster] >= below[cluster]
        if parents[cluster] >= 0:
            below[parents[cluster]] += stabilities[cluster] if chosen[cluster] else below[cluster]


@kernel
def _hand_down(parents: Array, chosen: Array, holders: Array) -> None:
    for cluster in range(len(parents) - 1, -1, -1):
        above = holders[parents[cluster]] if parents[cluster] >= 0 else -1
        holders[cluster] = cluster if above < 0 and chosen[cluster] else above


@kernel
def _hand_up(parents: Array, births: Array, epsilon: float, allow_root: bool, chosen: Array, rising: Array) -> None:
    for cluster in range(len(parents) - 1):
        parent = parents[cluster]
        if rising[cluster] and (allow_root or parents[parent] >= 0):
            chosen[parent], rising[parent] = True, births[parent] <= epsilon


@kernel
def _least_below(parents: Array, values: Array) -> None:
    for cluster in range(len(parents) - 1):
        values[parents[cluster]] = min(values[parents[cluster]], values[cluster])
