"""Every way of writing one table gives its numbers, or a message with the cause and the option."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import signal
import sys
import threading
from pathlib import Path

import duckdb
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust.cli.tables.numbers import MISSING_WORDS, _plain
from gpuclust.cli.tables.table import database, execute_long
from tests.cli.sheets import (
    GROUPS,
    HEADER,
    MASS,
    MEANS,
    ROWS,
    SHIFT,
    WIDTH,
    as_text,
    cells_of,
    means_of,
    put,
    put_columns,
    put_workbook,
    respelt,
)

CLEAN = as_text()
LINES = CLEAN.splitlines(keepends=True)
TYPED = [HEADER, *([name, *map(float, cells)] for name, *cells in ROWS)]
SWAP = str.maketrans(",.", ".,")


@pytest.fixture
def is_clean(told):
    def is_clean(name, *options):
        summary = told("kmeans", name, "-k", 3, "-o", "labels.npy", *options)
        assert list(means_of(summary).values()) == pytest.approx(list(MEANS.values()), rel=1e-12)
        assert adjusted_rand_score(GROUPS, np.load("labels.npy")) == 1
        return summary

    return is_clean


def with_line(number, line):
    return "".join([*LINES[: number - 1], line, *LINES[number - 1 :]])


SAME = {
    "clean": CLEAN,
    "semicolons": as_text(separator=";"),
    "tabs": as_text(separator="\t"),
    "bars": as_text(separator="|"),
    "aligned": "".join(
        f'  "{name}"' + "".join(f"{cell:>12}" for cell in cells) + "\n" for name, *cells in [HEADER, *ROWS]
    ),
    "all quoted": as_text(quoting=csv.QUOTE_ALL),
    "space after the comma": CLEAN.replace(",", ", "),
    "trailing comma": CLEAN.replace("\n", ",\n"),
    "decimal commas and semicolons": respelt(lambda x: f"{x:g}".replace(".", ","), ";"),
    "decimal commas and tabs": respelt(lambda x: f"{x:g}".replace(".", ","), "\t"),
    "decimal commas in quotes": respelt(lambda x: f"{x:g}".replace(".", ",")),
    "thousands commas": respelt("{:,g}".format),
    "thousands points": respelt(lambda x: f"{x:,g}".translate(SWAP), ";"),
    "thousands spaces": respelt(lambda x: f"{x:,g}".replace(",", "\u202f").replace(".", ","), ";"),
    "thousands apostrophes": respelt(lambda x: f"{x:,g}".replace(",", "'")),
    "exponents": respelt("{:.8E}".format),
    "money": respelt(lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}"),
    "per cent": respelt("{:g} %".format),
    "true minus": respelt(lambda x: f"{x:g}".replace("-", "−")),
    "brackets": respelt(lambda x: f"({-x:g})" if x < 0 else f"{x:g}"),
    "trailing minus": respelt(lambda x: f"{-x:g}-" if x < 0 else f"{x:g}"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + with_line(4, "\n,,,\n   \n,\n") + ",,,\n\n",
    "a line break in a cell": CLEAN.replace("Zoë Müller 3,", '"Zoë\nMüller",'),
    "a NUL in a cell": CLEAN.replace("Müller 3,", "Müller\0,"),
    "no header": as_text(ROWS),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": as_text(separator="\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_that_give_the_clean_result(is_clean, form):
    assert is_clean(put(SAME[form]))["warnings"] == []


ASKED = {
    "a title": ("Birds of 2024\n\n" + CLEAN, "1 cell at line 1", "--skip 2"),
    "a title from a spreadsheet": ("Birds,,,\n,,,\n" + CLEAN, "only 1 of its 4 columns", "--skip 2"),
    "details of the export": ("Source,survey\nDate,2024-01-31\n" + CLEAN, "2 cells at line 1", "--skip 2"),
    "names of groups": ("Who,Size,,\n" + CLEAN, "only 2 of its 4 columns", "--skip 1"),
    "a line for Excel": ("sep=;\n" + as_text(separator=";"), "at line 1", "--skip 1"),
    "totals": (CLEAN + f"All,{WIDTH.sum():.1f},{MASS.sum()},{SHIFT.sum():.1f}\n\n", "line 62", "--skip-footer 1"),
    "a total among averages": (
        CLEAN + f"All,{WIDTH.mean()},{MASS.sum()},{SHIFT.mean()}\n",
        "line 62",
        "--skip-footer 1",
    ),
    "years for names": (as_text([["name", 2021, 2022, 2023], *ROWS]), "names or data", "--header"),
    "the names that pandas makes up": (as_text([range(3), *(row[1:] for row in ROWS)]), "line 1", "--header"),
}


@pytest.mark.parametrize("form", ASKED)
def test_forms_whose_message_leads_to_the_clean_result(refused, is_clean, form):
    content, cause, option = ASKED[form]
    line = refused("kmeans", put(content), "-k", 3, "-o", "out.csv")
    assert cause in line
    assert option in line
    is_clean("in.csv", *option.split())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (LINES[0], "a header but no rows"),
        (with_line(9, "a,1,2\n"), "3 cells at line 9"),
        (with_line(58, "a,1,2,3,4\n"), "5 cells at line 58"),
        (with_line(9, '\n"a\nb",1,2,3\n\nc,1\n'), "2 cells at line 13"),
        (with_line(9, '"a,1,2,3\n'), "line 9"),
        (
            with_line(9, '\n"a\nb",1,2,3\nc,about 4,2,3\n'),
            "Column 'width' of in.csv should hold numbers, but line 12 has",
        ),
        (with_line(9, "a,1,#DIV/0!,3\n"), "line 9 has '#DIV/0!'"),
        (with_line(9, "a,1,inf,3\n"), "line 9 has 'inf'"),
        (with_line(9, "a,1,1_000,3\n"), "line 9 has '1_000'"),
        (with_line(9, 'a,"1,5",2,3\n'), "one decimal mark"),
        (with_line(2, "-,cm,g,mm\n"), "line 2 has 'cm'"),
        (with_line(30, LINES[0]), "line 30 has 'width'"),
        (gzip.compress(CLEAN.encode(), mtime=0), "the suffix of its format"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_faults_are_named(refused, content, cause):
    assert cause in refused("kmeans", put(content), "-k", 3, "-o", "out.csv")


@pytest.mark.parametrize(
    ("separator", "cells", "point", "comma"),
    [(",", ["1,200", "3,400", "5,900"], 3500, 3.5), (";", ["1.200", "3.400", "5.900"], 3.5, 3500)],
)
def test_a_mark_that_could_be_either_is_not_guessed(refused, told, separator, cells, point, comma):
    put(as_text([["a", "b"], *zip(cells, [7, 3, 9], strict=True)], separator))
    assert "--decimal" in refused("kmeans", "in.csv", "-k", 2)
    assert means_of(told("kmeans", "in.csv", "-k", 2, "--decimal", "point"))["a"] == pytest.approx(point)
    assert means_of(told("kmeans", "in.csv", "-k", 2, "--decimal", "comma"))["a"] == pytest.approx(comma)


def test_what_comes_after_thirty_thousand_whole_numbers_is_still_read(told, refused):
    body = "a,b\n" + "".join(f"{i * 7 % 5},{i * i % 11}\n" for i in range(30_000))
    assert means_of(told("kmeans", put(body + "1.6,0\n"), "-k", 2))["a"] == pytest.approx(60_001.6 / 30_001, rel=1e-12)
    assert "1 cell at line 30,002" in refused("kmeans", put(body + "1\n"), "-k", 2)
    assert "--decimal" in refused("kmeans", put(body + '"1,600",0\n'), "-k", 2)


def test_words_are_told_from_numbers_and_empty_cells(tmp_path):
    empty = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "\xa0", "\u202fNone"]
    cells = ["2.5", "Inf", "-inf", *empty, "Oslo", "Nice", "東京"]
    with database(tmp_path) as db:
        db.execute("CREATE TABLE cells AS SELECT unnest(?) AS c0", [cells])
        (read,) = db.execute(f"SELECT list({_plain('c0')}::VARCHAR) FROM cells").fetchone()
    assert read == ["2.5", "inf", "-inf", *["nan"] * len(empty), None, None, None]


def test_a_late_point_in_a_file_of_decimal_commas(told, refused):
    body = "a;b\n" + "".join(f"{i * 7 % 5};{i * i % 11},5\n" for i in range(2000))
    assert means_of(told("kmeans", put(body + "1.000;0\n"), "-k", 2))["a"] == pytest.approx(5000 / 2001)
    assert means_of(told("kmeans", put(body + "1.5;0\n"), "-k", 2))["a"] == pytest.approx(4001.5 / 2001)
    assert "--decimal" in refused("kmeans", put(body.replace(",5", "") + "1.052;0\n"), "-k", 2)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Crème à Tromsø"), ("cp1250", "Plzeň"), ("cp932", "東京の天気")]
)
def test_windows_encodings_come_back_byte_for_byte(is_clean, told, refused, encoding, word):
    put(CLEAN.replace("Zoë Müller", word).encode(encoding))
    assert "--encoding" in is_clean("in.csv")["warnings"][0]
    for options in ([], ["--encoding", encoding]):
        told("kmeans", "in.csv", "-k", 3, *options, "-o", "out.csv")
        assert re.sub(rb",\w+\n", b"\n", Path("out.csv").read_bytes()) == Path("in.csv").read_bytes()
    assert "needs its code page" in refused("kmeans", "in.csv", "-k", 3, "-o", "out.parquet")
    told("kmeans", "in.csv", "-k", 3, "--encoding", encoding, "-o", "out.parquet")
    assert duckdb.sql("SELECT name FROM 'out.parquet'").fetchall()[0] == (f"{word} 0",)


def test_a_code_page_that_is_plainly_not_western_must_be_named(is_clean, refused):
    put(CLEAN.replace("Zoë Müller", "Москва").encode("cp1251"))
    assert "--encoding, such as cp1251" in refused("kmeans", "in.csv", "-k", 3)
    assert is_clean("in.csv", "--encoding", "cp1251")["warnings"] == []


def test_utf16_that_is_longer_than_the_sample(told):
    assert (
        told("kmeans", put(("a,b\n" + f"1.5,{'x' * 999}\n" * 600 + "2.5,é\n").encode("utf-16")), "-k", 2)["rows"] == 601
    )


@pytest.mark.parametrize("word", ["逞肚郴翻", "Ruë Gâdâ-Saçnönö", "👨\u200d🔧 ✅"])
def test_odd_words_in_utf8_stay_utf8(told, word):
    told("kmeans", put(CLEAN.replace("Zoë Müller", "x").replace("x 59", word)), "-k", 3, "-o", "out.parquet")
    assert duckdb.sql("SELECT name FROM 'out.parquet'").fetchall()[-1] == (word,)


@pytest.mark.filterwarnings("default")
def test_an_accent_past_the_first_megabyte_decides_the_encoding(told):
    put(("a,b\n" + f"1.5,{'x' * 999}\n" * 1100 + "2.5,Crème brûlée à la française\n").encode("cp1252"))
    assert "is not UTF-8" in told("kmeans", "in.csv", "-k", 2)["warnings"][0]


def test_a_wrong_encoding(refused):
    put(CLEAN.encode("cp1252"))
    assert "not utf-8 at line 2" in refused("kmeans", "in.csv", "-k", 3, "--encoding", "utf-8")
    assert "No encoding is called" in refused("kmeans", "in.csv", "-k", 3, "--encoding", "klingon")


@pytest.mark.parametrize(("name", "module"), [("in.csv.gz", gzip), ("in.BZ2", bz2), ("in.tsv.xz", lzma)])
def test_compressed_files(is_clean, refused, name, module):
    whole = module.compress(CLEAN.encode())
    is_clean(put(whole, name))
    assert "Check that it is whole" in refused("kmeans", put(whole[:-20], name), "-k", 3)


def test_from_standard_input_to_standard_output(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    outcome = run("kmeans", "-", "-k", 3, "-o", "-")
    assert [row[:-1] for row in csv.reader(io.StringIO(outcome.out))] == [HEADER, *ROWS]
    assert "Clustered 60 × 3" in outcome.err


@pytest.mark.parametrize("name", ["a[1].parquet", "it's *.parquet", "year=2024/in.PARQUET"])
def test_parquet_under_names_that_mean_something_to_duckdb(is_clean, name):
    duckdb.sql(f"COPY (FROM '{put(CLEAN)}') TO 'in.parquet'")
    duckdb.sql("COPY (SELECT 1 AS other) TO 'a1.parquet'")
    Path(name).parent.mkdir(exist_ok=True)
    Path("in.parquet").rename(name)
    assert list(is_clean(name)["columns"]) == HEADER


def test_parquet_types(told, refused):
    duckdb.sql("""
        COPY (SELECT (i * i)::UTINYINT AS small, (i / 4)::DECIMAL(5, 2) AS exact, nullif(i * 3, 0) AS gap,
                     (i * 2)::VARCHAR AS words, i > 3 AS flag, DATE '2024-01-01' + i::INT AS day, [i, i] AS pair
              FROM range(8) t(i)) TO 'in.parquet'""")
    assert means_of(told("kmeans", "in.parquet", "-k", 2)) == {"small": 17.5, "exact": 0.875, "gap": 12, "words": 7}
    assert "is not text" in refused("kmeans", "in.parquet", "-k", 2, "--skip", 1)


@pytest.mark.parametrize("name", ["in.parquet", "in.xlsx", "in.npz"])
def test_a_file_that_is_not_what_its_suffix_says(refused, name):
    assert f"{name} is not a whole" in refused("kmeans", put(CLEAN, name), "-k", 3)


def test_a_format_that_is_not_read(refused):
    assert "Cannot read in.json in that format" in refused("kmeans", put('[{"a": 1}]', "in.json"), "-k", 1)


def test_workbooks(is_clean, refused, told):
    put_workbook(birds=TYPED, titled=[["Birds"], [], *([None, *row] for row in TYPED)])
    assert "Took the sheet 'birds', of 2" in is_clean("in.xlsx")["notes"][0]
    told("kmeans", "in.xlsx", "-k", 3, "-o", "out.csv")
    assert [row[2] for row in cells_of("out.csv")[1:]] == list(map(str, MASS))
    assert "birds, titled" in refused("kmeans", "in.xlsx", "-k", 3, "--sheet", "fish")
    assert "--skip 2" in refused("kmeans", "in.xlsx", "-k", 3, "--sheet", "titled")
    is_clean("in.xlsx", "--sheet", "titled", "--skip", 2)


def test_a_workbooks_errors_and_typed_thousands(refused):
    put_workbook(birds=[HEADER, ["two\nlines", 1, 2, 3], ["a", 1, "#DIV/0!", 3], *TYPED[1:]])
    assert "row 3 has '#DIV/0!'" in refused("kmeans", "in.xlsx", "-k", 3)
    put_workbook(prices=[["price", "weight"], ["1.052", 0.25], [326, 0.5], ["4.300", 1.125]])
    assert "--decimal" in refused("kmeans", "in.xlsx", "-k", 2)


def test_archives_of_arrays(is_clean, refused):
    x = np.column_stack([WIDTH, MASS, SHIFT])
    np.savez("one.npz", X=x, y=GROUPS)
    assert is_clean("one.npz")["notes"] == ["Took the array 'X'."]
    np.savez("two.npz", a=x[:5], b=x)
    assert "--array, from: a, b" in refused("kmeans", "two.npz", "-k", 3)
    is_clean("two.npz", "--array", "b")
    np.savez("pickled.npz", X=np.array([[{}]]))
    assert "not a whole .npz file of numbers" in refused("kmeans", "pickled.npz", "-k", 1)


def test_what_numpy_writes_as_text(is_clean):
    np.savetxt("in.txt", np.column_stack([WIDTH, MASS, SHIFT]))
    assert "Took line 1 as data" in is_clean("in.txt")["notes"][0]


def test_more_columns_than_one_query_takes(told):
    x = np.random.default_rng(0).normal(size=(4, 300)).round(2)
    rows = [[f"g{c}" for c in range(300)], *([str(value).replace(".", ",") for value in row] for row in x)]
    assert list(means_of(told("kmeans", put(as_text(rows, ";")), "-k", 2)).values()) == pytest.approx(x.mean(axis=0))


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_more_rows_than_one_query_takes(is_clean, refused, monkeypatch, name):
    def save(text):
        duckdb.sql(f"COPY (FROM read_csv('{put(text)}', all_varchar = true)) TO 'in.parquet'")

    monkeypatch.setattr("gpuclust.cli.tables.numbers._CELLS_A_QUERY", 25)
    save(CLEAN)
    is_clean(name)
    save(with_line(40, "a,1,x,3\n") + "a,1,y,3\n")
    assert re.search("(line 40|row 39) has 'x' .and 1 more", refused("kmeans", name, "-k", 3))


def test_one_column(told):
    assert means_of(told("kmeans", put_columns(width=WIDTH), "-k", 3)) == pytest.approx({"width": MEANS["width"]})


def test_text_with_no_header_is_noticed(refused, told):
    put("a,x\nb,y\na,y\nb,x\n")
    assert "--no-header" in refused("medoids", "in.csv", "-k", 2)
    assert told("medoids", "in.csv", "-k", 2, "--no-header")["rows"] == 4


def test_duckdb_fetches_no_extension(tmp_path):
    with database(tmp_path) as db:
        settings = db.sql("SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'").fetchall()
    assert settings == [("false",), ("false",)]


@pytest.mark.parametrize(
    ("execute", "statement"),
    [
        (duckdb.DuckDBPyConnection.execute, "SET threads = 1; CREATE TABLE t AS SELECT i {}"),
        (lambda db, statement: execute_long({db: statement}), "CREATE TABLE t AS SELECT i {}"),
        (lambda db, statement: execute_long({db: statement}), "SET VARIABLE v = (SELECT max(i) {})"),
    ],
    ids=["in the caller's thread", "in any thread", "in one task"],
)
def test_ctrl_c_stops_a_query(tmp_path, execute, statement):
    """The key is pressed once the query has counted a row, and the query has no end of its own."""
    over, unheard = threading.Event(), threading.Event()

    def press(db, watcher):
        with watcher:
            while not watcher.execute("SELECT last_value > 1 FROM duckdb_sequences()").fetchone()[0]:
                if over.wait(0.01):
                    return
        os.kill(os.getpid(), signal.SIGINT)
        if not over.wait(10):
            unheard.set()
            db.interrupt()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
    try:
        with pytest.raises(KeyboardInterrupt), database(tmp_path) as db:
            db.execute("CREATE SEQUENCE counted")
            threading.Thread(target=press, args=(db, db.cursor())).start()
            execute(db, statement.format(f"FROM range({10**15}) t(i) WHERE nextval('counted') + i < 0"))
    finally:
        over.set()
        signal.signal(signal.SIGINT, before)
    assert not unheard.is_set()
