"""The table of results, of a run or of a comparison."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from desim.views import formatting, palette, summary
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import RunSet
from desim.views.report import downloads, outcomes, privacy
from desim.views.tables import comparing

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
    flags, ended = outcomes.flags(run), list(run.summary["algorithm"])
    for column in cells:
        if column.heading == "ε":
            each = [comparing.epsilon_terms(run.summary[at : at + 1]) for at in range(len(ended))]
            cells[column] = [text + terms for text, terms in zip(cells[column], each, strict=True)]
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


def comparison_table(comparison: RunSet) -> dict[str, Any]:
    everything, positions = comparing.summary(comparison), palette.positions(comparison.runs)
    intervals, ended = comparing.intervals(everything), comparing.not_failed(everything)
    some_down = any((run.summary["clients_up"] < len(run.clients)).any() for run in comparison.runs)
    shown, flags = (
        set(intervals["result"]) - (set() if some_down else {"clients_up"}),
        outcomes.counted_flags(comparison),
    )
    results = [result for result in (*INTERVAL_COLUMNS, *comparing.own_measures(ended)) if result in shown]
    found = {
        (row["variant"], row["algorithm"], row["result"]): row
        for row in intervals[intervals["result"].isin(results)].to_dict("records")
    }
    rows: list[dict[str, Any]] = []
    for (variant, label), own in ended.groupby(["variant", "algorithm"], sort=False):
        cells = [_cell(found.get((variant, label, result)), own) for result in results]
        row = {"group": variant, "label": label, "colour": palette.colour(positions[label])}
        rows.append(row | {"flag": flags.get((str(variant), str(label))), "cells": [*cells, len(own)]})
    headings = [*(_interval_column(result)[0] for result in results), "seeds"]
    notes = [INTERVALS, *privacy.table_notes(ended)]
    notes += [*summary.liar_notes(comparison.runs), *summary.stand_in_notes(comparison.runs)]
    whole = pd.DataFrame(
        [[row["group"], row["label"] + (f" ({row['flag']})" if row["flag"] else ""), *row["cells"]] for row in rows],
        columns=["setting", "algorithm", *headings],
    )
    files = downloads.for_papers("results", whole if whole["setting"].any() else whole.iloc[:, 1:], notes)
    files += downloads.as_csv("CSV of the means", "intervals", intervals)
    files += downloads.as_csv("CSV of every run", "summary", everything)
    notes[0] += (
        " A plot's bands and whiskers are the same interval. A run that broke down may have no result to average, "
        "and its time and traffic count as far as it came."
    )
    explained = [column for column in (*summary.RESULT_COLUMNS, summary.CLIENTS_UP) if column.heading in headings]
    notes.insert(1, " ".join(f"{column.heading}: {column.meaning}." for column in explained))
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
    some = f" ({row['seeds']} of {len(runs)})" if row["seeds"] < len(runs) else ""
    return interval_text(row) + some + (comparing.epsilon_terms(runs) if row["result"] == "epsilon" else "")


def _interval_column(result: str) -> tuple[str, Any]:
    return INTERVAL_COLUMNS.get(result, (result, formatting.number))
