"""Fills the templates: the report of a run or a comparison, and the cards that Jupyter shows."""

from __future__ import annotations

import json
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from desim.errors import SettingError
from desim.views import summary
from desim.views.folder.run_folder import RunFolder, unfinished_note
from desim.views.folder.run_set import RunSet
from desim.views.report import downloads, outcomes, privacy, results, verdict
from desim.views.report.spending import spending
from desim.views.report.tuning import best_knobs
from desim.views.writing import writing

SCRIPTS = ("trace.js", "drawing.js", "geography.js", "labels.js", "stage.js", "charts.js", "player.js")
MAX_SETTING_CHARACTERS = 2000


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
    headline, conclusion = verdict.of_run(run)
    files = downloads.as_csv("CSV", "summary", run.summary) if len(run.summary) else []
    return _write(
        "run.html",
        path,
        title=scenario.get("name") or run.folder.name,
        facts=[*_knob_facts(knobs), f"seed = {run.info['seed']}"],
        headline=headline,
        conclusion=conclusion,
        alerts=verdict.run_alerts(run),
        # A description may state what the whole run shows.
        paragraphs=summary.paragraphs(run.info)[: None if run.status == "complete" else 1],
        table=results.run_table(run) | {"downloads": files},
        privacy=privacy.guarantees([run]),
        unlike=run.status == "complete" and privacy.differs(run),
        spending=spending(run),
        stand_ins=summary.stand_in_notes([run]),
        sections=run_figures(run),
        replay=replay if replay["algorithms"] else None,
        settings=_settings(settings),
        source=source.read_text(encoding="utf-8", errors="replace") if source.exists() else None,
    )


def write_comparison_report(comparison: RunSet, path: Path) -> Path:
    from desim.views.report.figures import comparison_figures, tuned_figures

    _check_name(path)
    info, runs, best = comparison.info, comparison.runs, best_knobs(comparison)
    planned = info.get("runs") or [run.info for run in runs]  # Those that failed count too.
    tuned, seeds = best.tuned if best else None, sorted({entry["seed"] for entry in planned})
    settings = {"Grid": info.get("grid"), "Fixed knobs": info.get("fixed"), "Runs": {"seeds": seeds}}
    counts = [f"{len(each):,} {thing}{'s' * (len(each) != 1)}" for each, thing in ((planned, "run"), (seeds, "seed"))]
    return _write(
        "comparison.html",
        path,
        title=(info.get("scenario") or {}).get("name") or "Comparison",
        facts=[*counts, *_knob_facts(info.get("grid"))],
        headline=verdict.of_comparison(comparison, tuned),
        alerts=verdict.comparison_alerts(comparison),
        paragraphs=summary.paragraphs(info),
        best=best,
        best_plates=tuned_figures(tuned.members) if tuned else [],
        table=results.comparison_table(comparison),
        about=results.algorithm_notes(comparison),
        privacy=privacy.guarantees(runs),
        unlike=not outcomes.pending(comparison) and any(map(privacy.differs, runs)),
        sections=comparison_figures(comparison.members),
        settings=_settings(settings | {"Versions": runs[0].info.get("versions") if runs else None}),
    )


def run_card(run: RunFolder) -> str:
    alerts = [] if run.status == "complete" else [unfinished_note(run.info)]
    return _environment().get_template("card.html").render(table=results.run_table(run), alerts=alerts)


def comparison_card(comparison: RunSet) -> str:
    failed = len(comparison.failures)
    alerts = [f"{failed} of the runs failed; .summary has their errors."] if failed else []
    return _environment().get_template("card.html").render(table=results.comparison_table(comparison), alerts=alerts)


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
