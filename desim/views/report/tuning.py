"""The table of each algorithm's best knobs."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from desim.errors import DesimError, DesimWarning
from desim.views import formatting, palette, summary
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member, RunSet, alike_but_for, varying
from desim.views.report import downloads, outcomes, privacy
from desim.views.tables import choosing, comparing, deviations, troubles

UNSEEN = "The saved settings do not show what these knobs change. This is fair only if the task stays the same."
UNFAIR = "These knobs change the task or its privacy, so this is where each did best, and no fair comparison."


@dataclass(frozen=True)
class Best:
    lead: str
    table: dict[str, Any] = field(default_factory=dict)
    tuned: RunSet | None = None  # Only if the choice is between settings of one task, and so is a fair one.


def best_knobs(comparison: RunSet) -> Best | None:
    varied = varying([member.knobs for member in comparison.members])
    if not varied:
        return None
    if outcomes.pending(comparison):
        return Best("Knobs are chosen once the sweep has finished.")
    effects = {name: _effect(comparison.members, name) for name in varied}
    tunable = [name for name in varied if effects[name] == "tunes"]
    seeds = sorted({run.info["seed"] for run in comparison.runs})
    if len(seeds) < 2:
        return Best("No knobs were chosen. It takes two seeds at least: one to choose on, and another to report on.")
    race, seeds = all(troubles.target(run) is not None for run in comparison.runs), seeds[: len(seeds) // 2]
    try:
        with warnings.catch_warnings(record=True, action="always", category=DesimWarning) as left_out:
            best = choosing.best(comparison, "time_s" if race else "loss", tunable or varied, seeds, None)
    except DesimError as error:
        return Best(f"No knobs were chosen: {error}.")
    reported = sorted({run.info["seed"] for run in best.runs})
    aim = "shortest mean time to the target accuracy" if race else "lowest mean training loss"
    lead = (
        f"Each algorithm at the {formatting.listing(tunable or varied)} that gave it the {aim}. "
        f"The results are of seed{'s' * (len(reported) > 1)} {formatting.listing(list(map(str, reported)))}, which "
        "took no part in the choice."
    )
    if tunable and best.untuned:
        lead += f" No knob changes {outcomes.named(best.untuned)}, so the comparison favours those that were tuned."
    caveats = []
    if set(effects.values()) == {"unseen"}:
        caveats += [UNSEEN]
    elif not tunable:
        caveats += [UNFAIR]
    remarks = [f"It {each.message}." for each in left_out or () if issubclass(each.category, DesimWarning)]
    remarks += _at_edges(comparison, best) if tunable else []
    return Best(" ".join([lead, *caveats]), _table(best, remarks, caveats, race=race), best if tunable else None)


def _effect(members: list[Member], knob: str) -> Literal["task", "tunes", "unseen"]:
    """A knob tunes if it changes algorithms' settings, and neither their task nor any guarantee."""
    changes = False
    for first, *rest in alike_but_for(members, knob):
        for other in rest:
            if _task(other.run) != _task(first.run) or not _same_guarantees(first, other):
                return "task"
            ours, theirs = ([entry["settings"] for entry in m.run.info["algorithms"]] for m in (first, other))
            changes |= ours != theirs
    return "tunes" if changes else "unseen"


def _task(run: RunFolder) -> list[Any]:
    """The optimum stands for the data, which the settings only describe."""
    networks = [_own_network(entry["settings"]) for entry in run.info["algorithms"]]
    return [run.info["settings"], (run.info.get("problem") or {}).get("optimal_loss"), set(networks)]


def _own_network(settings: str) -> str:
    text = settings.partition("network=Network(")[2]
    depths = accumulate((letter == "(") - (letter == ")") for letter in text)
    return text[: next((at for at, depth in enumerate(depths) if depth < 0), None)]


def _same_guarantees(first: Member, second: Member) -> bool:
    ours, theirs = (member.run.summary.query("status == 'complete'") for member in (first, second))
    others = {row["algorithm"]: row for row in theirs.to_dict("records")}
    return all(privacy.same(row, others.get(row["algorithm"], row)) for row in ours.to_dict("records"))


def _at_edges(comparison: RunSet, best: RunSet) -> list[str]:
    notes = []
    for knob in best.members[0].tuned:
        tried = [member.knobs.get(knob) for member in comparison.members]
        numbers = [value for value in tried if isinstance(value, int | float) and not isinstance(value, bool)]
        edges = (min(numbers), max(numbers)) if len(numbers) == len(tried) else ()
        labels = [label for m in best.members for label in m.run.labels if m.chosen(label).get(knob) in edges]
        if labels:
            whose = outcomes.named(dict.fromkeys(labels))
            notes.append(f"For {whose}, a chosen {knob} is at the edge of those tried, so a better one may lie beyond.")
    return notes


def _table(best: RunSet, remarks: list[str], caveats: list[str], *, race: bool) -> dict[str, Any]:
    """The `caveats` go into the downloads, which are read without the page's lead."""
    ended, flags = comparing.not_failed(comparing.summary(best)), outcomes.counted_flags(best)
    results = [name for name in ("time_s", *deviations.USUAL) if ended[name].notna().any()] if race else []
    texts, positions = deviations.table(best, results).reset_index(), palette.positions(best.runs)
    shown = [name for name in texts if name not in ("variant", "algorithm")]
    rows = []
    for at, row in enumerate(texts.to_dict("records")):
        key = row.get("variant", best.members[0].variant), row["algorithm"]
        texts.loc[at, "algorithm"] = key[1] + (f" ({flags[key]})" if key in flags else "")
        identity = {"group": row.get("variant"), "label": key[1], "colour": palette.colour(positions[key[1]])}
        rows.append(identity | {"flag": flags.get(key), "cells": [row[name] for name in shown]})
    notes = ["Means over seeds ± the standard deviation.", *privacy.table_notes(ended)]
    notes += [*summary.liar_notes(best.runs), *summary.stand_in_notes(best.runs)]
    notes += ["The privacy that tuning spends is not in ε."] * ("epsilon" in shown)
    files = downloads.for_papers("best", texts, [*notes, *caveats]) + downloads.as_csv(
        "CSV", "best", comparing.summary(best)
    )
    headings = [{"epsilon": "ε", "bytes": "traffic", "time_s": "time"}.get(name, name) for name in shown]
    return {"headings": headings, "rows": rows, "notes": [*notes, *remarks], "downloads": files}
