"""Parquet files. They are read in place, a few columns at a time.

DuckDB ignores case in names, and so renames one of the columns `a` and `A`, in reading and in writing.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from gpuclust.tables import spool
from gpuclust.tables.files.table import Table, file_literal, first_line
from gpuclust.tables.options import Reading

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def read_parquet(db: DuckDBPyConnection, path: Path, reading: Reading, scratch: Path) -> Table:
    import duckdb

    if spool.is_large(path.stat().st_size):  # Or DuckDB would hold whole row groups, and read several ahead.
        db.execute("SET GLOBAL disable_parquet_prefetching = true; SET GLOBAL read_ahead_depth = 0")
        db.execute("SET GLOBAL enable_external_file_cache = false")
    db.execute("SET GLOBAL parquet_metadata_cache = true")
    # DuckDB would take a folder such as year=2024 for a column.
    scan = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
    try:
        header = _header(db, path)
    except duckdb.Error as error:
        raise ValueError(f"{path} is not a whole Parquet file ({first_line(error)}). Export it again.") from error
    scan += f" AS file({', '.join(f'c{column}' for column in range(len(header)))})"
    db.execute(f"CREATE VIEW cells AS FROM {scan}")
    numbered = f"(SELECT *, file_row_number AS rowid FROM {scan})"
    return Table(db, str(path), header, lambda row: f"row {row + 1:,}", decimal=reading.decimal, numbered=numbered)


def _header(db: DuckDBPyConnection, path: Path) -> list[str]:
    """The schema lists a tree from its root, each field before those inside it."""
    _, *fields = db.execute(f"SELECT name, num_children FROM parquet_schema({file_literal(path)})").fetchall()
    names = []
    inside = 0
    for name, n_children in fields:
        if inside:
            inside -= 1
        else:
            names.append(name)
        inside += n_children or 0
    return names


@contextmanager
def exact_names(path: Path, names: list[str]) -> Iterator[list[str]]:
    """Yield names under which DuckDB is to write the file. Those that it would change go in afterwards."""
    firsts = {name.lower(): name for name in reversed(names)}
    stand_ins = {name: os.urandom(16).hex() for name in names if firsts[name.lower()] != name}
    yield [stand_ins.get(name, name) for name in names]
    if stand_ins:
        with path.open("r+b") as file:  # It ends with its footer, the footer's length, and PAR1.
            file.seek(-8, os.SEEK_END)
            length = int.from_bytes(file.read(4), "little")
            start = file.seek(-8 - length, os.SEEK_END)
            footer = file.read(length)
            for name, stand_in in stand_ins.items():
                footer = footer.replace(_thrift_string(stand_in), _thrift_string(name))
            file.seek(start)
            file.write(footer + len(footer).to_bytes(4, "little") + b"PAR1")
            file.truncate()


def _thrift_string(text: str) -> bytes:
    """Return the length, seven bits to a byte, and then the text."""
    length = len(text.encode())
    prefix = bytearray()
    while length >= 128:
        length, low_bits = divmod(length, 128)
        prefix.append(128 + low_bits)
    return bytes([*prefix, length]) + text.encode()
