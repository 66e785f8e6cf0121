"""One sweep folder, opened for reading."""

import json
from collections.abc import Callable
from pathlib import Path

from desim.errors import FileError, warn
from desim.trace.schema import FORMAT_VERSION
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member, RunSet, knob_text, sweep_knobs

MANIFEST = "sweep.json"


def is_sweep(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def read_sweep(folder: Path, open_run: Callable[[Path], RunFolder]) -> RunSet:
    """The runs that are complete, each opened with ``open_run``."""
    manifest = folder / MANIFEST
    try:
        info = json.loads(manifest.read_text(encoding="utf-8"))
        version = int(info["format_version"])
        if version <= FORMAT_VERSION:
            entries = [(run["status"], folder / run["folder"], sweep_knobs(info, run)) for run in info["runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(f"{manifest} is damaged ({type(error).__name__}: {error})") from error
    if version > FORMAT_VERSION:
        raise FileError(f"{folder} has format {version}, and this desim reads up to {FORMAT_VERSION}. Upgrade desim")
    pending = sum(status == "pending" for status, _, _ in entries)
    if pending:
        warn(f"{folder}: {pending} of the sweep's {len(entries)} runs have not finished. Run it again to resume")
    members = [
        Member(open_run(path), path.name, knob_text(knobs, info["grid"]), knobs)
        for status, path, knobs in entries
        if status == "complete"
    ]
    return RunSet(members, info)
