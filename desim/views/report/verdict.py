"""What a page says first: the conclusion, and the reasons to doubt it. Unfinished work gets no conclusion."""

from __future__ import annotations

from collections import Counter

import pandas as pd

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import RunSet
from desim.views.report import results
from desim.views.tables import comparing, troubles

MAX_ALERTS = 12


def of_run(run: RunFolder) -> tuple[str, list[str]]:
    """A headline, and the sentences that follow it."""
    if run.status == "complete":
        return _best_of_run(run), run.info.get("conclusion") or []
    ended, states = list(run.summary["algorithm"]), results.unfinished(run)
    sentences = [f"Completed: {formatting.listing(ended)}."] if ended else []
    for state in dict.fromkeys(states.values()):
        sentences.append(f"{state.capitalize()}: {formatting.listing([k for k in states if states[k] == state])}.")
    count = f"{len(ended) or 'none'} of its {len(run.labels)} algorithms"
    count = count if len(run.labels) > 1 else "its algorithm" if ended else "nothing"
    return f"This run is unfinished: it completed {count}.", [" ".join([*sentences, "So there is no verdict."])]


def run_alerts(run: RunFolder) -> list[str]:
    alerts = list(dict.fromkeys(run.info.get("warnings") or []))
    if run.status != "complete":
        cause = f"It failed: {run.info.get('error')}. " if run.status == "failed" else ""
        advice = "To finish it, repeat the command with --resume." * ("checkpoint" in run.info)
        alerts.insert(0, f"{cause}Results and totals are of completed algorithms only. {advice}")
    return _first(alerts, "run.json has further warnings.")


def of_comparison(comparison: RunSet, tuned: RunSet | None) -> str:
    """Of each algorithm at its best, if some knobs were `tuned`."""
    entries = comparison.info.get("runs", [])
    if any(entry["status"] == "pending" for entry in entries):
        return f"This sweep is unfinished: it completed {len(comparison.members):,} of its {len(entries):,} runs."
    if tuned is None:
        return _best_of_comparison(comparison)
    knobs = formatting.listing(list(tuned.members[0].tuned))
    return f"With the best {knobs} for each algorithm, {_best_of_comparison(tuned)}"


def comparison_alerts(comparison: RunSet) -> list[str]:
    pending = sum(entry["status"] == "pending" for entry in comparison.info.get("runs", []))
    todo = f"{pending:,} of its {len(comparison.info.get('runs', [])):,} runs are still to do, so there is no verdict."
    errors = Counter(entry.get("error") for entry in comparison.failures)
    failed = [f"{count} of the runs failed: {error}" for error, count in errors.most_common()]
    alike: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for member in comparison.members:
        for text in dict.fromkeys(member.run.info.get("warnings") or []):
            label = next((label for label in member.run.labels if text.startswith(f"{label}: ")), "")
            alike.setdefault((label, results.without_numbers(text)), []).append((text, member.variant))
    warnings = []
    for found in alike.values():
        (text, variant), runs = found[0], len(comparison.members)
        where = f"Here with {variant}; alike in" if variant else "Alike in"
        always = len(found) == runs and all(other == text for other, _ in found)
        warnings.append(text if always else f"{text} ({where} {len(found):,} of {runs:,} runs.)")
    return [
        *[todo] * bool(pending),
        *_first(failed, "sweep.json has further errors."),
        *_first(warnings, "The runs' run.json files have further warnings."),
    ]


def _first(alerts: list[str], pointer: str) -> list[str]:
    return alerts if len(alerts) <= MAX_ALERTS else [*alerts[:MAX_ALERTS], pointer]


def _best_of_run(run: RunFolder) -> str:
    ended = run.summary.set_index("algorithm")
    if ended["accuracy"].notna().any():
        best, scores = ended["accuracy"].idxmax(), ended["accuracy"].map(formatting.percent)
        claims = ("reaches an accuracy of", "is the most accurate, at", "are the most accurate, at")
        if best in troubles.at_chance(run):
            return "No algorithm did better than guessing."
    elif ended["loss"].notna().any():
        best, scores = ended["loss"].idxmin(), ended["loss"].map(formatting.number)
        claims = ("reaches a loss of", "has the lowest loss,", "share the lowest loss,")
    else:
        return "No algorithm ended with a result."
    level = list(scores.index[scores == scores[best]])
    doubt = " Mind the warnings." * any(
        entry.get("health") for entry in run.info["algorithms"] if entry["label"] in level
    )
    if len(level) > 1:
        return f"{formatting.listing(level)} {claims[2]} {scores[best]}.{doubt}"
    cost = f"{formatting.duration(ended['time_s'][best])} and {formatting.size(ended['bytes'][best])} of traffic"
    return f"{best} {claims[len(ended) > 1]} {scores[best]}, after {cost}.{doubt}"


def _best_of_comparison(comparison: RunSet) -> str:
    ended = comparing.not_failed(comparing.summary(comparison))
    table = comparing.intervals(ended)
    runs = ended.groupby(["variant", "algorithm"]).size().rename("_runs")
    for result, claim, sign in (("accuracy", "highest mean accuracy", 1), ("loss", "lowest mean loss", -1)):
        rows = table[table["result"] == result].join(runs, on=["variant", "algorithm"])
        whole = rows[rows["seeds"] == rows["_runs"]]  # A mean over the seeds that survived is flattering.
        rows = whole if len(whole) else rows
        if rows.empty:
            continue
        if rows["algorithm"].nunique() > 1 and rows["variant"].nunique() > 1:
            # A setting in which an algorithm has no result counts against it.
            ranking = (sign * rows["mean"]).groupby(rows["algorithm"], sort=False).agg(["count", "mean"])
            label = ranking.sort_values(["count", "mean"], ascending=False).index[0]
            means, write = rows.loc[rows["algorithm"] == label, "mean"], results.INTERVAL_COLUMNS[result][1]
            extent = " to ".join(dict.fromkeys([write(means.min()), write(means.max())]))
            return f"{label} has the {claim} over {len(means)} settings ({extent})."
        ranked = rows.iloc[(-sign * rows["mean"]).argsort(kind="stable")]
        best, score = ranked.iloc[0], results.interval_text(ranked.iloc[0])
        where = f" with {best['variant']}" if best["variant"] else ""
        claim = f"the {claim}," if len(ranked) > 1 else f"a mean {result} of"
        return f"{best['algorithm']}{where} has {claim} {score}{_doubt(ranked)}."
    return "No run ended with a result."


def _doubt(ranked: pd.DataFrame) -> str:
    best = ranked.iloc[0]
    if best["seeds"] == 1:
        return ", on one seed"
    rivals = ranked.iloc[1:]
    overlapping = ((rivals["low"] <= best["high"]) & (rivals["high"] >= best["low"])).any()
    return ", but its interval overlaps another's" if overlapping else ""
