"""Reductions over the pairwise distances of two sets of rows.

`sweep.Sweep` runs a reduction's kernel: it picks one of the loops in `tiles`, and has `dot_filter` pack the rows if
that loop needs it. `argmin`, `store` and `cluster_sums` each go with the file of that name in `kernels/pairwise/`.

To add a reduction, write its kernel as `kernels/core/loops.cuh` says, and follow `cluster_sums.py`: declare a `Kernel`,
call `Sweep.plan(...).run(...)`, and give it a probe. To add a metric's core, see `protocol/metric.py`.
"""
