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
    """The runs that are complete, each opened with ``open_run``. One that is damaged counts as failed."""
    manifest = folder / MANIFEST
    try:
        info = json.loads(manifest.read_text(encoding="utf-8"))
        version = int(info["format_version"])
        if version <= FORMAT_VERSION:
            entries = [(run, folder / run["folder"], sweep_knobs(info, run)) for run in info["runs"]]
            pending = sum(run["status"] == "pending" for run in info["runs"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(f"{manifest} is damaged ({type(error).__name__}: {error})") from error
    if version > FORMAT_VERSION:
        raise FileError(f"{folder} has format {version}, and this desim reads up to {FORMAT_VERSION}. Upgrade desim")
    advice = "Run it again to resume" if version == FORMAT_VERSION else f"A sweep of format {version} cannot be resumed"
    if pending:
        warn(f"{folder}: {pending} of the sweep's {len(entries)} runs have not finished. {advice}")
    members, damage = [], []
    for entry, path, knobs in entries:
        if entry["status"] == "complete":
            try:
                members.append(Member(_finished(open_run(path)), path.name, knob_text(knobs, info["grid"]), knobs))
            except FileError as error:
                entry.update(status="failed", error=str(error))
                damage.append(error)
    if damage:
        info["status"] = "failed"
        count = f"{len(damage)} of the sweep's {len(entries)} runs"
        warn(f"{folder}: {count} are damaged, and count as failed. {advice}. The first: {damage[0]}")
    return RunSet(members, info)


def _finished(run: RunFolder) -> RunFolder:
    if run.status != "complete":
        raise FileError(f"{run.folder} holds an unfinished run, in place of the one that the sweep made")
    return run
