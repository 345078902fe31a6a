"""What must hold of every core, including one that has just been added."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backends import numpy_backend
from gpuclust.backends.protocol.metric import Core, Finish, Metric


@pytest.mark.parametrize("core", Core, ids=lambda core: core.name)
def test_the_loops_and_the_reference_of_every_core_agree_with_the_cpus(backend, core):
    rng = np.random.default_rng(0)
    x, y = (rng.random((n, 7)).round(0 if core == Core.JACCARD else 1) for n in (40, 9))
    metric, index = Metric(core, Finish.DIVIDE, 3.0), np.arange(40, dtype=np.int32) % 9
    expected = np.column_stack(
        [numpy_backend().pairwise.paired(x, y, np.full(40, j, np.int32), metric) for j in range(9)]
    )

    rows, others = backend.asarray(x), backend.asarray(y)
    assert_allclose(backend.to_host(backend.pairwise.matrix(rows, others, metric, np.float64)), expected, rtol=1e-9)
    paired = backend.pairwise.paired(rows, others, backend.asarray(index), metric)
    assert_allclose(backend.to_host(paired), expected[np.arange(40), index], rtol=1e-9)
