"""What is read off a condensed tree: labels, membership strengths, outlier scores, and scikit-learn's table."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.condensed import Condensed

TABLE = np.dtype([("parent", np.intp), ("child", np.intp), ("value", np.float64), ("cluster_size", np.intp)])

# What the rows of one cluster need. It is kept together, since they read it in no order.
_SUMMARY = np.dtype(
    [
        ("label", np.int64),
        ("selected_peak", np.float64),  # Of the selected cluster that holds it.
        ("subtree_peak", np.float64),  # The densest of its own and its descendants'.
    ]
)


class Flat(NamedTuple):
    """A flat clustering. The first three go by row, and the last two by label."""

    labels: Array
    probabilities: Array
    outlier_scores: Array  # GLOSH (Campello et al., 2015): how far a row's density falls short of its cluster's peak.
    nodes: Array  # Its number in `as_table`.
    max_heights: Array  # The greatest height at which a row belongs to it.


def flatten(tree: Condensed, ancestors: Array, epsilon: float) -> Flat:
    """Label the rows, given the selected `ancestors` that `select` returns. Labels are in order of their first rows."""
    clusters = tree.clusters
    n_rows = len(tree.last_clusters)
    root = len(clusters.parents) - 1
    root_height = epsilon or clusters.deaths[root]  # The root holds every row, so it keeps only those that stay.
    max_height = root_height if ancestors[root] >= 0 else math.inf

    # Here, tables by cluster get one more entry, in front, for the −1 that stands for none.
    shifted_ancestors = np.append(np.int32(0), ancestors + 1)
    cluster_labels = np.full(len(shifted_ancestors), -1, np.int32)
    by_label = np.empty(len(shifted_ancestors), np.int32)
    n_labels = _label_clusters(
        tree.last_clusters, tree.heights, shifted_ancestors, max_height, cluster_labels, by_label
    )
    by_label = by_label[:n_labels]
    subtree_peaks = clusters.peaks.copy()
    _subtree_minima(clusters.parents, subtree_peaks)
    summaries = np.empty(len(shifted_ancestors), _SUMMARY)
    summaries["label"] = cluster_labels.take(shifted_ancestors)
    summaries["selected_peak"] = np.append(1.0, clusters.peaks).take(shifted_ancestors)
    summaries["subtree_peak"] = np.append(1.0, subtree_peaks)

    labels = np.empty(n_rows, np.int64)
    probabilities = np.empty(n_rows)
    scores = np.empty(n_rows)
    parallel_for(
        _score, n_rows, 150, tree.last_clusters, tree.heights, summaries, max_height, labels, probabilities, scores
    )
    max_heights = np.where(by_label == root, root_height, np.nextafter(clusters.births[by_label], 0))
    return Flat(labels, probabilities, scores, _node_numbers(n_rows, root + 1)[by_label], max_heights)


def as_table(parents: Array, sizes: Array, births: Array, last_clusters: Array, heights: Array) -> Array:
    """Return an entry for each cluster but the root, from the top down, and then one for each row."""
    nodes = _node_numbers(len(last_clusters), len(parents))
    rows = np.flatnonzero(last_clusters >= 0)
    top_down = np.arange(len(nodes) - 2, -1, -1)
    table = np.empty(len(top_down) + len(rows), TABLE)
    table["parent"] = nodes[np.append(parents[top_down], last_clusters[rows])]
    table["child"] = np.append(nodes[top_down], rows)
    with np.errstate(divide="ignore"):
        table["value"] = 1 / np.append(births[top_down], heights[rows])
    table["cluster_size"] = np.append(sizes[top_down], np.ones_like(rows))
    return table


def _node_numbers(n_rows: int, n_clusters: int) -> Array:
    """Rows keep their numbers. The root follows them, and each cluster follows its parent."""
    return n_rows + np.arange(n_clusters)[::-1]


@kernel
def _label_clusters(
    last_clusters: Array, heights: Array, shifted_ancestors: Array, max_height: float, labels: Array, by_label: Array
) -> int:
    """Label the selected clusters in order of their first rows, list them in `by_label`, and return their count."""
    count = 0
    labels[0] = 0  # So that noise looks labelled already, which saves a branch that is hard to predict.
    for row in range(len(last_clusters)):
        shifted = item(shifted_ancestors, item(last_clusters, row) + 1)
        if item(labels, shifted) < 0 and item(heights, row) <= max_height:
            labels[shifted] = count
            by_label[count] = shifted - 1
            count += 1
    labels[0] = -1
    return count


@kernel
def _subtree_minima(parents: Array, values: Array) -> None:
    for cluster in range(len(parents) - 1):
        parent = parents[cluster]
        values[parent] = min(values[parent], values[cluster])


@parallel_kernel
def _score(
    part: Range,
    last_clusters: Array,
    heights: Array,
    summaries: Array,
    max_height: float,
    labels: Array,
    probabilities: Array,
    scores: Array,
) -> None:
    for row in range(part.start, part.stop):
        summary = summaries[np.uint64(item(last_clusters, row) + 1)]
        height = item(heights, row)
        label = summary.label if height <= max_height else -1
        put(labels, row, label)
        put(probabilities, row, _relative_density(summary.selected_peak, height) * (label >= 0))
        put(scores, row, 1 - _relative_density(summary.subtree_peak, height))


@inline
def _relative_density(peak: float, height: float) -> float:
    """Return a density as a share of the peak's, at most 1. An infinite height is a density of 0."""
    return min(peak / height, 1.0) if height < math.inf else 0.0
