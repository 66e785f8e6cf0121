"""The text of a file, however it was encoded or compressed."""

import io
import os
import re
import unicodedata
from pathlib import Path

import chardet
from xopen import xopen

from desim import checks
from desim.errors import FileError, SettingError

# The text, its cells and their numbers are in memory at once.
_MEMORY_PER_BYTE = 10
_CHUNK_BYTES = 1 << 24
_UNPACKED_BYTES, _UNPACKED_RATIO = 200_000_000, 200
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Stray byte-order marks, zero-width spaces, a terminal's colour codes and the fences of a Markdown code block.
_INVISIBLE = re.compile(r"[\ufeff\u200b]|\x1b\[[\d;]*m|^```.*", re.MULTILINE)

FilePath = str | os.PathLike[str]


def existing_file(path: FilePath) -> Path:
    checks.instance("the path", path, str | os.PathLike, "a file's name")
    file = Path(path).expanduser()
    if os.path.isdir(file):
        raise FileError(f"{file} is a folder: name a file in it")
    if not os.path.exists(file):
        raise FileError(f"there is no file {file}")
    return file


def check_unpacked(file: Path, size_bytes: int) -> None:
    if size_bytes > max(_UNPACKED_BYTES, _UNPACKED_RATIO * file.stat().st_size):
        raise FileError(
            f"{file} unpacks to over {_UNPACKED_BYTES // 10**6} MB and over {_UNPACKED_RATIO} times its size. "
            "If that is right, unpack it yourself, or save it as CSV"
        )
    checks.fits_in_memory(f"reading {file}", size_bytes * _MEMORY_PER_BYTE)


def read_bytes(file: Path) -> bytes:
    """Unpacked, if it is gzip, bzip2, xz or zstd."""
    check_unpacked(file, file.stat().st_size)
    content = io.BytesIO()
    try:
        # Without the file's name, xopen goes by the content.
        with xopen(io.BytesIO(file.read_bytes()), "rb", threads=0) as stream:
            while content.write(stream.read(_CHUNK_BYTES)):
                check_unpacked(file, content.tell())
    except (FileError, SettingError):
        raise
    except Exception as error:  # Each of xopen's back ends has errors of its own.
        raise FileError(f"{file} is truncated or unreadable: {error}") from None
    return content.getvalue()


def to_text(file: Path, content: bytes, notes: list[str], *, save_as: str = "CSV") -> str:
    """With every line's end as \\n. A guess at the encoding goes into `notes`."""
    # Not charset_normalizer, which ranks by likeness to prose, and so takes some sound UTF-8 tables for UTF-16.
    sample = content if len(content) > 16 else content * 16  # chardet looks for UTF-16 only from ten bytes on.
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:  # chardet names none for a short text with a terminal's colour codes, or with DOS's mark of the end.
        text = unicodedata.normalize("NFC", content.decode(encoding or "utf-8"))
    except UnicodeDecodeError:
        raise FileError(f"{file} is not text in a known encoding. Save it as {save_as} in UTF-8") from None
    if encoding == "Windows-1252" and not text.isascii():
        notes.append("the file is not UTF-8, so it was read as Windows-1252: check accented names")
    return re.sub(r"\r\r\n|\r\n?", "\n", text.removeprefix("\ufeff"))


def to_lines(file: Path, content: bytes, notes: list[str]) -> list[str]:
    """Every line, without its end, so that line n is at n - 1."""
    text = _INVISIBLE.sub("", to_text(file, content, notes)).rstrip("\0\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FileError(f"{file}, line {line}: a NUL byte, so this is not plain text. Save the file as CSV")
    if not text.strip():
        raise FileError(f"{file} is empty")
    return text.split("\n")
