"""Gower and hamming, on tables with text and missing cells."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, squareform

from gpuclust import (
    AgglomerativeClustering,
    KMedoids,
    linkage,
    pairwise_distances,
    pairwise_distances_argmin_min,
    pdist,
    radius_counts,
)
from tests.oracle import distances as oracle
from tests.samples import sample


def mixed(n, d, seed=0):
    """Every third column is text. A fifth of the cells are missing, and none in the first column."""
    rng = np.random.default_rng(seed)
    cells = rng.normal(1e3, 5, (n, d)).astype(object)
    cells[:, ::3] = rng.choice(["red", "green", "", "NA"], (n, len(range(0, d, 3))))
    cells[:, 1:][rng.random((n, d - 1)) < 0.2] = None
    return cells


def spans(*tables):
    columns = [[cell for cell in column if cell is not None] for column in np.vstack(tables).T]
    return [None if isinstance(column[0], str) else max(column) - min(column) for column in columns]


@pytest.mark.parametrize("d", [2, 7, 70])
def test_every_function_follows_gowers_definition(backend, d):
    x, y = mixed(37, d), mixed(21, d, seed=1)
    between, within = oracle.gower(x, y, spans(x, y)), oracle.gower(x, x, spans(x))
    assert_allclose(pairwise_distances(x, y, "gower"), between, rtol=1e-9)
    assert_allclose(pairwise_distances(x, metric="gower"), within, rtol=1e-9)
    assert_allclose(pdist(x, "gower"), squareform(within), rtol=1e-9)
    nearest, distances = pairwise_distances_argmin_min(x, y, metric="gower")
    assert_array_equal(nearest, between.argmin(axis=1))
    assert_allclose(distances, between.min(axis=1), rtol=1e-9)
    assert_array_equal(radius_counts(x, 0.4, metric="gower"), (within <= 0.4).sum(axis=1))


def test_hamming_counts_a_missing_cell_as_a_value_of_its_own(backend):
    x, y = mixed(30, 7), mixed(11, 7, seed=1)
    assert_allclose(pairwise_distances(x, y, "hamming"), (x[:, None] != y).mean(axis=2))
    assert_array_equal(radius_counts(x, 0.72, metric="hamming"), ((x[:, None] != x).mean(axis=2) <= 0.72).sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_gower_on_numbers_is_scaled_manhattan(backend, dtype):
    x = sample("blobs", 30, 5, dtype)
    scaled = x / np.ptp(x.astype(float), axis=0)
    found = pairwise_distances(backend.asarray(x), metric="gower")
    assert found.dtype == (np.float64 if dtype == np.float64 else np.float32)
    assert_allclose(backend.to_host(found), cdist(scaled, scaled, "cityblock") / 5, rtol=1e-6)


@pytest.mark.parametrize("gap", [1000.0, None])
def test_gower_on_many_rows_with_one_empty_cell_or_none(gap):
    x = mixed(130, 4)
    x[np.equal(x, None)] = "red"
    x[:, 1:3] = sample("normal", 130, 2)
    x[77, 2] = gap
    assert_allclose(pairwise_distances(x, metric="gower"), oracle.gower(x, x, spans(x)), rtol=1e-9)


def test_gowers_corners(backend):
    assert_array_equal(pdist([[1, np.nan], [np.nan, 2], [3, 2]], "gower"), [1, 1, 0])  # The first two share nothing.
    assert_array_equal(pdist([[5, np.nan, 0], [5, np.nan, 1]], "gower"), [0.5])
    # Past the given ranges, a column still counts for 1 at most, even if its range is a single value.
    assert_allclose(pdist([[0, 7], [1, 7], [9e99, 7 + 1e-9]], "gower", ranges=[[0, 4], [7, 7]]), [1 / 8, 1, 1])


def test_every_spelling_of_a_table_gives_one_answer():
    cells = mixed(25, 5)
    expected = oracle.gower(cells, cells, spans(cells))
    frame = pd.DataFrame(cells.tolist(), columns=list("abcde"))
    forms = [
        cells.tolist(),
        frame,
        frame.convert_dtypes(),
        frame.convert_dtypes().to_numpy(),
        frame.astype({"a": "category", "d": "category"}),
        frame.set_axis(list("aabbc"), axis=1),
        frame.to_numpy(object, na_value=np.nan),
    ]
    for form in forms:
        assert_allclose(pairwise_distances(form, metric="gower"), expected, rtol=1e-9)
    assert_allclose(pairwise_distances(frame, cells, "gower"), expected, rtol=1e-9)
    text = np.array([["a", "b"], ["a", "c"]])
    assert pdist(text, "hamming") == pdist(text.astype(bytes), "gower") == pdist(text.astype("T"), "gower") == 0.5


@pytest.mark.parametrize("dtype", ["string", "str"])
def test_text_columns_of_pandas_keep_their_missing_cells(dtype):
    cells = [["b", 1.0], [None, 2.0], ["a", 4.0], ["b", 3.0]]
    frame = pd.DataFrame(cells).astype({0: dtype})
    assert_array_equal(pdist(frame, "gower"), pdist(cells, "gower"))


def test_polars():
    polars = pytest.importorskip("polars")
    cells = mixed(25, 5)
    frame = polars.DataFrame(cells.tolist(), orient="row").cast({"column_0": polars.Categorical})
    assert_allclose(pairwise_distances(frame, metric="gower"), oracle.gower(cells, cells, spans(cells)), rtol=1e-9)


def test_which_columns_hold_categories():
    codes = pd.DataFrame({"code": [1, 2, 5]})
    assert_allclose(pdist(codes, "gower"), [0.25, 1, 0.75])
    for listed in ["code"], [0]:
        assert_array_equal(pdist(codes, "gower", categorical=listed), [1, 1, 1])
    assert_array_equal(pdist(codes.to_numpy(), "gower", categorical=[0]), [1, 1, 1])
    assert_array_equal(pdist(codes.astype("category"), "gower"), [1, 1, 1])
    assert_array_equal(pdist([[1], ["1"], [1.0]], "gower"), [1, 0, 1])
    assert_array_equal(pairwise_distances([["a"], ["b"]], [["b"], ["c"]], "gower", categories=[[]]), [[1, 1], [0, 1]])


def table_in(library, columns):
    if library == "lists":
        return [list(row) for row in zip(*columns.values(), strict=True)]
    module = pytest.importorskip(library)
    if library == "pandas":
        return pd.DataFrame({name: pd.array(cells) for name, cells in columns.items()})
    return module.table(columns) if library == "pyarrow" else module.DataFrame(columns)


LIBRARIES = ["lists", "pandas", "polars", "pyarrow"]
WIDE = [2**60, 2**60 + 1, 2**60]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("other", [0.5, "x", 7])
def test_wide_integers_stay_distinct_under_hamming(library, other):
    table = table_in(library, {"id": [*WIDE, None], "a": [other] * 4})
    assert_array_equal(pdist(table, "hamming"), [0.5, 0, 0.5, 0.5, 0.5, 0.5])
    assert_array_equal(pdist(table_in(library, {"id": WIDE, "a": [other] * 3}), "hamming"), [0.5, 0, 0.5])


@pytest.mark.parametrize("x", [np.array(WIDE), -np.array(WIDE), np.array(WIDE, np.uint64) + np.uint64(2**63)])
def test_wide_integers_in_an_array(backend, x):
    x = x[:, None]
    for rows in x, backend.asarray(x):
        assert type(found := pdist(rows, "hamming")) is type(rows)
        assert found.tolist() == [1, 0, 1]
    assert linkage(x, metric="hamming")[:, 2].tolist() == [0, 1]
    model = KMedoids(2, "hamming", init=[0, 1]).fit(x)
    assert model.predict(x[1:]).tolist() == model.labels_[1:].tolist()
    assert sorted(model.cluster_centers_.ravel()) == sorted(x[:2, 0].tolist())


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("other", [0.5, 7])
def test_wide_integers_reach_a_function_whole(library, other):
    table = table_in(library, {"id": WIDE, "a": [other] * 3})
    assert_array_equal(pdist(table, lambda a, b: abs(a[0] - b[0])), [1, 0, 1])


def test_wide_integers_reach_the_function_of_a_hierarchy():
    x = 2**60 + np.array([[0], [1], [5]])
    assert linkage(x, metric=lambda a, b: abs(a - b).sum())[:, 2].tolist() == [1, 4]
    model = AgglomerativeClustering(metric=lambda x: abs(x - x.T), linkage="single")
    assert model.fit(x).distances_.tolist() == [1, 4]


def test_bytes_do_not_wrap_around_in_a_function():
    assert pdist(np.array([[3], [250]], np.uint8), lambda a, b: abs(a - b).sum()) == 247


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "make",
    [
        lambda days: datetime.date(2020, 1, 1 + days),
        lambda days: datetime.datetime(2020, 1, 1 + days, 3),
        lambda days: datetime.datetime(2020, 1, 1 + days, tzinfo=datetime.UTC),
        lambda days: datetime.timedelta(days),
        lambda hours: datetime.time(hours),
    ],
    ids=["dates", "datetimes", "zoned", "durations", "times of day"],
)
def test_time_objects_are_quantities(library, make):
    table = table_in(library, {"t": [make(0), make(1), make(4), None], "b": [1.0] * 4})
    assert_allclose(pdist(table, "gower"), [1 / 8, 1 / 2, 0, 3 / 8, 0, 0])
    with pytest.raises(ValueError, match=r"Na[NT] at row 3"):
        pdist(table)


def test_a_model_takes_dates_in_any_form():
    days = np.array(["2020-01-01", "2020-01-02", "2024-01-01", "2024-01-03"], "M8[D]")[:, None]
    for metric in "gower", "hamming", "euclidean":
        model = KMedoids(2, metric, init=[0, 2]).fit(days)
        for form in days.astype("M8[ns]"), days.tolist(), days.astype("M8[s]").astype(object):
            assert_array_equal(model.transform(form), model.transform(days))


def test_nanoseconds_count():
    moments = np.datetime64("2020-01-01", "ns") + np.array([[0], [1], [0]])
    assert_array_equal(pdist(moments, "hamming"), [1, 0, 1])
    assert_allclose(pdist(moments - moments[0]), [1e-9, 0, 1e-9])


def test_dates_that_a_model_has_kept_as_categories_still_match():
    days, kept = [[datetime.date(2020, 1, 1)], [datetime.date(2020, 1, 2)]], [["2020-01-01", "2020-01-02"]]
    assert_array_equal(pairwise_distances(days, [["2020-01-02"]], "gower", categories=kept), [[1], [0]])


def test_arrows_names_and_dictionaries():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"code": [1, 2, 5], "town": pa.array(["Ayr", None, "Ayr"]).dictionary_encode()})
    assert_allclose(pdist(table, "gower", categorical=["code"]), [1, 0.5, 1])
    assert_allclose(pdist(table, "hamming"), [1, 0.5, 1])
    assert KMedoids(2, "gower").fit(table).feature_names_in_.tolist() == ["code", "town"]


def test_times_are_quantities():
    days = pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-05", None])
    for column in days, days.tz_localize("Asia/Tokyo"), days - days[0]:
        assert_allclose(pdist(pd.DataFrame({"t": column, "b": True}), "gower"), [1 / 8, 1 / 2, 0, 3 / 8, 0, 0])


def test_tables_need_no_pandas():
    code = (
        "import sys; sys.modules['pandas'] = None; import gpuclust; print(gpuclust.pdist([['a'], [None]], 'hamming'))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[1.]\n"


FRAME = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pdist([["a", 1], [None, np.nan]], "gower"), "no value at all in row 1"),
        (lambda: pdist([["a", 1], ["b", np.inf]], "gower"), "infinity at row 1, column 1"),
        (lambda: pdist(np.array([[0, 1], [np.nan, 1]]), "hamming"), "NaN at row 1, column 0"),
        (lambda: pdist(FRAME[:0], "gower"), "0 sample"),
        (lambda: pdist(FRAME[[]], "gower"), "0 feature"),
        (lambda: pdist(["a", "b"], "gower"), "2D array"),
        (lambda: pdist(FRAME["b"], "hamming"), "2D array"),
        (lambda: pdist(FRAME.assign(a=1j), "gower"), "Complex"),
        (lambda: pdist(FRAME.assign(a=[[1], [2]]), "gower"), "Column 'a' of X has a cell that is neither"),
        (lambda: pairwise_distances(FRAME, FRAME[["a"]], "gower"), "X has 2 features, but Y has 1"),
        (lambda: pairwise_distances(FRAME, FRAME[["b", "a"]], "gower"), "same columns in the same order"),
        (lambda: pdist(FRAME, "gower", categorical=["c"]), "categorical lists 'c'"),
        (lambda: pdist(FRAME, "gower", categorical="a"), "categorical must be a list"),
        (lambda: pdist(FRAME, "gower", categorical=[True, False]), "categorical lists True"),
        (lambda: pdist(FRAME, "gower", categories=[None]), "categories has 1 entries"),
        (lambda: pdist(FRAME, "gower", categories=[None, None]), "Column 'b' of X should hold numbers"),
        (lambda: pdist(FRAME, "gower", ranges=[1, 2]), "ranges must be a finite 2 × 2 matrix"),
        (lambda: pdist(FRAME, "gower", ranges=[[2, 1], [0, 1]]), "falls for column 0"),
    ],
)
def test_bad_tables_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
