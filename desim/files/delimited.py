"""Delimited text as people save it: any separator, with titles, comments, blank lines and empty columns.

The csv module splits it. pandas pads a short row without a word, and pyarrow allows no space before a quotation mark.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.source import Source

# In order of preference: where both fit, the commas of a file with semicolons are decimal commas.
_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_ROWS = 100
_CHUNK_CELLS = 1 << 18
_COMMENT = ("#", "%", "//")
TOTAL = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?", re.IGNORECASE)
_SPACED_DECIMAL_COMMAS = re.compile(r"\s*-?\d+(,\d+)?( +-?\d+(,\d+)?)+\s*")
# Rocketfuel's `Lima,+Peru Quito 7`, and `Lima Quito 7,5`.
_SPACED_LINK = re.compile(r'\s*(([^\s"]*[^\s",]\s+){2}[\d.]+|([^\s",]+\s+){2}\d+,\d+)\s*')
_MARKDOWN_RULE = re.compile(r"(?=[-|: ]+$)(?=.*\|)(\| *-|.*(---|:-|-:))")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """A rectangle of trimmed cells, header included, stored row by row. `lines` has each row's line in the file."""

    file: Path
    cells: pa.Array
    width: int
    lines: Array
    stated_decimal: str | None

    @property
    def height(self) -> int:
        return len(self.lines)

    @cached_property
    def decimal(self) -> str:
        return self.stated_decimal or numbers.find_decimal(self.cells, lambda cell: self.place(cell // self.width))

    def row(self, row: int) -> list[str]:
        return self.cells.slice(row * self.width, self.width).to_pylist()

    def column(self, column: int) -> pa.Array:
        return self.cells.take(np.arange(self.height) * self.width + column)

    def below(self, header_rows: int) -> "Table":
        if header_rows >= self.height:
            raise FileError(f"{self.file} has a header, but no records")
        return replace(self, cells=self.cells[header_rows * self.width :], lines=self.lines[header_rows:])

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"


def read_table(source: Source, decimal: str | None, notes: list[str], *, of_sites: bool = False) -> Table:
    """Whatever is skipped, other than blanks, is named in `notes`. Rows `of_sites` may be commented out whole."""
    if decimal is not None:
        checks.choice("decimal", decimal, ".,")
    file, lines = source.file, source.lines
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE):
        lines, separator = ["", *lines[1:]], declared[1]
    elif rules := [at for at, line in enumerate(lines) if _MARKDOWN_RULE.match(line)]:
        if len(rules) > 1:
            raise FileError(f"{file}, line {rules[1]}: a second table begins here. Keep one table in a file")
        lines = [re.sub(r"\*\*|`", "", line) if "|" in line or not line.strip() else f"# {line}" for line in lines]
        lines[rules[0]], separator = "", "|"
    else:
        separator = _find_separator(lines)
    sample = list(islice(_rows(file, lines, separator), _SAMPLE_ROWS))
    if not sample:
        raise FileError(f"{file} has no values")
    width = _usual_width([cells for _, cells in sample])[0]
    checks.fits_in_memory(f"{file}, as {len(lines):,} rows of {width:,} values,", 16 * len(lines) * width)
    sample = sample[_count_titles(sample, width, lines) :]
    hash_comments = of_sites and not _hash_begins_names([cells for _, cells in sample])

    chunks: list[pa.Array] = []
    pending: list[str] = []
    row_lines: list[int] = []
    lengths, skipped = [], []
    for line, cells in _rows(file, lines, separator):
        commented_out = hash_comments and _is_commented_out(cells, None if row_lines else sample[1:])
        if line < sample[0][0] or commented_out or (len(cells) != width and cells[0].startswith(_COMMENT)):
            skipped.append(line)
            continue
        if not row_lines:
            cells = _repair_header(cells, [cells for _, cells in sample[1:]], width)
        if len(cells) > width and "".join(cells[width:]).strip():
            raise _ragged(file, line, len(cells), width, separator)
        row_lines.append(line)
        lengths.append(len(cells))
        pending += cells if len(cells) == width else (cells + [""] * width)[:width]
        if len(pending) > _CHUNK_CELLS:
            chunks.append(pa.array(pending, pa.large_string()))
            pending = []
    if not row_lines:
        raise FileError(f"{file} has only comments")
    flat = pc.utf8_trim_whitespace(pa.concat_arrays([*chunks, pa.array(pending, pa.large_string())]))

    used = np.flatnonzero(np.asarray(pc.not_equal(flat, "")).reshape(-1, width).any(axis=0))
    for row in np.flatnonzero(np.array(lengths) <= used[-1])[:1]:
        raise _ragged(file, row_lines[row], lengths[row], used[-1] + 1, separator)
    inside = (used[0] <= np.arange(width)) & (np.arange(width) <= used[-1])
    if not inside.all():
        flat = flat.filter(np.tile(inside, len(row_lines)))
    if skipped:
        more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        notes.append(f"skipped a title or comment: line {skipped[0]} ({lines[skipped[0] - 1].strip()[:40]!r}){more}")
    table = Table(file, flat, int(inside.sum()), np.array(row_lines), decimal)
    for cell in table.row(table.height - 1):
        if table.height > 2 and TOTAL.fullmatch(cell) and pc.sum(pc.equal(flat, cell)).as_py() == 1:
            raise FileError(f"{table.place(table.height - 1)}: {cell!r} looks like a row of totals. Delete the row")
    if separator == ";" and decimal is None and (example := numbers.maybe_thousands(flat)):
        notes.append(f"the point in {example} was taken as a decimal point, not a thousands mark; decimal= settles it")
    return table


def _rows(file: Path, lines: Sequence[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything, each with the line on which it starts."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\n") and reader.line_num == len(lines):
                raise csv.Error
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise FileError(f"{file}, line {line}: a quotation mark is never closed, or a value is huge") from None


def _usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The most common number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1 and not cells[0].startswith(_COMMENT))
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_separator(lines: Sequence[str]) -> str:
    """csv.Sniffer gives up on a title. CleverCSV splits at decimal commas, and at the commas in Rocketfuel's names."""
    content = (line for line in lines if line.strip() and not line.startswith(_COMMENT))
    sample = list(islice(content, _SAMPLE_ROWS))

    def agreeing_rows(separator: str) -> int:
        try:
            return _usual_width([cells for line in sample for _, cells in _rows(Path(), [line], separator)])[1]
        except FileError:  # A quoted value runs over a line's end.
            return sum(separator in line for line in sample)

    best = max(_SEPARATORS, key=agreeing_rows)
    if best == "\t":
        spaced_names = any(re.search(r"[^\W\d] [^\W\d]", line) for line in sample[1:])
        spaced = agreeing_rows(" ") > agreeing_rows("\t") and not spaced_names
    else:
        spaced = any(map(_SPACED_DECIMAL_COMMAS.fullmatch, sample[-1:]))
        spaced = best == "," and (spaced or all(map(_SPACED_LINK.fullmatch, sample[len(sample) // 4 :])))
    return " " if spaced or not any(best in line for line in sample[len(sample) // 2 :]) else best


def _count_titles(sample: Sequence[Row], width: int, lines: Sequence[str]) -> int:
    """How many rows above the table are a title or an export's details. Numbers alone never are."""
    filled = [[cell.strip() for cell in cells if cell.strip()] for _, cells in sample]
    fullest = min(width, max(map(len, filled)))
    count = 0
    for (line, cells), values in zip(sample[:-1], filled, strict=False):
        stands_apart = len(cells) != width and not lines[line].strip()
        comment = cells[0].startswith(_COMMENT) and len(cells) != width and not _is_commented_header(cells, width)
        sparse = len(values) <= 2 and len(values) < fullest and numbers.is_text(cells[0].strip())
        if not (comment or sparse or (stands_apart and numbers.is_text(values[0]))):
            break
        count += 1
    # With no header below them, rows of two values may be data with gaps.
    if not all(map(numbers.is_text, filled[count])):
        for position, (line, cells) in enumerate(sample[:count]):
            if len(filled[position]) == 2 and lines[line].strip() and not cells[0].startswith(_COMMENT):
                return position
    return count


def _hash_begins_names(rows: Sequence[Sequence[str]]) -> bool:
    marked = [[cell.startswith("#") and numbers.is_text(cell) for cell in cells] for cells in rows]
    return all(row[0] for row in marked[1:]) or any(any(row[1:]) for row in marked if not row[0])


def _is_commented_out(cells: Sequence[str], below_first: Sequence[Row] | None) -> bool:
    """A header may begin with # too. It has several words, or a matrix's labels."""
    if not cells[0].startswith("#") or numbers.is_missing(cells[0]):
        return False
    if below_first is None:
        return True
    labels = len(below_first) > 1 and {row[0] for _, row in below_first} <= {*cells[1:]}
    return not labels and (numbers.is_number(cells[-1].strip()) or list(cells[:-1]) == ["#"])


def _is_commented_header(cells: Sequence[str], width: int) -> bool:
    return cells[0] == "#" and len(cells) == width + 1


def _repair_header(cells: list[str], below: Sequence[Sequence[str]], width: int) -> list[str]:
    """NumPy puts "# " before a header, and R leaves out the corner of a labelled matrix."""
    if _is_commented_header(cells, width):
        return cells[1:]
    if cells[0].startswith("# "):
        return [cells[0][2:], *cells[1:]]
    names = {cell.strip() for cell in cells}
    if len(cells) == width - 1 and len(below) > 1 and all(row[0].strip() in names for row in below):
        return ["", *cells]
    return cells


def _ragged(file: Path, line: int, found: int, expected: int, separator: str) -> FileError:
    advice = {
        ",": "Put quotes around values that hold a comma, decimal commas too",
        " ": "Values are separated by spaces here, so put quotes around names that hold one, and write NA for a gap",
    }.get(separator, "Give every row the same columns")
    return FileError(f"{file}, line {line}: {found} values, where other rows have {expected}. {advice}")
