"""The benchmarks of fuzzy c-means and of mixtures give every side the same job. Nothing here is timed."""

import pytest

from bench.benchmarks import fuzzy, mixtures
from bench.data import Data
from bench.machines import Machine

SMALL = Data("blobs", 300, 3)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["CPU peers", "GPU peers"])
def machine(request):
    machine = Machine()
    machine.gpu = request.param == "GPU peers"  # Its arrays and tensors stay on the CPU.
    if machine.gpu:
        pytest.importorskip("torch")
    return machine


def assert_fair(comparison, spoil):
    answer = comparison.ours()
    assert comparison.check(answer, True) is None
    assert comparison.check(spoil(answer), True)
    assert {comparison.check(run(), False) for run in comparison.peers.values()} == {None}


def test_fuzzy_c_means(machine):
    if not machine.gpu:
        pytest.importorskip("skfuzzy")
    assert_fair(fuzzy.comparison(machine, SMALL, 5, 1.7, False), lambda centers: centers + 0.1)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_iterations_of_a_mixture(machine, kind):
    assert_fair(mixtures.iterations(machine, SMALL, 4, kind, False), lambda bound: bound + 0.01)


@pytest.mark.parametrize("build", [mixtures.defaults, mixtures.densities, mixtures.probabilities, mixtures.one_row])
def test_default_fits_and_fitted_models(build):
    assert_fair(build(Machine(), SMALL, 4, "full", False), lambda found: found - 1)
