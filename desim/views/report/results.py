"""The table of results, of a run or of a comparison."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from desim.views import formatting, palette, summary
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import RunSet
from desim.views.report import downloads
from desim.views.tables import comparing, troubles

MAX_ROWS = 400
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
INTERVALS = "Means over seeds, ± half of the 95% confidence interval (Student's t). One seed gives no interval."


def run_table(run: RunFolder) -> dict[str, Any]:
    cells = summary.result_cells(run) | summary.cost_cells(run)
    notes, positions = summary.algorithm_notes(run), palette.positions([run])
    flags, ended = troubles.by_label(run) | unfinished(run), list(run.summary["algorithm"])
    rows = [
        {
            "label": label,
            "colour": palette.colour(positions[label]),
            "flag": flags.get(label),
            "note": notes[label],
            "cells": [texts[ended.index(label)] if label in ended else "" for texts in cells.values()],
        }
        for label in run.labels
    ]
    footnotes = [summary.column_note(run, cells), *summary.sample_notes(run)] if ended else []
    return {"headings": [column.heading for column in cells], "rows": rows, "notes": footnotes}


def unfinished(run: RunFolder) -> dict[str, str]:
    """How far each algorithm came that did not end. They run one after another."""
    ended = set(run.summary["algorithm"])
    rest = [entry for entry in run.info["algorithms"] if entry["label"] not in ended]
    states = {entry["label"]: "not started" for entry in rest}
    if rest:
        first = {"failed": "failed", "interrupted": "interrupted"}.get(run.status, "running or killed")
        round = rest[0].get("interrupted_in_round")
        states[rest[0]["label"]] = f"{first} after round {round:,}" if round else first
    return states


def comparison_table(comparison: RunSet) -> dict[str, Any]:
    everything, positions = comparing.summary(comparison), palette.positions(comparison.runs)
    intervals, ended = comparing.intervals(everything), comparing.not_failed(everything)
    shown = set(intervals["result"]) - ({"clients_up"} if ended["clients_up"].nunique() < 2 else set())
    results = [result for result in (*INTERVAL_COLUMNS, *comparing.own_measures(ended)) if result in shown]
    found = {
        (row["variant"], row["algorithm"], row["result"]): row
        for row in intervals[intervals["result"].isin(results)].to_dict("records")
    }
    rows: list[dict[str, Any]] = []
    for (variant, label), own in ended.groupby(["variant", "algorithm"], sort=False):
        unwell = own.loc[own["status"] != "complete", "status"].value_counts()
        flag = ", ".join(f"{count} {str(status).replace('_', ' ')}" for status, count in unwell.items())
        cells = [_cell(found.get((variant, label, result)), own) for result in results]
        row = {"group": variant, "label": label, "colour": palette.colour(positions[label])}
        rows.append(row | {"flag": flag or None, "cells": [*cells, len(own)]})
    notes = [INTERVALS, *summary.stand_in_notes(comparison.runs)]
    headings = [*(_interval_column(result)[0] for result in results), "seeds"]
    whole = pd.DataFrame(
        [[row["group"], row["label"] + (f" ({row['flag']})" if row["flag"] else ""), *row["cells"]] for row in rows],
        columns=["setting", "algorithm", *headings],
    )
    files = downloads.for_papers("results", whole if whole["setting"].any() else whole.iloc[:, 1:], notes)
    files += downloads.as_csv("CSV of the means", "intervals", intervals)
    files += downloads.as_csv("CSV of every run", "summary", everything)
    notes[0] += (
        " A plot's bands and whiskers are the same interval. A run that broke down may have no result to average."
    )
    samples = (
        note for run in comparison.runs for note in summary.sample_notes(run)[len(summary.stand_in_notes([run])) :]
    )
    notes += [alike[0] for alike in alike_but_for_numbers(samples)]
    notes += [f"These are the first {MAX_ROWS} of {len(rows):,} rows."] if len(rows) > MAX_ROWS else []
    return {"headings": headings, "rows": rows[:MAX_ROWS], "notes": notes, "downloads": files if rows else []}


def algorithm_notes(comparison: RunSet) -> list[tuple[str, str]]:
    """What each algorithm is, and the notes of its runs that are no warnings."""
    texts: dict[str, list[str]] = {}
    for run in comparison.runs:
        for entry in run.info["algorithms"]:
            warned = set(run.info.get("warnings") or ())
            notes = [note for note in entry.get("notes") or () if f"{entry['label']}: {note}" not in warned]
            texts.setdefault(entry["label"], []).extend(filter(None, [entry.get("description"), *notes]))
    return [
        (
            label,
            " ".join(("In one run: " if len(set(each)) > 1 else "") + each[0] for each in alike_but_for_numbers(own)),
        )
        for label, own in texts.items()
        if own
    ]


def alike_but_for_numbers(texts: Iterable[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault(without_numbers(text), []).append(text)
    return list(groups.values())


def without_numbers(text: str) -> str:
    return re.sub(r"\d[\d.,]*(e[-+]?\d+)?", "", text)


def interval_text(row: Any) -> str:
    write, margin = _interval_column(row["result"])[1], row["high"] - row["mean"]
    exact = pd.isna(margin) or margin <= 1e-9 * abs(row["mean"])
    return write(row["mean"]) if exact else f"{write(row['mean'])}\u00a0±\u00a0{write(margin)}"


def _cell(row: Any, runs: pd.DataFrame) -> str:
    if row is None:
        return formatting.MISSING
    unproved = row["result"] == "epsilon" and (runs["guarantee"] == "as published").any()
    some = f" ({row['seeds']} of {len(runs)})" if row["seeds"] < len(runs) else ""
    return interval_text(row) + some + " (not proved)" * bool(unproved)


def _interval_column(result: str) -> tuple[str, Any]:
    return INTERVAL_COLUMNS.get(result, (result, formatting.number))
