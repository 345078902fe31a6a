import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuclust
from gpuclust import KMedoids, pairwise_distances
from gpuclust.backends import numpy_backend
from gpuclust.prototype import pam
from tests.oracle import medoids as oracle
from tests.samples import KINDS, sample, two_groups


@pytest.fixture(params=["few rows", "stored", "computed"])
def route(request, monkeypatch):
    """Send a small input down each of the ways that larger ones take."""
    if request.param != "few rows":
        monkeypatch.setattr(pam, "_FEW_ROWS", 0)
        monkeypatch.setattr(pam, "matrix_pays", lambda *_: request.param == "stored")


def assert_no_swap_helps(model, matrix, weights=1.0, tolerance=1e-9):
    medoids = model.medoid_indices_
    assert (np.diff(medoids) > 0).all()
    assert model.inertia_ == pytest.approx(oracle.loss(matrix, medoids, weights), 1e-9)
    assert_allclose(matrix[medoids[model.labels_], np.arange(len(matrix))], matrix[medoids].min(axis=0), atol=1e-14)
    assert oracle.changes(matrix, medoids, weights).min() >= -tolerance * model.inertia_


@pytest.mark.parametrize("kind", KINDS)
def test_no_swap_helps_on_awkward_rows(backend, route, kind):
    dtype, tolerance = (np.float32, 1e-5) if KINDS.index(kind) % 2 == 0 else (np.float64, 1e-9)
    x = sample(kind, 90, 3, dtype)
    model = KMedoids(5, random_state=0).fit(x)
    assert_no_swap_helps(model, cdist(x, x), tolerance=tolerance)
    assert_array_equal(model.cluster_centers_, x[model.medoid_indices_], strict=True)
    assert_array_equal(model.predict(x), model.labels_)
    assert model.backend_ == backend.name


@pytest.mark.parametrize(
    ("metric", "route"),  # Without the matrix, each kind of loop takes seconds to compile.
    [(metric, "computed") for metric in ("sqeuclidean", "cosine", "mahalanobis", "gower")]
    + [(metric, "stored") for metric in ("manhattan", "hamming", "jaccard", "haversine", "gower")],
    indirect=["route"],
)
def test_no_swap_helps_under_any_metric(backend, route, metric):
    x = sample("lattice", 70, 9) if metric in ("hamming", "jaccard") else sample("normal", 70, 2) / 3
    if metric == "gower":
        x[::5, 0] = np.nan
    model = KMedoids(4, metric, random_state=0).fit(x)
    matrix = pairwise_distances(x, metric=metric)
    assert_no_swap_helps(model, matrix)
    assert_array_equal(model.cluster_centers_, x[model.medoid_indices_])
    # Three rows alone have other ranges and another covariance, which must play no part.
    assert_array_equal(model.predict(x[:3]), model.labels_[:3])
    assert_allclose(model.transform(x[:3]), matrix[:3, model.medoid_indices_], atol=1e-12)
    assert model.score(x) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_at_full_size(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1030, 1300)
    d = rng.choice([1, 2, 5, 20])
    k = rng.choice([1, 2, 6, 12])
    x = sample(rng.choice(["normal", "blobs", "duplicates"]), n, d, seed=seed)
    weights = rng.uniform(0.1, 5, n)
    assert_no_swap_helps(KMedoids(k, random_state=seed).fit(x, sample_weight=weights), cdist(x, x), weights)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 1), (5, 5), (9, 8)])
def test_tiny_inputs(backend, n, k):
    x = sample("normal", n, 2)
    assert_no_swap_helps(KMedoids(k, random_state=0).fit(x), cdist(x, x))


def test_float16_and_metric_parameters(backend, route):
    x = sample("blobs", 60, 4, np.float16)
    model = KMedoids(3, random_state=0).fit(x)
    assert_no_swap_helps(model, cdist(x, x), tolerance=1e-5)
    assert model.transform(x).dtype == np.float32
    model = KMedoids(3, "minkowski", metric_params={"p": 3}, random_state=0).fit(x)
    assert_no_swap_helps(model, cdist(x, x, "minkowski", p=3))


def test_precomputed(backend):
    x, new = sample("blobs", 80, 3), sample("blobs", 9, 3, seed=1)
    model = KMedoids(4, "precomputed", random_state=0).fit(cdist(x, x))
    direct = KMedoids(4, random_state=0).fit(x)
    assert_no_swap_helps(model, cdist(x, x))
    assert_array_equal(model.medoid_indices_, direct.medoid_indices_)
    assert_array_equal(model.predict(cdist(new, x)), direct.predict(new))
    assert_allclose(model.transform(cdist(new, x)), direct.transform(new))
    assert model.score(cdist(new, x)) == pytest.approx(direct.score(new))
    assert model.cluster_centers_ is None


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_weights_count_as_repeats_and_zero_as_absence(backend, metric):
    x = sample("blobs", 60, 2)
    weights = np.random.default_rng(0).integers(0, 4, 60)
    model = KMedoids(3, metric, random_state=0).fit(x if metric == "euclidean" else cdist(x, x), sample_weight=weights)
    assert weights[model.medoid_indices_].all()
    assert model.inertia_ == pytest.approx(cdist(np.repeat(x, weights, 0), x[model.medoid_indices_]).min(1).sum())
    assert oracle.changes(cdist(x, x), model.medoid_indices_, weights)[weights > 0].min() > -1e-9


def test_a_given_start_that_no_swap_improves_stays():
    x = sample("normal", 200, 2)
    ends = {tuple(KMedoids(9, random_state=seed).fit(x).medoid_indices_) for seed in range(4)}
    assert len(ends) > 1
    for end in ends:
        assert tuple(KMedoids(9, init=end[::-1]).fit(x).medoid_indices_) == end


def test_more_starts_are_no_worse():
    x = sample("normal", 200, 2)
    pairs = [[KMedoids(12, n_init=n, random_state=seed).fit(x).inertia_ for n in (1, 6)] for seed in range(4)]
    assert all(many <= one for one, many in pairs) and any(many < one for one, many in pairs)


def test_sampling_happens_only_when_asked_for(backend):
    x = sample("blobs", 150, 2)
    matrix = cdist(x, x)
    whole = KMedoids(7, random_state=0).fit(x)
    model = KMedoids(7, sample_size=30, n_init=2, random_state=0).fit(x)
    assert_no_swap_helps(whole, matrix)
    assert oracle.changes(matrix, model.medoid_indices_).min() < -1e-3
    assert model.inertia_ == pytest.approx(oracle.loss(matrix, model.medoid_indices_))
    assert_array_equal(model.labels_, matrix[model.medoid_indices_].argmin(axis=0))
    assert_array_equal(KMedoids(7, sample_size=999, random_state=0).fit(x).medoid_indices_, whole.medoid_indices_)
    kept = KMedoids(7, init=whole.medoid_indices_, sample_size=7).fit(x)
    assert_array_equal(kept.medoid_indices_, whole.medoid_indices_)


@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (20, "euclidean"), (70, "euclidean"), (5, "gower")])
def test_memory_is_linear(d, metric):
    x = sample("blobs", 4000, d)
    model = KMedoids(5, metric, random_state=0)
    model.fit(x)  # Compiling takes memory too.
    tracemalloc.start()
    model.fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) ** 2 / 10


@pytest.mark.parametrize(("n", "d", "metric"), [(5000, 20, "cosine"), (3000, 80, "euclidean"), (1500, 80, "cosine")])
def test_free_memory_changes_no_medoid(monkeypatch, n, d, metric):
    x = sample("normal", n, d, np.float32)
    found = []
    for free in 2**40, 10**7:
        monkeypatch.setattr(type(numpy_backend()), "free_memory", lambda _, free=free: free)
        found.append(KMedoids(10, metric, random_state=0).fit(x).medoid_indices_)
    assert_array_equal(*found)


@pytest.mark.parametrize("route", ["computed"], indirect=True)
@pytest.mark.parametrize(
    ("metric", "kind", "d"),
    [("cosine", "normal", 3), ("cosine", "normal", 20), ("cosine", "far_groups", 20), ("haversine", "normal", 2)],
)
def test_float32_directions_without_the_matrix(backend, route, metric, kind, d):
    x = sample(kind, 150, d, np.float32) / np.float32(4)
    matrix = pairwise_distances(x.astype(float), metric=metric)
    model = KMedoids(6, metric, random_state=0).fit(x)
    assert oracle.changes(matrix, model.medoid_indices_).min() >= -1e-5 * model.inertia_


def test_a_table_that_cannot_fit_is_refused_at_once():
    with pytest.raises(MemoryError, match="Lower n_clusters, or set sample_size"):
        KMedoids(500_000).fit(np.arange(1e6)[:, None])


@pytest.mark.parametrize("d", [2, 20])
def test_the_same_bytes_at_any_thread_count(monkeypatch, d):
    x = sample("normal", 4000, d, np.float32)
    fits = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        model = KMedoids(30, random_state=0).fit(x)
        fits.append((model.medoid_indices_.tobytes(), model.inertia_, model.n_iter_))
    assert len(set(fits)) == 1


def test_poor_results_warn(backend):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        assert KMedoids(3).fit(np.repeat(np.eye(2), 9, axis=0)).inertia_ == 0


def test_running_out_of_passes_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert KMedoids(20, max_iter=1, random_state=0).fit(sample("normal", 1500, 2)).n_iter_ == 1


def test_device_rows_give_device_results_and_pickle_for_the_host(gpu):
    x = two_groups(60, 3)
    with gpuclust.use_backend("cuda"):
        device = gpuclust.backends.cuda_backend().asarray(x)
        model = KMedoids(2, random_state=0).fit(device)
        results = model.labels_, model.medoid_indices_, model.cluster_centers_, model.predict(device)
        assert all(map(gpuclust.backends.is_on_device, results))
        saved = pickle.dumps(model)
    assert_array_equal(pickle.loads(saved).predict(x), model.labels_.get())


def people():
    return pd.DataFrame(
        {
            "age": [20, 22, None, 25, 60, 64, 61, 70],
            "town": ["Ayr", "Ayr", "Ayr", None, "Ely", "Ely", "Rye", "Ely"],
            "pet": pd.Categorical([3, 3, 1, 3, 2, 2, 2, None]),
        }
    )


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_new_tables_are_encoded_as_the_training_table_was(backend, metric):
    table = people()
    model = KMedoids(2, metric, random_state=0).fit(table)
    assert adjusted_rand_score(model.labels_, [0] * 4 + [1] * 4) == 1
    expected = pairwise_distances(table, metric=metric)[:, model.medoid_indices_]
    for rows in [7], [6, 2], [3]:
        assert_allclose(model.transform(table.iloc[rows]), expected[rows])
    stranger = pd.DataFrame({"age": [500], "town": ["Aa"], "pet": [0]})
    assert_array_equal(model.transform(stranger), [[1, 1]])
    assert list(model.feature_names_in_) == ["age", "town", "pet"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["town", "age", "pet"]])
    with pytest.raises(ValueError, match="Column 'age' of X should hold numbers, but has the text 'old' at row 0"):
        model.predict(stranger.assign(age="old"))


def test_a_model_of_a_table_is_plain_data():
    cells = people().to_numpy(object, na_value=None)
    model = KMedoids(2, "gower", metric_params={"categorical": [2]}, random_state=0).fit(cells)
    assert model.cluster_centers_.tolist() == cells[model.medoid_indices_].tolist()
    state = json.loads(json.dumps(model.effective_metric_params_, default=np.ndarray.tolist))
    assert state == {"ranges": [[20, 70], [0, 1], [0, 1]], "categories": [None, ["Ayr", "Ely", "Rye"], [1, 2, 3]]}
    assert_allclose(pairwise_distances(cells[:2], model.cluster_centers_, "gower", **state), model.transform(cells[:2]))
    assert not any(getattr(value, "dtype", float) == np.dtype(object) for value in vars(model).values())


def test_s1_reaches_fasterpams_loss(data_dir):
    """The alternating method ends 1.3 to 1.9 times higher here."""
    x = pd.read_csv(data_dir / "benchmarks" / "s1.csv.gz")[["x", "y"]].to_numpy(float)[::3]
    theirs = pytest.importorskip("kmedoids").fasterpam(cdist(x, x), 15, random_state=0, n_cpu=1).loss
    for seed in range(10):
        assert KMedoids(15, random_state=seed).fit(x).inertia_ == pytest.approx(theirs, 1e-3)


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_mushrooms(data_dir, metric):
    table = pd.read_csv(data_dir / "mushroom.csv.gz", na_values="?")[::4]
    kinds = table.pop("class")
    assert table.isna().sum().sum() > 500
    model = KMedoids(12, metric, random_state=0).fit(table)
    assert pd.crosstab(model.labels_, kinds.to_numpy()).max(axis=1).sum() > 0.88 * len(table)
    assert_array_equal(model.predict(table[::-1][:50]), model.labels_[::-1][:50])
    assert_no_swap_helps(model, pairwise_distances(table, metric=metric))


def test_pipeline_and_grid_search(capsys):
    x = sample("blobs", 90, 3)
    search = GridSearchCV(make_pipeline(StandardScaler(), KMedoids(random_state=0)), {"kmedoids__n_clusters": [2, 7]})
    assert search.fit(x).best_params_ == {"kmedoids__n_clusters": 7}
    assert GridSearchCV(KMedoids(metric="precomputed"), {"n_clusters": [2, 7]}).fit(cdist(x, x)).best_index_ == 1
    assert capsys.readouterr() == ("", "")


def test_one_asymmetric_pair_in_a_large_matrix_is_found():
    x = sample("normal", 200, 2)
    matrix = cdist(x, x)
    matrix[101, 77] += 1
    with pytest.raises(ValueError, match=r"symmetric, but X\[77, 101\]"):
        KMedoids(2, "precomputed").fit(matrix)


def lopsided():
    matrix = 1 - np.eye(4)
    matrix[3, 1] = 5
    return matrix


@pytest.mark.parametrize(
    ("parameters", "x", "weights", "message"),
    [
        ({"n_clusters": 5}, np.eye(4), None, "n_samples=4 should be >= n_clusters=5"),
        ({"metric": "nearest"}, np.eye(4), None, "metric must be one of"),
        ({"metric_params": {"p": 3}}, np.eye(4), None, "takes no parameter 'p'"),
        ({"metric_params": 3}, np.eye(4), None, "metric_params must be a dict"),
        ({"init": "build"}, np.eye(4), None, "init must be"),
        ({"init": [1, 1]}, np.eye(4), None, "2 different rows"),
        ({"init": [0, 4]}, np.eye(4), None, "2 different rows"),
        ({"init": [0.0, 1.0]}, np.eye(4), None, "2 different rows"),
        ({"init": [0, 1]}, np.eye(4), [0, 1, 1, 1], "that have weight"),
        ({"n_init": 0}, np.eye(4), None, "n_init must be"),
        ({"max_iter": 0}, np.eye(4), None, "max_iter must be"),
        ({"sample_size": 1}, np.eye(4), None, "sample_size must be an integer of at least 2"),
        ({}, np.eye(4), [0, 0, 0, 1], "Only 1 rows have a sample_weight above zero"),
        ({}, [[0, 1], [np.nan, 1]], None, "NaN at row 1, column 0"),
        ({}, [["a"], ["b"]], None, "Column 0 of X should hold numbers"),
        ({"metric": "precomputed"}, np.ones((4, 3)), None, "square"),
        ({"metric": "precomputed"}, 0.5 + np.eye(4) / 2, None, "similarity matrix"),
        ({"metric": "precomputed"}, lopsided(), None, r"symmetric, but X\[1, 3\]"),
    ],
)
def test_bad_input_names_the_cause(parameters, x, weights, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(**{"n_clusters": 2, **parameters}).fit(x, sample_weight=weights)


def test_unfitted():
    assert not hasattr(KMedoids(), "cluster_centers_")
    with pytest.raises(NotFittedError):
        KMedoids().predict(np.eye(2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [KMedoids(3), KMedoids(3, "gower")],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": "as for scikit-learn's KMeans"},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
