"""The text of a file, however it was encoded or compressed."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import unicodedata
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import FileError, SettingError

# The text, its cells and their numbers are in memory at once.
_MEMORY_PER_BYTE = 10
_CHUNK_BYTES = 1 << 24
_COMPRESSED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}

# Stray byte-order marks, zero-width spaces and a terminal's colour codes.
_INVISIBLE = re.compile(r"[\ufeff\u200b]|\x1b\[[\d;]*m")

FilePath = str | os.PathLike[str]


def existing_file(path: FilePath) -> Path:
    checks.instance("the path", path, str | os.PathLike, "a file's name")
    file = Path(path).expanduser()
    if os.path.isdir(file):
        raise FileError(f"{file} is a folder: name a file in it")
    if not os.path.exists(file):
        raise FileError(f"there is no file {file}")
    return file


def first_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(8)
    except OSError as error:
        raise FileError(f"{file} cannot be read: {error.strerror}") from None


def is_parquet(file: Path) -> bool:
    return first_bytes(file).startswith(b"PAR1")


def read_lines(file: Path, notes: list[str]) -> list[str]:
    """Every line, without its end, so that line n is at n - 1. A guess at the encoding goes into `notes`."""
    text = unicodedata.normalize("NFC", _decode(file, _read_bytes(file), notes))
    text = _INVISIBLE.sub("", text)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FileError(f"{file}, line {line}: a NUL byte, so this is not plain text. Save the file as CSV")
    if not text.strip():
        raise FileError(f"{file} is empty")
    return text.split("\n")


def _read_bytes(file: Path) -> bytes:
    checks.fits_in_memory(f"reading {file}", file.stat().st_size * _MEMORY_PER_BYTE)
    start = first_bytes(file)
    if start.startswith(_ARCHIVES):
        raise FileError(f"{file} is a spreadsheet or a zip archive. Save the sheet as CSV, or unpack the archive")
    opener = next((opener for magic, opener in _COMPRESSED.items() if start.startswith(magic)), open)
    content = bytearray()
    try:
        with opener(file, "rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                content += chunk
                checks.fits_in_memory(f"reading {file}", len(content) * _MEMORY_PER_BYTE)
    except SettingError:
        raise
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise FileError(f"{file} is damaged: {error}") from None
    return bytes(content)


def _decode(file: Path, content: bytes, notes: list[str]) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    start = content[:400]
    if encoding is None and start.count(0) > len(start) / 4:
        even, odd = start[::2].count(0), start[1::2].count(0)
        if min(even, odd) < max(even, odd) / 10:
            encoding = "utf-16-le" if odd > even else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    if encoding is None:
        try:
            text = content.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            notes.append(f"line {line} is not UTF-8, so the file was read as Windows-1252: check accented names")
            return text
    raise FileError(f"{file}, line {line}: this is not text in a known encoding. Save the file as UTF-8")
