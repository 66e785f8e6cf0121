"""What a run was made from, so that a sweep does not mix runs of different data."""

import json
import os
import platform
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from desim import manifest
from desim.errors import FileError
from desim.fingerprint import of_value
from desim.resuming import digests
from desim.scenario import Scenario
from desim.trace.parts import checksum

_FILES, _BUILT = "inputs.json", "built.json"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/zoneinfo/", f"{Path(__file__).parents[1]}{os.sep}")
_PYTHON = tuple(str(Path(prefix, "lib")) + os.sep for prefix in (sys.prefix, sys.base_prefix))
_digests: dict[str, str] = {}  # Kept from run to run, since a module that read a file on import does not again.


class Inputs(NamedTuple):
    files: dict[str, str]  # Checksums by absolute path.
    directory: str  # The working directory.
    machine: str  # A digest of its name and libraries. Elsewhere, `parts` may differ in the last bit of a number.
    parts: dict[str, str]  # Digests of the scenario as it was built, wherever its data came from.

    @classmethod
    def of(cls, scenario: Scenario) -> "Inputs":
        machine = of_value([platform.node(), manifest.versions()])[:16]
        return cls(files_read(), os.getcwd(), machine, digests(scenario))

    @classmethod
    def read(cls, folder: Path) -> "Inputs":
        try:
            files, built = (json.loads((folder / name).read_text(encoding="utf-8")) for name in (_FILES, _BUILT))
            return cls(files, **built)
        except (OSError, ValueError, TypeError) as error:
            raise FileError(f"{folder} does not say what it was made from: {error}") from None

    def write(self, folder: Path) -> None:
        built = self._asdict()
        for name, content in {_FILES: built.pop("files"), _BUILT: built}.items():
            (folder / name).write_text(json.dumps(content, indent=2), encoding="utf-8")

    def changed_file(self) -> Path | None:
        """One that differs here and now. A file that only a cluster has cannot be compared."""
        for name, digest in self.files.items():
            for path in self._places(name):
                if _is_readable(path) and checksum(path) != digest:
                    return path
        return None

    def missing_file(self, read_here: "Inputs") -> str | None:
        """One of which no copy was read here, and which a scenario might not find here either."""
        for name, digest in self.files.items():
            held = (_is_readable(path) and checksum(path) == digest for path in self._places(name))
            if digest not in read_here.files.values() and not all(held):
                return name
        return None

    def _places(self, name: str) -> list[Path]:
        """Where that file would be looked for here: the scenario may name it by a relative path."""
        path = Path(name)
        return [path, path.relative_to(self.directory).absolute()] if path.is_relative_to(self.directory) else [path]


def watch_files() -> None:
    """From here on. Files that were opened only to be compared, between runs, are forgotten. For a worker only."""
    _opened().clear()


def files_read(outside: Path | None = None) -> dict[str, str]:
    """The data files that this process has opened while it watched."""
    opened = _opened()
    ignored = (*_SYSTEM, *_PYTHON, *([f"{outside}{os.sep}"] if outside else []))
    _digests.update(
        {name: checksum(Path(name)) for name in sorted(opened) if not name.startswith(ignored) and _is_data(Path(name))}
    )
    opened.clear()
    return dict(_digests)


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
    installed = any(part.endswith(("site-packages", "dist-packages", ".dist-info", ".egg-info")) for part in path.parts)
    return not installed and path.suffix not in (".py", ".pyc") and _is_readable(path)


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)
