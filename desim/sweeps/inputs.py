"""The files that a run read, so that a sweep is not resumed over edited data."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_RECORD = "inputs.json"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/zoneinfo/", f"{Path(__file__).parents[1]}{os.sep}")
_PYTHON = tuple(str(Path(prefix, "lib")) + os.sep for prefix in (sys.prefix, sys.base_prefix))


@contextmanager
def recorded(folder: Path) -> Iterator[None]:
    """Write the digests of the files that the block reads into the run's folder. For a worker only."""
    opened = _opened()
    opened.clear()
    yield
    paths = (Path(name) for name in sorted(opened) if not name.startswith((*_SYSTEM, *_PYTHON, f"{folder}{os.sep}")))
    digests = {str(path): _digest(path) for path in paths if _is_data(path)}
    (folder / _RECORD).write_text(json.dumps(digests, indent=2), encoding="utf-8")


def changed_input(folders: Iterable[Path]) -> str | None:
    """A file that one of these runs read, and that now differs. Files that only a cluster has cannot be compared."""
    for record in filter(Path.is_file, (folder / _RECORD for folder in folders)):
        for name, digest in json.loads(record.read_text(encoding="utf-8")).items():
            if Path(name).is_file() and _digest(Path(name)) != digest:
                return str(name)
    return None


@cache
def _opened() -> set[str]:
    """The paths opened for reading. The hook that adds them cannot be removed, so there is only ever one."""
    names: set[str] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            names.add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(hook)
    return names


def _is_data(path: Path) -> bool:
    installed = any(part == "site-packages" or part.endswith((".dist-info", ".egg-info")) for part in path.parts)
    return not installed and path.suffix not in (".py", ".pyc") and path.is_file() and os.access(path, os.R_OK)


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_of_version(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _digest_of_version(path: Path, size_bytes: int, modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
