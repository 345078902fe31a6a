"""Spreadsheets. A sheet is laid out as freely as a CSV file, so it is turned into one and read the same way."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuclust.tables.files.grid import Grid
from gpuclust.tables.files.layout import is_number
from gpuclust.tables.files.names import listed
from gpuclust.tables.files.table import Table, first_line
from gpuclust.tables.options import Reading

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_GLANCE = 200  # Rows that tell whether a sheet has a table.
_FEWEST_ROWS = 3

Rows = list[list[Any]]


def read_workbook(db: DuckDBPyConnection, path: Path, reading: Reading, scratch: Path) -> Table:
    """Read the sheet that `--sheet` names, or else the only visible one with a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = book.sheet_names
            if reading.part and reading.part not in sheets:
                raise ValueError(f"{path} has no sheet {reading.part!r}. Give --sheet one of: {listed(sheets)}.")
            name, rows = (reading.part, _rows(book, reading.part, path)) if reading.part else _only_table(book, path)
    except CalamineError as error:
        raise ValueError(f"{path} is not a whole workbook ({first_line(error)}). Save it again as .xlsx.") from error

    grid = Grid(scratch / "cells.csv", str(path), ",", reading, unit="row")
    with grid.path.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows(map(_as_text, row) for row in rows[reading.skip :])
    table = grid.load(db)
    table.loose = [c for c, cells in enumerate(zip(*rows[reading.skip :], strict=True)) if _is_typed_in(cells)]
    table.points_in_doubt = True
    if len(sheets) > 1:
        table.notes.insert(0, f"Took the sheet {name!r}, of {len(sheets)}; --sheet chooses another.")
    return table


def _only_table(book: Any, path: Path) -> tuple[str, Rows]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    shown = [sheet for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    best: tuple[str, Rows] = "", []
    tied: list[str] = []
    best_rank = 0
    for sheet in shown or sheets:
        rows = _rows(book, sheet.name, path)
        if (rank := _rank(rows)) > best_rank:
            best = sheet.name, rows
            best_rank = rank
            tied = []
        if rank and rank == best_rank:
            tied.append(sheet.name)
    if len(tied) > 1:
        raise ValueError(f"{path} has {len(tied)} sheets with a table. Give --sheet one of: {listed(tied, 30)}.")
    return best


def _rank(rows: Rows) -> int:
    """Return 3 for a plain table, 2 for pairs of texts, which may be notes, 1 for other notes, and 0 for nothing."""
    filled = [[cell for cell in row if cell != ""] for row in rows[:_GLANCE]]
    height = sum(map(bool, filled))
    spanning = [cells for cells in filled if len(cells) > 1]
    columns = zip(*rows[:_GLANCE], strict=True)
    numbers = max((sum(is_number(_as_text(cell)) for cell in cells) for cells in columns), default=0)
    if numbers >= _FEWEST_ROWS and 2 * numbers > height:
        return 3
    if len(spanning) >= _FEWEST_ROWS:
        return 3 if sum(len(cells) > 2 for cells in spanning) >= _FEWEST_ROWS else 2
    return int(any(cell != "" for row in rows for cell in row))


def _rows(book: Any, name: str, path: Path) -> Rows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    try:
        return sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except BaseException as error:
        if type(error).__name__ not in ("OverflowError", "PanicException"):
            raise
    # Calamine gives up the whole sheet for one date or duration out of range. openpyxl is slower, but goes on.
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        raise ValueError(f"Sheet {name!r} of {path} has a date or a duration out of range. Save it again as .xlsx.")
    from openpyxl import load_workbook

    return [["" if cell is None else cell for cell in row] for row in load_workbook(path, data_only=True)[name].values]


def _is_typed_in(cells: tuple[Any, ...]) -> bool:
    """Tell whether a column has points, and all of them in text rather than in the sheet's own numbers."""
    fractions = any(isinstance(cell, float) and cell % 1 for cell in cells)
    return not fractions and any(isinstance(cell, str) and "." in cell for cell in cells)


def _as_text(cell: Any) -> str:
    """A sheet keeps 181 as a float, and an error such as #DIV/0! as an object with a `value`."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return str(cell).upper() if isinstance(cell, bool) else str(getattr(cell, "value", cell))
