"""Fills the templates: the report of a run or a comparison, and the cards that Jupyter shows."""

from __future__ import annotations

import json
from collections import Counter
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from desim.errors import SettingError
from desim.views import formatting, palette, summary
from desim.views.folder.run_folder import RunFolder, unfinished_note
from desim.views.folder.run_set import RunSet
from desim.views.tables import comparing, troubles
from desim.views.writing import writing

SCRIPTS = ("trace.js", "drawing.js", "geography.js", "labels.js", "stage.js", "charts.js", "player.js")
MAX_ROWS = 400
MAX_ALERTS = 12
MAX_SETTING_CHARACTERS = 2000
INTERVAL_COLUMNS = {
    "accuracy": ("accuracy", formatting.percent),
    "own_accuracy": ("own", formatting.percent),
    "worst_accuracy": ("worst", formatting.percent),
    "loss": ("loss", formatting.number),
    "regret_per_round": ("regret/round", formatting.number),
    "clients_up": ("up", formatting.number),
    "epsilon": ("ε", formatting.number),
    "time_s": ("time", formatting.duration),
    "bytes": ("traffic", formatting.size),
}


def write_run_report(run: RunFolder, path: Path) -> Path:
    from desim.views.report.figures import run_figures
    from desim.views.report.replay import replay_data

    _check_name(path)
    replay = replay_data(run)
    scenario = run.info.get("scenario") or {}
    knobs = {"clients": len(run.clients), **(scenario.get("knobs") or {})}
    settings = {
        "Knobs": scenario.get("knobs"),
        "Scenario": {"seed": run.info["seed"], **run.info["settings"]},
        "Algorithms": {entry["label"]: entry["settings"] for entry in run.info["algorithms"]},
        "Graphs": run.info.get("network"),
        "Problem": run.info.get("problem"),
        "Versions": run.info.get("versions"),
    }
    source = run.folder / "scenario.py"
    return _write(
        "run.html",
        path,
        title=scenario.get("name") or run.folder.name,
        facts=[*_knob_facts(knobs), f"seed = {run.info['seed']}"],
        headline=_headline(run),
        paragraphs=summary.paragraphs(run.info),
        conclusion=run.info.get("conclusion"),
        alerts=[*([] if run.status == "complete" else [unfinished_note(run.info)]), *_warnings([run])],
        table=_run_table(run),
        sections=run_figures(run),
        replay=replay if replay["algorithms"] else None,
        settings=_settings(settings),
        source=source.read_text(encoding="utf-8", errors="replace") if source.exists() else None,
    )


def write_comparison_report(comparison: RunSet, path: Path) -> Path:
    from desim.views.report.figures import comparison_figures

    _check_name(path)
    info, runs, failures = comparison.info, comparison.runs, comparison.failures
    pending = sum(entry["status"] == "pending" for entry in info.get("runs", []))
    alerts = (
        [f"This sweep is unfinished: {pending} of its {len(info['runs'])} runs are still to do."] if pending else []
    )
    errors = Counter(entry.get("error") for entry in failures)
    alerts += [f"{count} of the runs failed: {error}" for error, count in errors.most_common(MAX_ALERTS)]
    alerts += ["sweep.json has further errors."] if len(errors) > MAX_ALERTS else []
    seeds = sorted({run.info["seed"] for run in runs})
    settings = {"Grid": info.get("grid"), "Fixed knobs": info.get("fixed"), "Runs": {"seeds": seeds}}
    return _write(
        "base.html",
        path,
        title=(info.get("scenario") or {}).get("name") or "Comparison",
        facts=[f"{len(runs):,} runs", f"{len(seeds)} seed{'s' * (len(seeds) != 1)}", *_knob_facts(info.get("grid"))],
        headline=_comparison_headline(comparison),
        paragraphs=summary.paragraphs(info),
        alerts=[*alerts, *_warnings(runs)],
        table=_comparison_table(comparison),
        sections=comparison_figures(comparison.members),
        settings=_settings(settings | {"Versions": runs[0].info.get("versions") if runs else None}),
    )


def run_card(run: RunFolder) -> str:
    alerts = [] if run.status == "complete" else [unfinished_note(run.info)]
    return _environment().get_template("card.html").render(table=_run_table(run), alerts=alerts)


def comparison_card(comparison: RunSet) -> str:
    failed = len(comparison.failures)
    alerts = [f"{failed} of the runs failed; .summary has their errors."] if failed else []
    return _environment().get_template("card.html").render(table=_comparison_table(comparison), alerts=alerts)


def _headline(run: RunFolder) -> str:
    ended = run.summary.set_index("algorithm")
    if ended["accuracy"].notna().any():
        best = ended["accuracy"].idxmax()
        claim = "is the most accurate, at" if len(ended) > 1 else "reaches an accuracy of"
        result = f"{claim} {formatting.percent(ended['accuracy'][best])}"
        if best in troubles.at_chance(run):
            return "No algorithm did better than guessing."
    elif ended["loss"].notna().any():
        best = ended["loss"].idxmin()
        claim = "has the lowest loss," if len(ended) > 1 else "reaches a loss of"
        result = f"{claim} {formatting.number(ended['loss'][best])}"
    else:
        return "No algorithm ended with a result."
    cost = f"{formatting.duration(ended['time_s'][best])} and {formatting.size(ended['bytes'][best])} of traffic"
    return f"{best} {result}, after {cost}."


def _comparison_headline(comparison: RunSet) -> str:
    table = comparing.intervals(comparing.summary(comparison))
    for result, claim, sign in (("accuracy", "highest mean accuracy", 1), ("loss", "lowest mean loss", -1)):
        rows = table[table["result"] == result]
        if rows.empty:
            continue
        if rows["algorithm"].nunique() > 1 and rows["variant"].nunique() > 1:
            # A setting in which an algorithm has no result counts against it.
            ranking = (sign * rows["mean"]).groupby(rows["algorithm"], sort=False).agg(["count", "mean"])
            label = ranking.sort_values(["count", "mean"], ascending=False).index[0]
            means, write = rows.loc[rows["algorithm"] == label, "mean"], INTERVAL_COLUMNS[result][1]
            extent = " to ".join(dict.fromkeys([write(means.min()), write(means.max())]))
            return f"Averaged over {len(means)} settings, {label} has the {claim} ({extent})."
        best = rows.iloc[(sign * rows["mean"]).argmax()]
        where = f" with {best['variant']}" if best["variant"] else ""
        return f"{best['algorithm']}{where} has the {claim}, {_interval_text(best)}."
    return "No run ended with a result."


def _run_table(run: RunFolder) -> dict[str, Any]:
    cells = summary.result_cells(run) | summary.cost_cells(run)
    notes, positions = summary.algorithm_notes(run), palette.positions([run])
    flags = troubles.by_label(run)
    rows = [
        {
            "label": label,
            "colour": palette.colour(positions[label]),
            "flag": flags.get(label),
            "note": notes[label],
            "cells": [texts[index] for texts in cells.values()],
        }
        for index, label in enumerate(run.summary["algorithm"])
    ]
    footnotes = [summary.column_note(run, cells), *summary.sample_notes(run)]
    return {"headings": [column.heading for column in cells], "rows": rows, "notes": footnotes}


def _comparison_table(comparison: RunSet) -> dict[str, Any]:
    intervals, positions = comparing.intervals(comparing.summary(comparison)), palette.positions(comparison.runs)
    ended = comparing.not_failed(comparing.summary(comparison))
    shown = set(intervals["result"]) - ({"clients_up"} if ended["clients_up"].nunique() < 2 else set())
    results = [result for result in (*INTERVAL_COLUMNS, *comparing.own_measures(ended)) if result in shown]
    texts = {
        (row["variant"], row["algorithm"], row["result"]): _interval_text(row)
        for row in intervals[intervals["result"].isin(results)].to_dict("records")
    }
    rows = []
    for (variant, label), own in ended.groupby(["variant", "algorithm"], sort=False):
        unwell = own.loc[own["status"] != "complete", "status"].value_counts()
        flag = ", ".join(f"{count} {str(status).replace('_', ' ')}" for status, count in unwell.items())
        cells = [texts.get((variant, label, result), formatting.MISSING) for result in results]
        row = {"group": variant, "label": label, "colour": palette.colour(positions[label])}
        rows.append(row | {"flag": flag or None, "cells": [*cells, len(own)]})
    notes = [
        "Means over seeds, ± half of the 95% confidence interval (Student's t), which is also the band in a plot. "
        "One seed gives no interval. "
        "A run that diverged, or whose clients were all down, may have no result to average."
    ]
    notes += summary.stand_in_notes(comparison.runs)
    notes += [f"These are the first {MAX_ROWS} of {len(rows):,} rows."] if len(rows) > MAX_ROWS else []
    headings = [*(_interval_column(result)[0] for result in results), "seeds"]
    return {"headings": headings, "rows": rows[:MAX_ROWS], "notes": notes}


def _interval_column(result: str) -> tuple[str, Any]:
    return INTERVAL_COLUMNS.get(result, (result, formatting.number))


def _interval_text(row: Any) -> str:
    write, margin = _interval_column(row["result"])[1], row["high"] - row["mean"]
    exact = pd.isna(margin) or margin <= 1e-9 * abs(row["mean"])
    return write(row["mean"]) if exact else f"{write(row['mean'])}\u00a0±\u00a0{write(margin)}"


def _warnings(runs: list[RunFolder]) -> list[str]:
    texts = list(dict.fromkeys(warning for run in runs for warning in run.info.get("warnings") or []))
    return texts if len(texts) <= MAX_ALERTS else [*texts[:MAX_ALERTS], "run.json has further warnings."]


def _knob_facts(knobs: dict[str, Any] | None) -> list[str]:
    return [f"{name} = {_setting_text(value)[:60]}" for name, value in (knobs or {}).items() if name != "seed"]


def _settings(groups: dict[str, Any]) -> dict[str, dict[str, str]]:
    return {
        title: {name: _setting_text(value) for name, value in group.items()} for title, group in groups.items() if group
    }


def _setting_text(value: Any) -> str:
    text = value if isinstance(value, str) else "none" if value is None else json.dumps(value, ensure_ascii=False)
    text = f"{value:.6g}" if isinstance(value, float) else text
    return (
        text if len(text) <= MAX_SETTING_CHARACTERS else f"{text[:MAX_SETTING_CHARACTERS]}… (the rest is in run.json)"
    )


def _check_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"a report's name must end in .html, not {path.name!r}")


def _write(template: str, path: Path, **context: Any) -> Path:
    page = _environment().get_template(template).render(scripts=SCRIPTS, **context)
    with writing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def _static(name: str) -> Markup:
    return Markup((resources.files(__package__) / "static" / name).read_text(encoding="utf-8"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["static"] = _static
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
