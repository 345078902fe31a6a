"""Reductions over the pairwise distances of two sets of rows.

`tiles.sweep` is the one loop over pairs. It joins two parts, each a `@compiled` named tuple:

- A *loop* estimates each pair's sum, and bounds the error: `direct` for every metric, `dot_filter` for wide Euclidean
  rows. `values` chooses among them for distances that are returned.
- A *reduction* says what to keep: `argmin`, `store`, `cluster_sums`, and those of the other groups.

To add a metric's core, subclass `direct.Direct`; `protocol/metric.py` lists the steps. To add a reduction, write the
three methods that `tiles` describes, and a `@parallel_kernel` that calls `sweep`. `argmin.Argmin` shows how to
recheck the pairs that the bounds leave in doubt.
"""
