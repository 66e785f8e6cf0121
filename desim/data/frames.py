"""Named columns, from delimited text, Parquet or pandas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.errors import FileError, SettingError
from desim.files import numbers
from desim.files.delimited import Table
from desim.files.names import distinct


@dataclass(frozen=True)
class Frame:
    """Each column holds numbers, booleans or text. `place` says where a row is, for messages."""

    name: str
    columns: dict[str, pa.Array]
    # What each column is called in the file, where two may be called alike.
    titles: dict[str, str]
    place: Callable[[int], str]
    decimal: str = "."

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values())))

    def find(self, setting: str, wanted: str | int) -> str:
        """A column by its name, in any letter case, or by its position."""
        names = list(self.columns)
        if str(wanted) in names:
            return str(wanted)
        if isinstance(wanted, int) and -len(names) <= wanted < len(names):
            return names[wanted]
        alike = [name for name in names if _key(name) == _key(str(wanted))]
        if len(alike) != 1:
            advice = checks.suggestion(str(wanted), names)
            raise SettingError(f"{setting}: {self.name} has no column {wanted!r}. {advice}")
        return alike[0]

    def followed_by(self, test: "Frame", notes: list[str]) -> "Frame":
        if len(test.columns) != len(self.columns) or test.decimal != self.decimal:
            raise SettingError(f"test: {test.name} must have the columns and the decimal mark of {self.name}")
        columns = {}
        for name, values in self.columns.items():
            parts = [values, test.columns[test.find("test", name)]]
            if parts[0].type != parts[1].type:
                parts = [part.cast(pa.large_string()) for part in parts]
            if pa.types.is_large_string(parts[0].type):
                bare = pc.utf8_rtrim(parts[1], ".")
                dotted = pc.and_not(pc.is_in(bare, parts[0]), pc.is_in(parts[1], parts[0]))
                if pc.any(dotted).as_py():
                    notes.append(f"in the column {name!r}, {test.name} adds a full stop to values, which was left off")
                    parts[1] = pc.if_else(dotted, bare, parts[1])
            columns[name] = pa.concat_arrays(parts)

        def place(row: int) -> str:
            return self.place(row) if row < self.height else test.place(row - self.height)

        return Frame(self.name, columns, self.titles, place, self.decimal)


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def from_table(table: Table, header: bool | None, notes: list[str]) -> Frame:
    if header is None:
        header = _has_header(table, notes)
    body = table.below(int(header))
    titles = table.row(0) if header else [str(column) for column in range(table.width)]
    columns = [body.column(column) for column in range(table.width)]
    return Frame(table.file.name, *_name_columns(table.place(0), titles, columns, notes), body.place, table.decimal)


def _has_header(table: Table, notes: list[str]) -> bool:
    """The evidence is a word above a number, or words that their columns never hold again."""
    first = table.row(0)
    below = table.row(1) if table.height > 1 else first
    if any(numbers.is_text(top) and numbers.is_number(value) for top, value in zip(first, below, strict=True)):
        if any(map(numbers.is_number, first)):
            notes.append(f"line {table.lines[0]} holds numbers, and was still taken as the header; header= decides")
        return True
    if not any(map(numbers.is_number, first)):
        lower = (pc.utf8_lower(table.column(column)[1:]) for column in range(table.width))
        recur = [top for top, own in zip(first, lower, strict=True) if top and pc.index(own, top.lower()).as_py() >= 0]
        header = len(recur) < len(first) / 2
        if recur:
            taken = "the header" if header else "a record"
            notes.append(
                f"{recur[0]!r} of line {table.lines[0]} recurs; the line was taken as {taken}; header= decides"
            )
        return header
    counted = [cell for cell in first if numbers.is_number(cell)]
    if len(counted) > 1 and counted == [str(column) for column in range(len(counted))]:
        raise FileError(
            f"{table.place(0)}: 0, 1, ... may be column names or a record. Say which with header=True or header=False"
        )
    notes.append(f"line {table.lines[0]} holds numbers, so it was read as a record; header=True makes it the header")
    return False


def _name_columns(
    place: str, titles: Sequence[str], columns: list[pa.Array], notes: list[str]
) -> tuple[dict[str, pa.Array], dict[str, str]]:
    named = {}
    for position, (title, name, values) in enumerate(zip(titles, distinct(titles), columns, strict=True)):
        if title not in ("", "Unnamed: 0"):
            named[name] = values
        elif position == 0 and len(values.unique()) == len(values):
            notes.append("the first column has no name and never repeats, so it was left out as the rows' names")
        elif not numbers.missing_cells(values.cast(pa.large_string())).all():
            raise FileError(f"{place}: column {position + 1} has values but no name. Name it, or delete it")
    if not named:
        raise FileError(f"{place}: there are no columns")
    return named, dict(zip(distinct(titles), titles, strict=True))


def from_parquet(file: Path, notes: list[str]) -> Frame:
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(file)
        checks.fits_in_memory(f"reading {file}", 3 * 8 * metadata.num_rows * metadata.num_columns)
        with file.open("rb") as stream:  # Through Python, so that a sweep sees which file was read.
            frame = pq.ParquetFile(stream).read(use_pandas_metadata=True).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{file} is not a whole Parquet file: {error}") from None
    return from_pandas(frame, file.name, notes)


def from_pandas(frame: Any, name: str, notes: list[str]) -> Frame:
    if len(frame) == 0:
        raise SettingError(f"{name} has no records")
    columns = [_to_arrow(frame.iloc[:, position]) for position in range(frame.shape[1])]
    named = _name_columns(name, [str(column).strip() for column in frame.columns], columns, notes)
    return Frame(name, *named, lambda row: f"{name}, row {frame.index[row]}")


def _to_arrow(series: Any) -> pa.Array:
    import pandas as pd

    if series.dtype.kind in "biuf":
        values = pa.array(series, from_pandas=True)
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    gaps = np.asarray(pd.isna(series))
    text = pa.array([None if gap else str(value) for value, gap in zip(series, gaps, strict=True)], pa.large_string())
    text = pc.utf8_trim_whitespace(text)
    # A dictionary marks the column as categories, even where they look like numbers.
    return text.dictionary_encode() if isinstance(series.dtype, pd.CategoricalDtype) else text
