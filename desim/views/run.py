"""A run folder, opened for reading."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from desim.errors import FileError, warn
from desim.trace.folder import read_manifest, read_table
from desim.views import summary
from desim.views.analysis import Analysis, Member
from desim.views.tables import learning, traffic


class Run(Analysis):
    """The results in one run folder, which docs/trace.md describes.

    Tables are read on first use. ``events`` is read whole; the methods stream it, and suit a trace of any size.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()  # Reading is lazy, and the caller may change directory.
        self.info: dict[str, Any] = read_manifest(self.folder)
        if missing := [key for key in ("status", "seed", "settings", "algorithms") if key not in self.info]:
            raise FileError(f"the run.json in {folder} is damaged: it has no {', '.join(missing)}")
        self.status: str = self.info["status"]
        self.labels: list[str] = [entry["label"] for entry in self.info["algorithms"]]
        if self.status != "complete":
            warn(f"{folder}: {summary.unfinished_note(self.info)}")

    @cached_property
    def events(self) -> pd.DataFrame:
        return self._read("events")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._read("metrics")

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._read("summary")

    @cached_property
    def clients(self) -> pd.DataFrame:
        return self._read("clients")

    @cached_property
    def graphs(self) -> pd.DataFrame:
        return self._read("graphs")

    @cached_property
    def models(self) -> dict[str, np.ndarray]:
        """The final models (clients × dimension) of each algorithm that has ended."""
        models = {}
        for entry in self.info["algorithms"]:
            path = self.folder / "models" / f"{entry['position']}.npy"
            if path.exists() or self.status == "complete":
                try:
                    models[entry["label"]] = np.load(path, allow_pickle=False)
                except (OSError, ValueError, EOFError) as error:
                    raise FileError(f"{path} is missing or damaged: {error}") from error
        return models

    def report(self, path: str | Path | None = None) -> Path:
        """Write the HTML report, by default to report.html in the run folder."""
        from desim.views.report.page import write_run_report

        return write_run_report(self, Path(path or self.folder / "report.html"))

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.status}, {', '.join(self.labels)}>"

    def __str__(self) -> str:
        return summary.summary_text(self)

    def _repr_html_(self) -> str:
        from desim.views.report.page import run_card

        return run_card(self)

    def _read(self, name: str) -> pd.DataFrame:
        return read_table(self.folder, name).to_pandas()

    @property
    def _members(self) -> list[Member]:
        return [Member(self)]

    def _table(self, build: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        return build(self)

    # Small results of a pass over the folder, which several tables and figures share.

    @cached_property
    def _round_means(self) -> pd.DataFrame:
        return learning.round_means(self)

    @cached_property
    def _tally(self) -> pd.DataFrame:
        return traffic.tally(self)

    @cached_property
    def _end_times_s(self) -> dict[str, float]:
        return traffic.end_times_s(self)
