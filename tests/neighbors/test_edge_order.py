import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.neighbors.edge_order import by_height, sorted_edges


def heights_of(kind, n):
    rng = np.random.default_rng(0)
    if kind == "apart":
        return rng.exponential(size=n)
    if kind == "tied":
        return rng.choice([-0.0, 0.0, 5e-324, 1, 2, np.inf], n)
    whole_numbers = rng.integers(1, 9, n).astype(float)
    roundoffs = rng.integers(-2 * n, 2 * n, n) // 7
    return (whole_numbers.view(np.int64) + roundoffs).view(float)


@pytest.mark.parametrize("kind", ["apart", "tied", "a few roundoffs apart"])
@pytest.mark.parametrize("n", [1, 2, 63, 64, 3000])
def test_the_orders_are_numpys(backend, kind, n):
    heights = heights_of(kind, n)
    a, b = np.random.default_rng(1).permutation(2 * n).astype(np.int32).reshape(2, n)
    order, in_order = map(backend.to_host, by_height(backend.xp, backend.asarray(heights)))
    assert_array_equal(order, np.argsort(heights, kind="stable"))
    assert_array_equal(in_order, np.sort(heights))

    edges = np.stack([np.minimum(a, b), np.maximum(a, b), heights])
    found = sorted_edges(backend.xp, *map(backend.asarray, (a, b, heights)))
    assert_array_equal([backend.to_host(column) for column in found], edges[:, np.lexsort(edges[[1, 0, 2]])])
