"""Which columns are used, and the rows that the model is given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import minmax_scale, normalize, robust_scale, scale

import gpuclust
from tests.cli.sheets import GROUPS, MASS, SHIFT, WIDTH, as_text, cells_of, labels_of, put, put_columns

X = np.column_stack([WIDTH, MASS, SHIFT])
N = len(X)
SCATTERED = np.random.default_rng(1).permutation(1000)[:N]


@pytest.fixture
def given(told, monkeypatch):
    """Run k-means, and return the rows that it was given."""
    seen, fit = [], gpuclust.KMeans.fit
    monkeypatch.setattr(gpuclust.KMeans, "fit", lambda self, x: seen.append(x) or fit(self, x))
    return lambda name, *options: told("kmeans", name, "-k", 3, *options) and seen[-1]


@pytest.mark.parametrize(
    ("name", "cells", "use"),
    [
        ("n", range(N), "left out: a counter"),
        ("n", np.arange(N) % 25, "left out: a counter"),
        ("n", np.arange(N) % 5, "standardised"),  # It rises by 1 on only 81% of the rows.
        ("n", np.arange(N) * 2, "standardised"),
        ("n", np.arange(N) + 0.5, "standardised"),
        ("n", np.argsort(SCATTERED), "left out: an id"),
        ("n", SCATTERED, "standardised"),
        ("n", [f"{code:05}" for code in SCATTERED], "left out: an id"),
        ("geonameid", SCATTERED, "left out: an id"),
        ("customerID", SCATTERED // 100, "left out: an id"),
        ("user_id", ["C17", *SCATTERED[1:]], "left out: an id"),
        ("", SCATTERED, "left out: an id"),
        ("humid", SCATTERED // 100, "standardised"),
        ("Price Index", SCATTERED, "standardised"),
        ("Order Date", 45_000 + SCATTERED, "left out: a date"),
        ("created_at", 1_700_000_000 + SCATTERED, "left out: a date"),
        ("time", 45_000 + SCATTERED, "standardised"),
        ("n", 2024_01_01 + SCATTERED % 12 * 100 + SCATTERED % 28, "left out: a date"),
        ("n", 2024_01_01 + SCATTERED, "standardised"),
        ("Customer No", SCATTERED, "left out: an id"),
        ("visit_number", SCATTERED // 100, "standardised"),
        ("__index_level_0__", SCATTERED, "left out: an id"),
        ("n", [7.5] * N, "left out: constant"),
        ("n", ["NA"] * N, "left out: empty"),
        ("n", ["red", "blue"] * (N // 2), "left out: text"),
        ("n", [f"2024_{month % 12 + 1:02}" for month in range(N)], "left out: text"),
        ("n", ["2", "3", "many"] * (N // 3), "left out: text in 20 cells, such as 'many'"),
        ("cluster", GROUPS, "left out: an earlier result"),
    ],
)
def test_what_is_done_with_a_column(told, name, cells, use):
    summary = told("kmeans", put_columns(**{name or " ": cells}, width=WIDTH), "-k", 3)
    assert list(summary["columns"].values()) == [use, "standardised"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], scale(X)),
        (["--scale", "none"], X),
        (["--scale", "range"], minmax_scale(X)),
        (["--scale", "robust"], robust_scale(X)),
        (["--exclude", "MASS"], scale(X[:, [0, 2]])),
        (["--columns", "shift,width"], scale(X[:, [2, 0]])),
        (["--columns", "shift", "--columns", "mass"], scale(X[:, [2, 1]])),
        (["--metric", "cosine"], normalize(scale(X))),
        (["--pca", 2], PCA(2).fit_transform(scale(X))),
        (["--pca", 0.5], PCA(1).fit_transform(scale(X))),
    ],
)
def test_the_rows_are_those_that_scikit_learn_would_make(given, options, expected):
    np.testing.assert_allclose(given(put(as_text()), *options), expected, atol=1e-9)


def test_arrays_are_scaled_only_on_request(given):
    np.save("x.npy", X)
    np.testing.assert_array_equal(given("x.npy"), X)
    np.testing.assert_allclose(given("x.npy", "--scale", "standard", "--exclude", "x1"), scale(X[:, [0, 2]]))


def test_a_fault_in_an_array_is_placed_in_the_file(refused):
    np.save("x.npy", np.where((np.arange(N) == 50)[:, None] & [False, False, True], np.inf, X))
    assert "x.npy contains infinity at row 50, column 2" in refused("hdbscan", "x.npy", "--exclude", "x0")


def test_empty_cells_take_the_median_and_empty_rows_keep_their_place(given, run):
    put("note,a,b\n,1,10\nx,NA,20\nnothing,,n/a\n,2,?\n,9,70\n")
    np.testing.assert_array_equal(given("in.csv", "--scale", "none"), [[1, 10], [2, 20], [2, 20], [9, 70]])
    out = run("kmeans", "in.csv", "-k", 2, "-o", "out.csv").out
    assert "a, b -> standardised, the median in 1 empty cell" in out
    assert "Left 1 row with no cluster" in out
    assert cells_of("out.csv")[3] == ["nothing", "", "n/a", ""]


def test_naming_a_column_overrules_the_rules(told):
    summary = told(
        "kmeans", put_columns(**{"id": range(N), "a, b": WIDTH}), "-k", 2, "--columns", "id", "--columns", "a, b"
    )
    assert summary["columns"] == {"id": "standardised", "a, b": "standardised"}


def test_medoids_use_text(told):
    colour = np.array(["red", " red", "NA", "NA", "grün", "gru\u0308n"])[2 * GROUPS + np.arange(N) // 30]
    put_columns(who=[f"p{i}" for i in range(N)], colour=colour, land=["x"] * N, size=["Big", "big."] * 30, mass=MASS)
    summary = told("medoids", "in.csv", "-k", 3, "--exclude", "size", "-o", "out.csv")
    assert list(summary["columns"].values()) == [
        *("left out: an id or free text", "categories", "left out: constant", "left out: excluded"),
        "scaled by its range",
    ]
    assert adjusted_rand_score(GROUPS, labels_of("out.csv")) == 1
    found = {(c["profile"][0]["category"], c["profile"][0]["value"]) for c in summary["clusters"]}
    assert found == {("red", 1), ("NA", 1), ("grün", 1)}
    assert "'Big' and 'big.' kept apart" in told("medoids", "in.csv", "-k", 3)["columns"]["size"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--columns widht", "no column 'widht' (the nearest is 'width')"),
        ("--exclude q", "it has name, width, mass, shift"),
        ("--columns name", "line 2 has 'Zoë Müller 0'"),
        ("--exclude width,mass,shift", "no column to cluster on (name: text)"),
        ("--columns mass --exclude mass", "leaves no column"),
        ("--lat width", "go together"),
        ("--lat mass --lon width", "not swapped"),
        ("--lat width --lon width", "the same column"),
        ("--lat width --lon mass --pca 1", "over the globe"),
        ("--metric haversine", "--lat and --lon"),
        ("--metric manhattan", "medoids"),
        ("--metric nearness", "must be one of"),
        ("--pca 4", "up to 3"),
    ],
)
def test_options_that_cannot_be_met(refused, options, cause):
    assert cause in refused("kmeans", put(as_text()), "-k", 3, *options.split())


def test_penguins(told, data_dir):
    file = data_dir / "penguins_raw.csv"
    for seed in range(5):
        summary = told("kmeans", file, "-k", 3, "-o", "out.csv", *["--seed", seed] * bool(seed))
        labels, species = labels_of("out.csv"), np.array([row[2] for row in cells_of(file)[1:]])
        assert np.flatnonzero(labels == -2).tolist() == [3, 271]
        assert adjusted_rand_score(species[labels >= 0], labels[labels >= 0]) >= 0.9
    assert summary["columns"]["Sample Number"] == "left out: a counter"
    assert [row[:-1] for row in cells_of("out.csv")] == cells_of(file)


def test_the_runner_up_among_penguins(told, data_dir):
    two, three = told("kmeans", data_dir / "penguins_raw.csv", "-k", "auto")["choice"][:2]
    assert (two["k"], two["remark"], three["k"], three["remark"]) == (2, "taken", 3, "runner-up")
    x = pd.read_csv(data_dir / "penguins_raw.csv").select_dtypes(float).dropna(how="all")
    x = ((x.fillna(x.median()) - x.mean()) / x.std(ddof=0)).to_numpy()
    assert two["silhouette"] == pytest.approx(silhouette_score(x, KMeans(2, n_init=10, random_state=0).fit_predict(x)))
