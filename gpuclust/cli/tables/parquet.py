"""Parquet files. They are read in place, a few columns at a time."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpuclust.cli import spool
from gpuclust.cli.options import Reading
from gpuclust.cli.tables.table import Table, file_literal, first_line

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
        header = db.sql(f"FROM {scan}").columns
    except duckdb.Error as error:
        raise ValueError(f"{path} is not a whole Parquet file ({first_line(error)}). Export it again.") from error
    scan += f" AS file({', '.join(f'c{column}' for column in range(len(header)))})"
    db.execute(f"CREATE VIEW cells AS FROM {scan}")
    numbered = f"(SELECT *, file_row_number AS rowid FROM {scan})"
    return Table(db, str(path), header, lambda row: f"row {row + 1:,}", decimal=reading.decimal, numbered=numbered)
