"""One run folder, opened for reading."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from desim.errors import warn
from desim.trace.folder import NARROWED, open_manifest, read_models, read_table

Source = TypeVar("Source")
Result = TypeVar("Result")


class RunFolder:
    """What a run wrote, and nothing computed from it. Run inherits from this, so every name here is public."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()  # Reading is lazy, and the caller may change directory.
        self.info: dict[str, Any] = open_manifest(self.folder)
        self.status: str = self.info["status"]
        self.labels: list[str] = [entry["label"] for entry in self.info["algorithms"]]
        if self.status != "complete":
            warn(f"{folder}: {unfinished_note(self.info)}")

    @cached_property
    def events(self) -> pd.DataFrame:
        """A row per event of the trace."""
        return self._read("events")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row per algorithm, measured client and round."""
        return self._read("metrics")

    @cached_property
    def server_metrics(self) -> pd.DataFrame:
        """A row per measured round of each server that reports."""
        return self._read("server_metrics")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per algorithm: the curve's last point, traffic and privacy."""
        return self._read("summary")

    @cached_property
    def clients(self) -> pd.DataFrame:
        """A row per client: its site and its data."""
        return self._read("clients")

    @cached_property
    def graphs(self) -> pd.DataFrame:
        """The links of each round, with their weights."""
        return self._read("graphs")

    @cached_property
    def models(self) -> dict[str, np.ndarray]:
        """The final models (clients × dimension) of each algorithm that has ended, or the latest before Ctrl-C."""
        models = {entry["label"]: read_models(self, entry["position"]) for entry in self.info["algorithms"]}
        return {label: each for label, each in models.items() if each is not None}

    def _read(self, name: str) -> pd.DataFrame:
        return read_table(self, name).to_pandas()


def remembered(compute: Callable[[Source], Result]) -> Callable[[Source], Result]:
    """Compute once for each open folder, and forget with it: for the small result of a pass that several views share.

    Every caller gets the same object, so none may change it.
    """
    results: weakref.WeakKeyDictionary[Source, Result] = weakref.WeakKeyDictionary()

    @wraps(compute)
    def recall(source: Source) -> Result:
        if source not in results:
            results[source] = compute(source)
        return results[source]

    return recall


def narrowed(run: RunFolder, labels: list[str]) -> RunFolder:
    """The same run, as if only these algorithms had been in it."""
    part = object.__new__(type(run))  # A copy would keep the tables that are already read.
    entries = [entry for entry in run.info["algorithms"] if entry["label"] in labels]
    part.folder, part.status, part.labels = run.folder, run.status, [entry["label"] for entry in entries]
    others = tuple(f"{label}: " for label in run.labels if label not in labels)
    warnings = [text for text in run.info.get("warnings", []) if not text.startswith(others)]
    part.info = run.info | {"algorithms": entries, "warnings": warnings, "conclusion": [], NARROWED: part.labels}
    weakref.finalize(part, lambda held: None, run)  # A temporary folder lives as long as the whole run's object.
    return part


def own_measures(*runs: RunFolder) -> list[str]:
    """The names of the measures that the user added."""
    return list(dict.fromkeys(name for run in runs for name in run.info.get("measures", ())))


def unfinished_note(info: dict[str, Any]) -> str:
    cause = f" ({info['error']})" if info.get("error") else ""
    latest = "".join(
        f" The models of {entry['label']!r} are those of round {entry['interrupted_in_round']} or just before."
        for entry in info.get("algorithms", ())
        if "interrupted_in_round" in entry
    )
    status = f"its status is {info['status']!r}{cause}"
    return f"This run is unfinished: {status}. Only what it wrote so far is shown.{latest}"
