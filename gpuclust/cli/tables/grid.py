"""From lines of cells to a table. Where the layout is in doubt, the user is asked: nothing is skipped on a guess."""

from __future__ import annotations

import csv
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuclust.cli.options import Reading
from gpuclust.cli.tables.names import by_position, counted
from gpuclust.cli.tables.numbers import MISSING_WORDS
from gpuclust.cli.tables.table import Table, execute_long, file_literal, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_HEAD = 50  # Rows that are looked at to tell a header from data or a title.
_LONGEST_ROW = 2_000_000  # In bytes.
_MOST_REJECTS = 100_000
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")


class Record(NamedTuple):
    position: int  # Among all the records, empty ones too.
    number: int  # Of its line, as the user would count.
    cells: list[str]  # Trimmed.


@dataclass
class Grid:
    """A UTF-8 file of separated cells, from which the lines of `--skip` are already gone."""

    path: Path
    label: str
    separator: str
    reading: Reading
    unit: str = "line"  # Or "row", where a cell with line breaks does not move the count.

    def load(self, db: DuckDBPyConnection) -> Table:
        self._drop_footer()
        head = list(islice(self._filled(), _HEAD))
        if not head:
            raise ValueError(f"{self.label} is empty{' after --skip' if self.reading.skip else ''}. Give a table.")
        self._check_top(head)
        named = self._has_header(head) if self.reading.header is None else self.reading.header
        width = len(head[0].cells)
        self._fill(db, width, skip=head[0].position + named)

        def locate(row: int) -> str:
            return self._where(next(islice(self._filled(), row + named, None)))

        header = head[0].cells if named else by_position(width)
        table = Table(db, self.label, header, locate, decimal=self.reading.decimal, named=named)
        table.may_have_footer = self.reading.skip_footer is None
        if not named and self.reading.header is None:
            table.notes.append(f"Took {self._where(head[0])} as data, as it holds numbers; --header makes it names.")
        return table

    def _fill(self, db: DuckDBPyConnection, width: int, skip: int) -> None:
        columns = [f"c{column}" for column in range(width)]
        load = f"""
            CREATE TABLE cells AS
            FROM read_csv(
                {file_literal(self.path)}, columns = {dict.fromkeys(columns, "VARCHAR")}, skip = {skip}, header = false,
                auto_detect = false, delim = {literal(self.separator)}, quote = '"', escape = '"', new_line = '\\n',
                max_line_size = {_LONGEST_ROW}, store_rejects = true, rejects_limit = {_MOST_REJECTS},
                hive_partitioning = false)
            WHERE CASE WHEN c0 > '!' THEN true ELSE trim(concat({", ".join(columns)}), ' \t') <> '' END
        """
        execute_long({db: load})
        rejects = db.execute("SELECT line, error_type, csv_line FROM reject_errors ORDER BY line").fetchall()
        for count, (line, kind, text) in enumerate(rejects, 1):
            if text.strip(f' \t\n"{self.separator}') or count == _MOST_REJECTS:  # Blanks of any width are an empty row.
                record = next(islice(self._records(), line - 1, None))
                raise self._ragged(record, width) if "COLUMNS" in kind else self._unclosed(self._where(record))

    def _records(self) -> Iterator[Record]:
        """Walk the file slowly, for its first rows and for the line numbers in messages."""
        csv.field_size_limit(_LONGEST_ROW)
        with self.path.open(encoding="utf-8", newline="") as file:
            reader, before = csv.reader(file, delimiter=self.separator, skipinitialspace=True), 0
            try:
                for position, cells in enumerate(reader):
                    yield Record(position, self.reading.skip + before + 1, [cell.strip(" \t") for cell in cells])
                    before = reader.line_num if self.unit == "line" else position + 1
            except csv.Error:
                raise self._unclosed(f"{self.unit} {self.reading.skip + before + 1:,}") from None

    def _filled(self) -> Iterator[Record]:
        return (record for record in self._records() if any(record.cells))

    def _drop_footer(self) -> None:
        if not self.reading.skip_footer or not self.path.stat().st_size:
            return
        with self.path.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0) as text:
                end, left = len(text), self.reading.skip_footer
                while left and end:
                    start = text.rfind(b"\n", 0, end - 1) + 1
                    left -= bool(text[start:end].strip(f' \t\n"{self.separator}'.encode()))
                    end = start
            file.truncate(end)

    def _check_top(self, head: list[Record]) -> None:
        """Refuse a first row that is narrower than the rest, or mostly blank: a title, or names of groups."""
        first, usual = head[0], Counter(len(record.cells) for record in head[::-1]).most_common(1)[0][0]
        used = [column for column in range(usual) if any(any(r.cells[column : column + 1]) for r in head)]
        # Pandas and R leave the first column without a name.
        full = [r for r in head if len(r.cells) == usual and 3 * sum(not r.cells[c] for c in used[1:]) < len(used)]
        if used and len(first.cells) <= used[-1]:
            start = (full or head[1:])[0]
            raise ValueError(
                f"{self.label} has {counted(len(first.cells), 'cell')} at {self._where(first)}, but {usual} further "
                f"down. If the table starts at {self._where(start)}, pass --skip {start.number - 1}; "
                "if the cells are split wrongly, pass --separator."
            )
        sparse = full and len(first.cells) == usual and full[0] is not first
        if sparse and self.reading.header is None and any(map(_is_word, first.cells)):
            raise ValueError(
                f"{self.label} names only {sum(map(bool, first.cells))} of its {len(used)} columns at "
                f"{self._where(first)}. If the table starts at {self._where(full[0])}, pass --skip "
                f"{full[0].number - 1}; otherwise pass --header or --no-header."
            )

    def _has_header(self, head: list[Record]) -> bool:
        first = head[0].cells
        below = [[record.cells[c] for record in head[1:] if c < len(record.cells)] for c in range(len(first))]
        if any(_is_word(name) and _are_numbers(cells) for name, cells in zip(first, below, strict=True)):
            return True
        numbers = list(filter(_NUMBER.fullmatch, first))
        if numbers:
            # Years, or the 0, 1, 2 that pandas writes, could be either.
            if not all(map(str.isdecimal, numbers)) or any(int(a) >= int(b) for a, b in pairwise(numbers)):
                return False
        elif 2 * sum(name in cells for name, cells in zip(first, below, strict=True)) <= len(first):
            return True
        raise ValueError(
            f"It is not clear whether {self._where(head[0])} of {self.label} ({', '.join(first[:4])}) holds names or "
            "data. Pass --header or --no-header."
        )

    def _where(self, record: Record) -> str:
        return f"{self.unit} {record.number:,}"

    def _ragged(self, record: Record, width: int) -> ValueError:
        return ValueError(
            f"{self.label} has {counted(len(record.cells), 'cell')} at {self._where(record)}, but {width} in its first "
            "row. Correct that line, or pass --skip for a title, --skip-footer for notes at the end, or --separator."
        )

    def _unclosed(self, where: str) -> ValueError:
        return ValueError(
            f"{self.label} has a quote that is not closed, or a row of over {_LONGEST_ROW:,} bytes, at {where}. "
            'Correct that line: inside quotes, a quote is written "".'
        )


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS and not _NUMBER.fullmatch(cell)


def _are_numbers(cells: list[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > sum(map(_is_word, cells))
