"""The front through which users read several runs at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd

from desim.errors import SettingError
from desim.views import terminal
from desim.views.analysis import Analysis
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member, RunSet
from desim.views.run import Run
from desim.views.summary import stand_in_notes
from desim.views.table_formats import TextTable
from desim.views.tables import choosing, comparing, deviations


class Comparison(Analysis):
    """Runs side by side, from ``ds.compare``, ``ds.sweep`` or ``ds.load`` of a sweep folder.

    Runs that differ only in their seed form a *variant*, and are averaged in figures and in ``intervals``.
    Every table has the columns ``run``, ``variant``, ``seed`` and ``knob_<name>``.
    """

    def __init__(self, members: list[Member], *, folder: Path | None = None, info: dict[str, Any] | None = None):
        self.runs: list[Run] = [cast(Run, member.run) for member in members]  # loading.py opens each as a Run.
        self.folder = folder
        self.info: dict[str, Any] = info or {}
        self.status: str = self.info.get("status") or (
            "complete" if all(run.status == "complete" for run in self.runs) else "unfinished"
        )
        self._set = RunSet(members, self.info)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per run and algorithm. A run that failed has one row, with the status "failed" and its ``error``."""
        return comparing.summary(self._set)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every run's ``metrics``."""
        return self._table(lambda run: run.metrics)

    @cached_property
    def server_metrics(self) -> pd.DataFrame:
        """Every run's ``server_metrics``."""
        return self._table(lambda run: run.server_metrics)

    def intervals(self) -> pd.DataFrame:
        """For each variant, algorithm and ``result`` of the summary: the mean over seeds and its 95% interval.

        ``seeds`` counts the runs that have that result, so it leaves out those that diverged.
        """
        return comparing.intervals(self.summary)

    def where(self, **knobs: Any) -> Comparison:
        """Only the runs whose knobs have these values. A knob may be named as its column is, ``knob_<name>``."""
        chosen = self._set.where(knobs)
        return Comparison(chosen.members, info=chosen.info)

    def best(
        self,
        by: str = "loss",
        *,
        over: str | Iterable[str] | None = None,
        seeds: Iterable[int] | None = None,
        maximise: bool | None = None,
    ) -> Comparison:
        """Each algorithm at the knobs with its best mean ``by`` on ``seeds``, and only its runs on the other seeds.

        ``seeds`` defaults to the first half. ``over`` names the knobs to choose, by default all that vary; there is a
        choice for each setting of the rest. Accuracies are maximised, and a measure of your own needs ``maximise``.
        """
        chosen = choosing.best(self._set, by, over, seeds, maximise)
        return Comparison(chosen.members, info=chosen.info)

    def table(self, *results: str) -> pd.DataFrame:
        """Columns of the summary as text, mean ± standard deviation over seeds.

        By default they are accuracy, loss, epsilon, bytes and your own measures. Print the table, pass it to
        ``ds.export``, or call its ``to_markdown()`` or ``to_latex()``.
        """
        return TextTable(deviations.table(self._set, results))

    def report(self, path: str | Path | None = None) -> Path:
        """Write the HTML report; for a sweep, by default to report.html in its folder."""
        from desim.views.report.page import write_comparison_report

        if path is not None:
            return write_comparison_report(self._set, Path(path))
        if self.folder is None:
            raise SettingError('this comparison has no folder of its own, so give a path: report("report.html")')
        return write_comparison_report(self._set, self.folder / "report.html")

    def __repr__(self) -> str:
        variants = len({member.variant for member in self._members})
        return f"<Comparison of {len(self.runs)} runs in {variants} variants: {self.status}>"

    def __str__(self) -> str:
        notes = [f"{label} was not tuned: no chosen knob changes it." for label in self._set.untuned]
        return terminal.comparison_text(self.summary, self.info, [*notes, *stand_in_notes(self.runs)]) or repr(self)

    def _repr_html_(self) -> str:
        from desim.views.report.page import comparison_card

        return comparison_card(self._set)

    @property
    def _members(self) -> list[Member]:
        return self._set.members

    def _table(self, build: Callable[[RunFolder], pd.DataFrame]) -> pd.DataFrame:
        return comparing.joined(self._members, build)
