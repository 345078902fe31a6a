"""Text files: from bytes in any encoding, compressed or not, to a UTF-8 copy with one kind of line end."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import re
import shutil
import sys
import zlib
from collections.abc import Callable
from itertools import filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuclust.cli.options import Reading
from gpuclust.cli.tables.grid import Grid
from gpuclust.cli.tables.table import Dialect, Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

STANDARD_INPUT = Path("-")
BLOCK = 2**20
SEPARATORS = (",", ";", "\t", "|", " ")
COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_SAMPLE, _LONGEST_SAMPLE = 2**14, 2**17  # CleverCSV refuses a longer cell, and any NUL.
_LEAST_LINES = 5
# Among more code pages, a short text is often given the wrong one. Text in the others gets an error, or a warning.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')


def read_text(db: DuckDBPyConnection, path: Path, reading: Reading, scratch: Path) -> Table:
    label = "Standard input" if path == STANDARD_INPUT else str(path)
    copy = scratch / "cells.csv"
    try:
        plain = _unpacked(path, scratch / "bytes")
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(
            f"Cannot read {label}: {error}. Check that it is whole, and is what its suffix says."
        ) from None
    encoding = reading.encoding or _encoding_of(plain, label)
    newline = _transcode(plain, copy, encoding, reading.skip, label)
    separator = reading.separator or _separator_of(copy)
    if separator == " ":
        copy, separator = _with_tabs(copy, scratch / "cells.tsv"), "\t"
    table = Grid(copy, label, separator, reading).load(db)
    table.dialect = Dialect(separator, encoding, newline, not reading.encoding and not encoding.startswith("utf"))
    table.loose, table.points_in_doubt = range(len(table.names)), separator == ";"
    return table


def _unpacked(path: Path, copy: Path) -> Path:
    """Return a file of the plain bytes, which can be read more than once."""
    opener = COMPRESSORS.get(path.suffix.lower(), open)
    if opener is open and path != STANDARD_INPUT and path.is_file():
        return path
    with copy.open("wb") as out:
        if path == STANDARD_INPUT:
            shutil.copyfileobj(sys.stdin.buffer, out, BLOCK)
        else:
            with opener(path, "rb") as file:
                shutil.copyfileobj(file, out, BLOCK)
    return copy


def _encoding_of(path: Path, label: str) -> str:
    """Ask charset-normalizer about the first block that is not plain ASCII: only that says anything."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        sample = next(filterfalse(bytes.isascii, iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")), b"")
    guess = from_bytes(sample + bytes(-len(sample) % 4), cp_isolation=_ENCODINGS).best()  # Whole units of UTF-16 or 32.
    if guess is None:
        raise ValueError(
            f"{label} is neither Unicode nor cp1252 text. Name its encoding with --encoding, such as cp1251 or cp932, "
            "or give the file the suffix of its format: .gz, .bz2, .xz, .parquet, .xlsx, .npy or .npz."
        )
    return "utf_8_sig" if guess.encoding == "utf_8" and guess.bom else guess.encoding


def _transcode(source: Path, target: Path, encoding: str, skip: int, label: str) -> str:
    """Copy all but the first `skip` lines, and return the line end that the source had."""
    try:
        unmarked = "utf_8_sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with source.open(encoding=unmarked) as text, target.open("w", encoding="utf-8", newline="") as out:
            for _ in islice(iter(text.readline, ""), skip):
                pass
            shutil.copyfileobj(text, out, BLOCK)
            return "\r\n" if text.newlines == "\r\n" else "\n"
    except LookupError:
        raise ValueError(f"No encoding is called {encoding!r}. Give --encoding one like utf-8 or cp1252.") from None
    except UnicodeError:
        line = source.read_bytes().decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        raise ValueError(f"{label} is not {encoding} at line {line:,}. Name its encoding with --encoding.") from None


def _separator_of(path: Path) -> str:
    """Take the one that CleverCSV scores highest. DuckDB would split a semicolon file at its decimal commas."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    with path.open(encoding="utf-8") as file:
        sample = "".join([*islice(file, _LEAST_LINES), *file.readlines(_SAMPLE)])[:_LONGEST_SAMPLE].replace("\0", "")
    # Left to itself it would also guess at quotes and escapes, and give up where apostrophes make those tie.
    dialects = [SimpleDialect(separator, '"', "") for separator in SEPARATORS]
    scores = ConsistencyDetector().compute_consistency_scores(sample + "\n" * (not sample), dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _with_tabs(source: Path, target: Path) -> Path:
    """Put one tab in the place of each run of blanks outside quotes."""
    with source.open(encoding="utf-8") as lines, target.open("w", encoding="utf-8", newline="") as out:
        out.writelines("\t".join(_WORD.findall(line) if '"' in line else line.split()) + "\n" for line in lines)
    return target
