"""Writing the input's cells back, with the results beside them."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.cli import spool
from gpuclust.cli.tables import OTHER_FORMATS, Source
from gpuclust.cli.tables.arrays import Matrix
from gpuclust.cli.tables.names import counted, distinct_names
from gpuclust.cli.tables.table import Dialect, Table, database, execute_long, identifier, literal
from gpuclust.cli.tables.text import BLOCK, COMPRESSORS

STANDARD_OUTPUT = Path("-")
NO_CLUSTER = -2  # The label of a row with no features. It is written as an empty cell; noise is -1.

# DuckDB's least and usual row groups. It holds several while it writes, so they shrink where memory is short.
_GROUP_ROWS, _BYTES_A_CELL = (2048, 122_880), 64
_DICTIONARY_SHARE = 1 / 50  # Of a group's rows. Past it, DuckDB stops seeking a column's different values.
_FORMATS = {".npy": "labels", ".parquet": "parquet", ".pq": "parquet", ".csv": "text", ".tsv": "text"}
_UNWRITABLE = (".xlsx", ".xlsm", ".xls", ".ods", ".npz", *OTHER_FORMATS)
_IS_FORMULA = r"regexp_matches({0}, '^\s*[-+=@]|^[\t\r]') AND NOT regexp_full_match({0}, '[-+][\d.,]*([eE][-+]?\d+)?')"


def check_format(path: Path) -> None:
    if path.suffix.lower() in _UNWRITABLE or (path.suffix.lower() in COMPRESSORS and _format(path) != "text"):
        raise ValueError(f"Cannot write {path} in that format. Give -o a .csv, .tsv, .csv.gz, .parquet or .npy file.")


def refuse_guessed_letters(source: Table, path: Path | None) -> None:
    """Text goes back in the bytes that it came in, whatever they meant. Parquet would keep a wrong guess for good."""
    if path and _format(path) == "parquet":
        raise ValueError(
            f"{source.label} is not UTF-8, and writing Parquet needs its code page. Name it with --encoding: "
            "cp1252 is that of Western Europe and the Americas, and cp1250 that of Central Europe."
        )


def has_cells(source: Source, path: Path) -> bool:
    """Tell whether `path` asks for the rows, and not just for their labels."""
    return _format(path, "labels" if isinstance(source, Matrix) and path != STANDARD_OUTPUT else "text") != "labels"


def write(source: Source, path: Path, file: BinaryIO, labels: NDArray, memberships: NDArray | None) -> list[str]:
    """Write to `file` in the format that `path` asks for, and return what the user should be told."""
    if not has_cells(source, path):
        np.save(file, np.maximum(labels, -1, out=spool.empty(labels.shape, labels.dtype)))
        return [f"Wrote the labels to {path}"]

    notes = []
    with TemporaryDirectory(prefix="gpuclust-") as scratch, _as_table(source, Path(scratch)) as table:
        results = _register_results(table, labels, memberships)
        header = [*table.header, *_free_names(table.names, list(results))]
        if _format(path) == "parquet":
            _write_parquet(table, header, list(results.values()), Path(file.name))
        else:
            notes = _write_text(table, header, list(results.values()), path, Path(scratch, "result"), file)
    added = f"{header[len(table.header)]!r}{'' if memberships is None else ' and the memberships'}"
    return [*notes, f"Wrote the rows with {added} to {'standard output' if path == STANDARD_OUTPUT else path}"]


def _format(path: Path, default: str = "text") -> str:
    if path.suffix.lower() in COMPRESSORS:
        return _FORMATS.get(_suffix(path), "text")
    return _FORMATS.get(_suffix(path), default)


def _suffix(path: Path) -> str:
    """Return the suffix under any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSORS else path).suffix.lower()


@contextmanager
def _as_table(source: Source, scratch: Path) -> Iterator[Table]:
    if isinstance(source, Table):
        yield source
        return
    dtype = np.float32 if source.array.dtype == np.float16 else source.array.dtype.newbyteorder("=")
    with database(scratch) as db:
        db.register("cells", {f"c{c}": x for c, x in enumerate(_columns(source.array, dtype))})
        yield Table(db, source.label, source.names, source.locate)


def _columns(array: NDArray, dtype: DTypeLike) -> NDArray:
    """Return the columns, each in one piece, which DuckDB reads in place."""
    return np.asarray(spool.by_blocks(array, lambda block, _: np.asarray(block, dtype), "F")).T


def _register_results(table: Table, labels: NDArray, memberships: NDArray | None) -> dict[str, str]:
    """Make the relation `results`, and return each new column's name and expression. Memberships lie by columns."""
    arrays, columns = {"label": labels}, {"cluster": f"nullif(label, {NO_CLUSTER})"}
    for cluster, shares in enumerate(() if memberships is None else np.asarray(memberships).T):
        arrays[f"m{cluster}"] = shares
        columns[f"membership_{cluster}"] = f"CASE WHEN label <> {NO_CLUSTER} THEN m{cluster} END"
    table.db.register("results", arrays)
    return columns


def _free_names(taken: list[str], wanted: list[str]) -> list[str]:
    return distinct_names([*dict.fromkeys(name.lower() for name in taken), *wanted])[-len(wanted) :]


def _write_parquet(table: Table, header: list[str], results: list[str], draft: Path) -> None:
    values = [*(f"c{column}" for column in range(len(table.header))), *results]
    names = map(identifier, distinct_names(header))
    height = max(_GROUP_ROWS[0], min(spool.room() // (_BYTES_A_CELL * len(values)), _GROUP_ROWS[1]))
    columns = [f"{value} AS {name}" for value, name in zip(values, names, strict=True)]
    words = int(_DICTIONARY_SHARE * min(height, table.n_rows))
    options = f"ROW_GROUP_SIZE {height}, DICTIONARY_SIZE_LIMIT {words}, USE_TMP_FILE false"
    _copy(table, columns, draft, f"FORMAT parquet, {options}")


def _write_text(
    table: Table, header: list[str], results: list[str], path: Path, draft: Path, file: BinaryIO
) -> list[str]:
    dialect = table.dialect or Dialect()
    if _suffix(path) == ".tsv" or (_suffix(path) == ".csv" and dialect.separator == "\t"):
        dialect = replace(dialect, separator="\t" if _suffix(path) == ".tsv" else ",")
    if table.decimal == ",":
        results = [f"replace(({result})::VARCHAR, '.', ',')" for result in results]
    cells, escaped = [f"c{column}" for column in range(len(table.header))], 0
    if table.dialect is None:  # Text that comes from a CSV file was already as live as it will be.
        cells, header, escaped = _without_formulas(table, header)
    _copy(table, [*cells, *results], draft, f"FORMAT csv, HEADER false, DELIMITER {literal(dialect.separator)}")

    top = io.StringIO()
    csv.writer(top, delimiter=dialect.separator, lineterminator="\n").writerow(header)
    compressor = COMPRESSORS.get(path.suffix.lower())
    with compressor(file, "wb") if compressor else nullcontext(file) as out:
        encode = codecs.getincrementalencoder(dialect.encoding)().encode
        with draft.open(encoding="utf-8", newline="") as body:
            block = top.getvalue()
            while block:
                out.write(encode(block if dialect.newline == "\n" else block.replace("\n", dialect.newline)))
                block = body.read(BLOCK)
    note = f"Put ' before {counted(escaped, 'text cell')} that a spreadsheet would run as a formula."
    return [note] if escaped else []


def _without_formulas(table: Table, header: list[str]) -> tuple[list[str], list[str], int]:
    """Return expressions for the cells, the header, and the number of texts in both that get a leading quote."""
    names = ", ".join(literal(name.replace("\0", "")) for name in header)
    marks = table.db.execute(f"SELECT {_IS_FORMULA.format('name')} FROM unnest([{names}]) AS t(name)").fetchall()
    header = ["'" * live + name for (live,), name in zip(marks, header, strict=True)]
    cells, escaped = [f"c{column}" for column in range(len(table.header))], sum(live for (live,) in marks)
    tests = {c: _IS_FORMULA.format(f"c{c}::VARCHAR") for c in range(len(cells)) if not table.is_numeric(c)}
    if tests:
        escaped += sum(
            table.value(f"SELECT [{', '.join(f'count(*) FILTER ({t})' for t in tests.values())}] FROM cells")
        )
    for column, test in tests.items():
        cells[column] = f"CASE WHEN {test} THEN '''' || c{column}::VARCHAR ELSE c{column}::VARCHAR END"
    return cells, header, escaped


def _copy(table: Table, columns: list[str], draft: Path, options: str) -> None:
    query = f"SELECT {', '.join(columns)} FROM cells POSITIONAL JOIN results"
    execute_long(table.db, f"COPY ({query}) TO {literal(draft)} ({options})")
