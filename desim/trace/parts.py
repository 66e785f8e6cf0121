"""The list of a run's files in run.json, by which a lost or altered one is noticed.

Opening a run looks only at sizes. A checksum is compared when its file is first read, so a huge run opens at once.
"""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

from desim.errors import FileError

# All that a complete run of format 1, which has no list, is known to hold.
_FORMAT_1 = (
    *(f"{name}/part-000000.parquet" for name in ("events", "metrics", "graphs")),
    *(f"{name}.parquet" for name in ("summary", "clients", "split")),
)


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:06d}.parquet"


def entry(path: Path) -> dict[str, Any]:
    return {"bytes": path.stat().st_size, "sha256": checksum(path)}


def checksum(path: Path) -> str:
    status = path.stat()
    return _checksum_of_version(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=2**14)  # A report passes over the same parts many times.
def _checksum_of_version(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_table(folder: Path, manifest: dict[str, Any], table: str) -> list[str]:
    """Its files in order. A run that was killed may have written more than it listed."""
    listed, single = _listed(manifest), f"{table}.parquet"
    if single in listed or (folder / single).is_file():
        return [single]
    found = {f"{table}/{path.name}" for path in (folder / table).glob("part-*.parquet")}
    expected = {name for name in listed if name.startswith(f"{table}/")}
    if manifest["format_version"] > 1 and manifest.get("status") == "complete" and found - expected:
        raise _changed(folder, min(found - expected), "is not among the files that the run wrote")
    names = [part_name(table, number) for number in range(len(found | expected))]
    for name in names:
        if name not in found:
            raise _changed(folder, name, "is missing")
    return names


def check_sizes(folder: Path, manifest: dict[str, Any]) -> None:
    for name, listed in _listed(manifest).items():
        _check_size(folder, name, listed)


def checked(folder: Path, manifest: dict[str, Any], name: str) -> Path:
    """The path of one of the run's files, once it is known to be as it was written."""
    listed = _listed(manifest).get(name)
    _check_size(folder, name, listed)
    if listed and checksum(folder / name) != listed["sha256"]:
        raise _changed(folder, name, "does not match its checksum")
    return folder / name


def _listed(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format_version"] == 1:
        return dict.fromkeys(_FORMAT_1 if manifest.get("status") == "complete" else ())
    return manifest["parts"]


def _check_size(folder: Path, name: str, listed: dict[str, Any] | None) -> None:
    if not (folder / name).is_file():
        raise _changed(folder, name, "is missing")
    size_bytes = (folder / name).stat().st_size
    if listed and size_bytes != listed["bytes"]:
        raise _changed(folder, name, f"has {size_bytes:,} bytes, and was written with {listed['bytes']:,}")


def _changed(folder: Path, name: str, how: str) -> FileError:
    return FileError(
        f"{folder} is damaged: {name} {how}. Copy the folder anew, or repeat the run. "
        "If another run has replaced this one, load the folder again"
    )
