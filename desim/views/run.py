"""The front through which users read one run."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from desim.views import terminal
from desim.views.analysis import Analysis
from desim.views.folder import state
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member


class Run(RunFolder, Analysis):
    """The results in one run folder, which docs/trace.md describes.

    Tables are read on first use. ``events`` is read whole; the methods stream it, and suit a trace of any size.
    """

    def report(self, path: str | Path | None = None) -> Path:
        """Write the HTML report, by default to report.html in the run folder."""
        from desim.views.report.page import write_run_report

        return write_run_report(self, Path(path or self.folder / "report.html"))

    def state_dict(self, label: str, client: int | str = 0) -> dict[str, Any]:
        """A client's last model, with its frozen layers and buffers, for a torch module's `load_state_dict`.

        `client` is a number, a site's name, or "server".
        """
        return state.state_dict(self, label, client)

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.status}, {', '.join(self.labels)}>"

    def __str__(self) -> str:
        return terminal.run_text(self)

    def _repr_html_(self) -> str:
        from desim.views.report.page import run_card

        return run_card(self)

    @property
    def _members(self) -> list[Member]:
        return [Member(self)]

    def _table(self, build: Callable[[RunFolder], pd.DataFrame]) -> pd.DataFrame:
        return build(self)
