"""A sweep's folder. A run is moved into runs/ only when whole, so what is there is what is finished."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from desim.errors import FileError
from desim.sweeps.inputs import Inputs
from desim.sweeps.job import Outcome
from desim.sweeps.resuming import changed_request
from desim.trace import parts
from desim.trace.folder import open_manifest
from desim.trace.schema import FORMAT_VERSION
from desim.trace.writer import whole_file

MANIFEST = "sweep.json"
_LOCK = ".lock"
_WORK_PER_SAVE = 20  # A long manifest is saved less often, so that saving takes at most a twentieth of the time.

ScenarioCheck = Callable[[list[Path]], str | None]  # Given finished runs, how the scenario has changed since.


class SweepFolder:
    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.staging = path, path / ".unfinished"
        self._manifest = manifest
        self._entries = {Path(entry["folder"]).name: entry for entry in manifest["runs"]}
        self._next_save_s = 0.0

    @contextmanager
    def held(self, changed_scenario: ScenarioCheck, *, overwrite: bool) -> Iterator[None]:
        """Take the folder, keep its finished runs, and on leaving write how the sweep ended."""
        self._check_is_sweep()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK, timeout=0).acquire()
        except Timeout:
            raise FileError(f"another sweep is writing into {self.path}") from None
        with lock:
            self._check_is_sweep()
            if overwrite and (self.path / "runs").exists():
                shutil.rmtree(self.path / "runs")
            self._resume(changed_scenario)
            shutil.rmtree(self.staging, ignore_errors=True)
            self._save("running")
            (self.path / "report.html").unlink(missing_ok=True)
            for folder in (self.staging, self.path / "runs"):
                folder.mkdir(exist_ok=True)
            try:
                yield
            except BaseException:
                with suppress(OSError):
                    self._save("interrupted")
                raise
            finally:
                shutil.rmtree(self.staging, ignore_errors=True)
            self._save("complete" if all(map(self.is_finished, self._entries)) else "failed")

    def is_finished(self, name: str) -> bool:
        return bool(self._entries[name]["status"] == "complete")

    def finished_runs(self) -> list[Path]:
        return [self.path / entry["folder"] for name, entry in self._entries.items() if self.is_finished(name)]

    def record(self, name: str, outcome: Outcome) -> None:
        entry = self._entries[name]
        if outcome.error is None:
            shutil.rmtree(self.path / entry["folder"], ignore_errors=True)  # A damaged run, which this replaces.
            (self.staging / name).rename(self.path / entry["folder"])
            entry["status"] = "complete"
        else:
            shutil.rmtree(self.staging / name, ignore_errors=True)
            entry.update(status="failed", error=outcome.error, traceback=outcome.traceback)
        if time.monotonic() >= self._next_save_s:
            self._save("running")

    def _check_is_sweep(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise FileError(f"{self.path} is a file, not a folder")
        if self.path.exists() and not (self.path / MANIFEST).exists():
            ours = (_LOCK, f".{MANIFEST}.part")
            if any(path.name not in ours for path in self.path.iterdir()):
                raise FileError(f"{self.path} is not empty and is no sweep folder: choose a new one")

    def _resume(self, changed_scenario: ScenarioCheck) -> None:
        if not any(self.path.glob("runs/*/run.json")):
            return  # With no results to mix with, a corrected scenario may simply take over.
        self._refuse_if(self._changed_request())
        for entry in self._entries.values():
            if _is_whole(self.path / entry["folder"]):
                entry["status"] = "complete"
        if finished := self.finished_runs():
            self._refuse_if(changed_scenario(finished))

    def _changed_request(self) -> str | None:
        try:
            before = json.loads((self.path / MANIFEST).read_text(encoding="utf-8"))
            version = before["format_version"]
            if version >= FORMAT_VERSION:
                return changed_request(before, self._manifest)
        except (ValueError, KeyError, TypeError):
            return f"its {MANIFEST} is damaged, so they cannot be told from this one's"
        raise FileError(
            f"{self.path} holds a sweep of format {version}, which cannot be resumed: new runs have format "
            f"{FORMAT_VERSION}, and the two must not be averaged together. ds.load and desim report still open it. "
            "Choose another folder, finish it with the desim that began it, or discard it with --overwrite"
        )

    def _refuse_if(self, change: str | None) -> None:
        if change:
            raise FileError(
                f"{self.path} holds the results of another experiment: {change}. "
                "Choose another folder, or discard them with --overwrite"
            )

    def _save(self, status: str) -> None:
        began_s = time.monotonic()
        text = json.dumps(self._manifest | {"status": status}, indent=2, ensure_ascii=False, allow_nan=False)
        with whole_file(self.path / MANIFEST) as path:
            path.write_text(text, encoding="utf-8")
        self._next_save_s = began_s + _WORK_PER_SAVE * (time.monotonic() - began_s)


def _is_whole(folder: Path) -> bool:
    try:
        manifest = open_manifest(folder)
        for name in manifest.get("parts", ()):
            parts.checked(folder, manifest, name)
        Inputs.read(folder)
    except FileError:
        return False
    return bool(manifest["status"] == "complete")
