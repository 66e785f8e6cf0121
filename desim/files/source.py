"""A user's file, opened once for whichever reader wants it: text, a workbook's sheet, or Parquet."""

import csv
import io
import json
import re
import warnings
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import DesimError, FileError, SettingError
from desim.files.text import FilePath, check_unpacked, existing_file, read_bytes, to_lines

_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Brackets around a column's name are not JSON.
_JSON = re.compile(r'\s*(//.*\s+)?(\{\s*["\'}]|\[\s*[{\["\d\]])')


@dataclass(frozen=True)
class Source:
    """Parquet has no `lines`. A sheet's are its rows, with tabs between the cells."""

    file: Path
    lines: list[str]

    @property
    def head(self) -> str:
        """Enough to tell the format by."""
        return "\n".join(line[:1000] for line in self.lines[:100])

    @cached_property
    def json(self) -> Any:
        """None if the file is not meant as JSON."""
        try:
            return json.loads("\n".join(self.lines)) if _JSON.match(self.head) else None
        except ValueError as error:
            raise FileError(f"{self.file} is not valid JSON: {error}") from None
        except RecursionError:
            raise FileError(f"{self.file} is nested too deeply") from None


def read_source(path: FilePath, sheet: str | None, notes: list[str]) -> Source:
    file = existing_file(path)
    content = read_bytes(file)
    if content.startswith((_ZIP, _OLD_EXCEL)):
        return _read_sheet(file, content, sheet, notes)
    if sheet is not None:
        raise SettingError(f"sheet= applies to Excel workbooks, and {file} is not one")
    return Source(file, [] if content.startswith(_PARQUET) else to_lines(file, content, notes))


def _read_sheet(file: Path, content: bytes, sheet: str | None, notes: list[str]) -> Source:
    """Not by pandas.read_excel, which turns #DIV/0! into a gap, and 5% into 0.05 under a heading that says percent."""
    import openpyxl

    rows, width = [], 0
    try:
        check_unpacked(file, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which do not matter here.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            names = [page.title for page in book.worksheets]
            page = book[names[0] if sheet is None else checks.choice("sheet", sheet, names)]
            page.reset_dimensions()  # Some programs state them wrongly.
            for row in page.iter_rows():
                rows.append([_shown(cell) for cell in row])
                if row or len(rows) % 1000 == 0:  # A million empty rows may lie before the next cell.
                    width = max(width, len(row))
                    check_unpacked(file, 16 * width * len(rows))
    except DesimError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parts raise.
        raise FileError(
            f"{file} is a spreadsheet or an archive, but no whole .xlsx workbook ({error}). "
            "Save the sheet as .xlsx or CSV, or unpack the archive"
        ) from None
    if sheet is None and len(names) > 1:
        notes.append(f"only {names[0]!r}, the first of {len(names)} sheets, was read; sheet= names another")
        file = file.with_name(f"{file.name} (first sheet)")  # So that errors say it too.
    csv.writer(text := io.StringIO(), "excel-tab").writerows(row + [""] * (width - len(row)) for row in rows)
    return Source(file, to_lines(file, text.getvalue().encode("utf-8-sig"), notes))


def _shown(cell: Any) -> str:
    if isinstance(cell.value, int | float) and re.search(r"[0#] ?%", cell.number_format):
        return f"{cell.value * 100:.15g}%"
    return "" if cell.value is None else " ".join(str(cell.value).split())
