"""Opens a folder as what it is: a run or a sweep."""

import json
from pathlib import Path
from typing import Any

from desim.errors import FileError, warn
from desim.trace.schema import FORMAT_VERSION
from desim.views.analysis import Member
from desim.views.comparison import Comparison, knob_text, sweep_knobs
from desim.views.run import Run


def load(folder: str | Path) -> Any:
    """Open a run folder as a Run, or a sweep folder as a Comparison. Nothing in it is executed."""
    path = Path(folder).expanduser()
    return _load_sweep(path.absolute()) if (path / "sweep.json").exists() else Run(folder)


def _load_sweep(folder: Path) -> Comparison:
    manifest = folder / "sweep.json"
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
        Member(Run(path), path.name, knob_text(knobs, info["grid"]), knobs)
        for status, path, knobs in entries
        if status == "complete"
    ]
    return Comparison(members, folder=folder, info=info)
