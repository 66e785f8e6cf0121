"""Several runs as one set of tables and figures."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from desim import checks
from desim.errors import SettingError, warn
from desim.trace.schema import SUMMARY
from desim.views import formatting
from desim.views.analysis import Analysis, Member
from desim.views.run import Run
from desim.views.tables.intervals import over_seeds
from desim.views.tables.learning import NotMeasuredError

RESULTS = (
    "accuracy", "loss", "test_loss", "regret", "static_regret", "consensus_error", "violation", "epsilon",
    "rounds", "time_s", "messages", "dropped", "late", "reused", "bytes",
)  # fmt: skip
PRINTED = {
    "loss": formatting.number,
    "accuracy": formatting.percent,
    "regret": formatting.number,
    "epsilon": formatting.number,
    "time_s": formatting.duration,
    "bytes": formatting.size,
}
PRINTED_ROWS = 40


class Comparison(Analysis):
    """Runs side by side, from ``ds.compare``, ``ds.sweep`` or ``ds.load`` of a sweep folder.

    Runs that differ only in their seed form a *variant*, and are averaged in figures and in ``intervals``.
    Every table has the columns ``run``, ``variant``, ``seed`` and ``knob_<name>``.
    """

    def __init__(self, members: list[Member], *, folder: Path | None = None, info: dict[str, Any] | None = None):
        self.runs: list[Run] = [member.run for member in members]
        self.folder = folder
        self.info: dict[str, Any] = info or {}
        self.status: str = self.info.get("status") or (
            "complete" if all(run.status == "complete" for run in self.runs) else "unfinished"
        )
        self._member_list = members

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per run and algorithm. A run that failed has one row, with the status "failed" and its ``error``."""
        tables = [_identified(member, member.run.summary) for member in self._members]
        if self._failures or not tables:
            blank = SUMMARY.empty_table().to_pandas().reindex(range(len(self._failures)))
            identities = [
                _identity(
                    Path(entry["folder"]).name, knob_text(entry["knobs"], self.info["grid"]), entry["seed"], knobs
                )
                for entry in self._failures
                for knobs in [sweep_knobs(self.info, entry)]
            ]
            who = pd.DataFrame(identities) if identities else pd.DataFrame(columns=["run", "variant", "seed"])
            tables.append(who.join(blank.assign(status="failed")))
        table = pd.concat(tables, ignore_index=True)
        errors = [None] * (len(table) - len(self._failures)) + [entry.get("error") for entry in self._failures]
        return table.assign(error=pd.Series(errors, dtype="string"))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._table(lambda run: run.metrics)

    def intervals(self) -> pd.DataFrame:
        """For each variant, algorithm and ``result`` of the summary: the mean over seeds and its 95% interval.

        ``seeds`` counts the runs that have that result, so it leaves out those that diverged.
        """
        ended = self.summary[self.summary["status"] != "failed"]
        knobs = [column for column in ended if column.startswith("knob_")]
        keys = ["variant", "algorithm"]
        long = ended.melt(keys, list(RESULTS), var_name="result")
        table = over_seeds(long, [*keys, "result"], "value").query("seeds > 0")
        return ended[[*keys, *knobs]].drop_duplicates(keys).merge(table, on=keys)

    def where(self, **knobs: Any) -> Comparison:
        """Only the runs whose knobs have these values. A knob may be named as its column is, ``knob_<name>``."""
        known = dict.fromkeys(key for member in self._members for key in member.knobs)
        knobs = {name if name in known else name.removeprefix("knob_"): value for name, value in knobs.items()}
        for name, value in knobs.items():
            checks.choice("knob", name, known)
            values = [member.knobs.get(name) for member in self._members]
            if value not in values:
                raise SettingError(
                    f"no run has {name}={value!r}; they have {', '.join(dict.fromkeys(map(repr, values)))}"
                )

        def matches(theirs: dict[str, Any]) -> bool:
            return all(theirs.get(name) == value for name, value in knobs.items())

        entries = [entry for entry in self.info.get("runs", []) if matches(sweep_knobs(self.info, entry))]
        info = self.info | {"runs": entries} if self.info else None
        return Comparison([member for member in self._members if matches(member.knobs)], info=info)

    def report(self, path: str | Path | None = None) -> Path:
        """Write the HTML report; for a sweep, by default to report.html in its folder."""
        from desim.views.report.page import write_comparison_report

        if path is not None:
            return write_comparison_report(self, Path(path))
        if self.folder is None:
            raise SettingError('this comparison has no folder of its own, so give a path: report("report.html")')
        return write_comparison_report(self, self.folder / "report.html")

    def __repr__(self) -> str:
        variants = len({member.variant for member in self._members})
        return f"<Comparison of {len(self.runs)} runs in {variants} variants: {self.status}>"

    def __str__(self) -> str:
        ended = self.summary[self.summary["status"] != "failed"]
        if ended.empty:
            return repr(self)
        # A knob may share its name with a result, as `loss` often does, so it keeps its prefix.
        keys = [*([f"knob_{name}" for name in self.info["grid"]] if self.info else ["variant"]), "algorithm"]
        ended = ended.assign(diverged=ended["status"] == "diverged").astype(dict.fromkeys(keys, object))
        grouped = ended.groupby(keys, sort=False, dropna=False)
        means = grouped[list(PRINTED)].mean().dropna(axis=1, how="all")
        table = grouped.size().to_frame("seeds").assign(**{name: means[name].map(PRINTED[name]) for name in means})
        if ended["diverged"].any():
            table["diverged"] = grouped["diverged"].sum()
        rest = f"\n... and {len(table) - PRINTED_ROWS} more" if len(table) > PRINTED_ROWS else ""
        return f"Means over seeds\n{table.reset_index().head(PRINTED_ROWS).to_string(index=False)}{rest}"

    def _repr_html_(self) -> str:
        from desim.views.report.page import comparison_card

        return comparison_card(self)

    @property
    def _failures(self) -> list[dict[str, Any]]:
        return [entry for entry in self.info.get("runs", []) if entry["status"] == "failed"]

    @property
    def _members(self) -> list[Member]:
        return self._member_list

    def _table(self, build: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        tables, lacking = [], {}
        for member in self._members:
            try:
                tables.append(_identified(member, build(member.run)))
            except NotMeasuredError as error:
                lacking[member.name] = error
        if not tables:
            raise next(iter(lacking.values()), NotMeasuredError("no run here has finished"))
        if lacking:
            warn(f"left out {', '.join(lacking)}: {next(iter(lacking.values()))}")
        return pd.concat(tables, ignore_index=True)


def compare(runs: Iterable[Any] | Mapping[str, Any]) -> Comparison:
    """Put runs, or their folders, side by side.

    In a list, runs of one scenario and the same knobs form a variant. A dict names the variants itself:
    ``{"before": [run_a, run_b], "after": run_c}``.
    """
    if isinstance(runs, Mapping):
        named = [(str(variant), run) for variant, group in runs.items() for run in _opened(group)]
        variants, opened = [variant for variant, _ in named], [run for _, run in named]
    else:
        opened = _opened(runs)
        variants = _variants(opened)
    if not opened:
        raise SettingError("compare needs at least one run")
    names = [run.folder.name for run in opened]
    if len(set(names)) < len(names):
        names = [str(run.folder) for run in opened]
    seen: dict[tuple[str, int], str] = {}
    for name, variant, run in zip(names, variants, opened, strict=True):
        if (key := (variant, run.info["seed"])) in seen:
            raise SettingError(
                f"{seen[key]} and {name} look like one experiment with one seed, and averaging them would make the "
                'bands too narrow. Leave one out, or name them: ds.compare({"first": a, "second": b})'
            )
        seen[key] = name
    members = zip(opened, names, variants, map(_knobs, opened), strict=True)
    return Comparison([Member(*member) for member in members])


def knob_text(knobs: dict[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={knobs[name]}" for name in names if name in knobs)


def varying(knobs: list[dict[str, Any]]) -> list[str]:
    """The names of the knobs that take more than one value."""
    names = dict.fromkeys(name for some in knobs for name in some)
    return [name for name in names if any(some.get(name) != knobs[0].get(name) for some in knobs)]


def sweep_knobs(info: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """All the knobs of one run of a sweep, those of the grid first."""
    knobs = (info.get("fixed") or {}) | entry["knobs"]
    return {name: knobs[name] for name in dict.fromkeys([*info["grid"], *knobs]) if name in knobs}


def _opened(source: Any) -> list[Run]:
    from desim.views.loading import load

    if isinstance(source, str | PathLike):
        source = load(Path(source))
    if isinstance(source, Run | Comparison):
        return [member.run for member in source._members]
    checks.instance("each thing to compare", source, Iterable, "a run or its folder")
    return [run for item in source for run in _opened(item)]


def _knobs(run: Run) -> dict[str, Any]:
    knobs = (run.info.get("scenario") or {}).get("knobs") or {}
    return {name: value for name, value in knobs.items() if name != "seed"}


def _experiment(run: Run) -> str:
    """Text that is equal for runs that differ only in their seed."""
    source = run.folder / "scenario.py"
    if source.exists():  # Better than the settings, which can hold things drawn from the seed.
        return json.dumps([source.read_text(errors="replace"), _knobs(run), run.labels], sort_keys=True)
    algorithms = [[entry["label"], entry["class"], entry["settings"]] for entry in run.info["algorithms"]]
    return json.dumps([run.info["settings"], algorithms, _knobs(run)], sort_keys=True)


def _variants(runs: list[Run]) -> list[str]:
    """The shortest names that tell the experiments apart: by knobs, then by scenario, then by number."""
    experiments = [_experiment(run) for run in runs]
    number = {experiment: index for index, experiment in enumerate(dict.fromkeys(experiments), 1)}
    differing = varying([_knobs(run) for run in runs])
    by_knobs = [knob_text(_knobs(run), differing) for run in runs]
    scenarios = [(run.info.get("scenario") or {}).get("name") or "" for run in runs]
    by_scenario = [f"{name} {knobs}".strip() for name, knobs in zip(scenarios, by_knobs, strict=True)]
    for names in (by_knobs, by_scenario):
        if len(set(names)) == len(number) == len(set(zip(names, experiments, strict=True))):
            return names
    return [f"variant {number[key]} {knobs}".strip() for key, knobs in zip(experiments, by_knobs, strict=True)]


def _identity(name: str, variant: str, seed: int, knobs: dict[str, Any]) -> dict[str, Any]:
    # A list in a cell could not be grouped by, so it becomes its JSON.
    cells = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in knobs.items()}
    return {"run": name, "variant": variant, "seed": seed} | {f"knob_{key}": value for key, value in cells.items()}


def _identified(member: Member, table: pd.DataFrame) -> pd.DataFrame:
    identity = _identity(member.name, member.variant, member.run.info["seed"], member.knobs)
    return pd.DataFrame(identity, index=table.index).join(table)
