"""Numbers as people write them: with a decimal point or comma, and with or without thousands marks.

pandas' `thousands=` drops the mark wherever it stands, so that 1,5 becomes 15. Here a mark must separate threes.
"""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desim.arrays import Array
from desim.errors import FileError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "–", "—", "?")
_GROUP_MARKS = " '’\u00a0\u202f\u2009"


def _pattern(decimal: str) -> str:
    thousands = "," if decimal == "." else "."
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GROUP_MARKS}][0-9]{{3}})+)"
    return f"^[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_ANY_NUMBER = re.compile("|".join(_PATTERNS.values()))


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.match(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_text(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def is_name(cell: str) -> bool:
    """Text or a whole number, which a spreadsheet may have written as 7.0."""
    return not is_number(cell) or cell.removesuffix(".0").isdecimal()


def matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def find_decimal(cells: pa.Array, place: Callable[[int], str]) -> str:
    """The decimal mark, from the cells that can be read in one way only."""
    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return "."
    point, comma = (matches(cells, _PATTERNS[decimal]) for decimal in ".,")
    only_point, only_comma = np.flatnonzero(point & ~comma), np.flatnonzero(comma & ~point)

    def show(position: int) -> str:
        return f"{place(int(position))}: {cells[int(position)].as_py()!r}"

    if len(only_point) and len(only_comma):
        raise FileError(
            f"{show(only_comma[0])} has a decimal comma, but there are decimal points too "
            f"({show(only_point[0])}). Use one of them throughout"
        )
    if len(only_point) or len(only_comma):
        return "," if len(only_comma) else "."
    either = np.flatnonzero(point & matches(cells, ","))
    if len(either):
        raise FileError(
            f"{show(either[0])} may have a decimal comma or a thousands comma. Say which: decimal=',' or '.'"
        )
    return "."


def maybe_thousands(cells: pa.Array) -> str | None:
    """One such as 1.200, if all numbers with a point or a comma are."""
    marked = cells.filter(matches(cells, r"^[-+]?\d*[.,]\d"))
    return marked[0].as_py() if len(marked) and matches(marked, r"^[-+]?[1-9]\d{0,2}\.\d{3}$").all() else None


def parse_numbers(cells: pa.Array, decimal: str) -> tuple[Array, Array]:
    """The values, with NaN where there is none; and which cells hold text, rather than a number or a gap."""
    if decimal == ".":
        try:
            return np.array(cells.cast(pa.float64()), dtype=float), np.zeros(len(cells), dtype=bool)
        except pa.ArrowInvalid:
            pass
    valid = matches(cells, _PATTERNS[decimal]) | matches(cells, "(?i)^[-+]?inf(inity)?$")
    thousands = "," if decimal == "." else "."
    plain = pc.replace_substring_regex(cells.filter(valid), f"^[+]|[{thousands}{_GROUP_MARKS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    values = np.full(len(cells), np.nan)
    values[valid] = np.asarray(plain.cast(pa.float64()))
    return values, ~valid & ~missing_cells(cells)


def missing_cells(cells: pa.Array) -> Array:
    return np.asarray(pc.is_in(pc.utf8_lower(cells.fill_null("")), pa.array(MISSING, cells.type)))
