"""Column names: making them up, telling them apart, finding the ones that the user typed, and listing them."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def by_position(width: int) -> list[str]:
    return [f"x{column}" for column in range(width)]


def distinct_names(header: Iterable[str]) -> list[str]:
    """Trim names, name the nameless by position, and number the repeats."""
    names: dict[str, None] = {}
    for column, written in enumerate(header):
        name = stem = written.strip() or f"x{column}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return list(names)


def find(name: str, names: Sequence[str], label: str, fix: str) -> int:
    """Return the position of a column. Case and spacing count only where they tell two columns apart."""
    if name in names:
        return names.index(name)
    wanted = folded(name)
    alike = [column for column, other in enumerate(names) if folded(other) == wanted]
    if len(alike) == 1:
        return alike[0]
    close = get_close_matches(name, names, n=1)
    known = f"the nearest is {close[0]!r}" if close else f"it has {listed(names)}"
    raise ValueError(f"{label} has no column {name!r} ({known}). {fix}")


def find_all(typed: Iterable[str], names: Sequence[str], label: str, option: str) -> list[int]:
    """Find the columns of an option that may be repeated, and may list several with commas between them."""
    wanted = (name for text in typed for name in ([text] if text in names else text.split(",")))
    return list(dict.fromkeys(find(name.strip(), names, label, f"Correct {option}.") for name in wanted))


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(cell: str, most: int = 40) -> str:
    return cell if len(cell) <= most else cell[: most - 1] + "…"


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
