"""What is read off a condensed tree: labels, membership strengths, outlier scores, and scikit-learn's table."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.condensed import Condensed
from gpuclust.sequential.selection import least_below

TABLE = np.dtype([("parent", np.intp), ("child", np.intp), ("value", np.float64), ("cluster_size", np.intp)])


class Flat(NamedTuple):
    """A choice of clusters. The last two go by label."""

    labels: Array
    probabilities: Array
    outlier_scores: Array  # GLOSH (Campello et al., 2015): how far a row's density falls short of its home's peak.
    nodes: Array  # Its number in `as_table`.
    reaches: Array  # The greatest height at which a row belongs to it.


def flatten(tree: Condensed, holders: Array, epsilon: float) -> Flat:
    """Label the rows of the chosen clusters, which `holders` names. Labels are in order of their first rows."""
    clusters, n = tree.clusters, len(tree.homes)
    root_reach = epsilon or clusters.deaths[-1]  # The root holds every row, so it keeps only those that stay.
    reach = root_reach if holders[-1] >= 0 else math.inf

    # Tables by cluster get one more line, in front, for the −1 that stands for none.
    holders = np.append(np.int32(0), holders + 1)
    numbers, chosen = np.zeros(len(holders), np.int32), np.empty(len(holders), np.int32)
    chosen = chosen[: _number(tree.homes, tree.heights, holders, reach, numbers, chosen)]
    by_home = np.empty((len(holders), 3))
    by_home[:, 0] = numbers.take(holders)
    by_home[:, 1] = np.append(1.0, clusters.peaks).take(holders)
    by_home[:, 2] = np.append(1.0, least_below(clusters.parents, clusters.peaks))

    labels, probabilities, scores = np.empty(n, np.int64), np.empty(n), np.empty(n)
    parallel_for(_score, n, 150, tree.homes, tree.heights, by_home, reach, labels, probabilities, scores)
    reaches = np.where(chosen == len(clusters.births) - 1, root_reach, np.nextafter(clusters.births[chosen], 0))
    return Flat(labels, probabilities, scores, _nodes(n, len(clusters.births))[chosen], reaches)


def as_table(parents: Array, sizes: Array, births: Array, homes: Array, heights: Array) -> Array:
    """Return a line for each cluster but the root, from the top down, and then one for each row."""
    nodes, rows = _nodes(len(homes), len(parents)), np.flatnonzero(homes >= 0)
    below = np.arange(len(nodes) - 2, -1, -1)
    table = np.empty(len(below) + len(rows), TABLE)
    table["parent"] = nodes[np.append(parents[below], homes[rows])]
    table["child"] = np.append(nodes[below], rows)
    with np.errstate(divide="ignore"):
        table["value"] = 1 / np.append(births[below], heights[rows])
    table["cluster_size"] = np.append(sizes[below], np.ones_like(rows))
    return table


def _nodes(n_rows: int, n_clusters: int) -> Array:
    """Rows keep their numbers. The root follows them, and each cluster follows its parent."""
    return n_rows + np.arange(n_clusters)[::-1]


@kernel
def _number(homes: Array, heights: Array, holders: Array, reach: float, numbers: Array, chosen: Array) -> int:
    """List the chosen clusters in order of their first rows, and return their count. `numbers` are labels."""
    numbers[0], count = -1, 0
    for row in range(len(homes)):
        holder = item(holders, item(homes, row) + 1)
        if item(numbers, holder) == 0 and item(heights, row) <= reach:
            chosen[count] = holder - 1
            count += 1
            numbers[holder] = count
    for label in range(count):
        numbers[chosen[label] + 1] = label
    return count


@parallel_kernel
def _score(
    part: Range,
    homes: Array,
    heights: Array,
    by_home: Array,
    reach: float,
    labels: Array,
    probabilities: Array,
    scores: Array,
) -> None:
    """`by_home` has a cluster's label, the peak of the chosen one that holds it, and the densest peak under it."""
    for row in range(part.start, part.stop):
        line, height = 3 * (item(homes, row) + 1), item(heights, row)
        label = np.int64(item(by_home, line)) if height <= reach else -1
        put(labels, row, label)
        put(probabilities, row, _ratio(item(by_home, line + 1), height) * (label >= 0))
        put(scores, row, 1 - _ratio(item(by_home, line + 2), height))


@inline
def _ratio(peak: float, height: float) -> float:
    """Return a density as a share of the peak's, at most 1. An infinite height is a density of 0."""
    return min(peak / height, 1.0) if height < math.inf else 0.0
