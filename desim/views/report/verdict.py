"""What a page says first: the conclusion, and the reasons to doubt it. Unfinished work gets no conclusion."""

from __future__ import annotations

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import RunSet, knob_text
from desim.views.report import outcomes, ranking, results
from desim.views.tables import troubles

MAX_ALERTS = 12
MAX_SETTINGS = 4
ONE_SEED = "This is one seed. A sweep over seeds shows which differences hold."


def of_run(run: RunFolder) -> tuple[str, list[str]]:
    """A headline, and the sentences that follow it."""
    if run.status == "complete":
        ranked = run.summary["status"] == "complete"
        rivals, left = run.summary["loss"][ranked].count(), run.summary[~ranked].dropna(subset="loss")["algorithm"]
        # A server keeps its model, so the table can show a better score than the headline's.
        unranked = [f"Not ranked, since no client was up at the end: {outcomes.named(left)}."] * (len(left) > 0)
        coarse = [outcomes.coarse_race([run])] if troubles.reached(run) else []
        return _best_of_run(run), [
            *unranked,
            *filter(None, coarse),
            *(run.info.get("conclusion") or [ONE_SEED] * int(rivals > 1)),
        ]
    ended, states = list(run.summary["algorithm"]), outcomes.unfinished(run)
    sentences = [f"Completed: {outcomes.named(ended)}."] if ended else []
    for state in dict.fromkeys(states.values()):
        sentences.append(f"{state.capitalize()}: {outcomes.named(k for k in states if states[k] == state)}.")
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
    if outcomes.pending(comparison):
        total = len(comparison.info["runs"])
        return f"This sweep is unfinished: it completed {len(comparison.members):,} of its {total:,} runs."
    if tuned is None:
        return ranking.leader(comparison)
    knobs = formatting.listing(list(tuned.members[0].tuned))
    but = f" but {outcomes.named(tuned.untuned)} (not tuned)" if tuned.untuned else ""
    return ranking.leader(tuned, f"With the best {knobs} for each algorithm{but}, ")


def comparison_alerts(comparison: RunSet) -> list[str]:
    pending = outcomes.pending(comparison)
    todo = f"{pending:,} of its {len(comparison.info.get('runs', [])):,} runs are still to do, so there is no verdict."
    errors: dict[str, list[str]] = {}
    for entry in comparison.failures:
        errors.setdefault(entry.get("error", ""), []).append(knob_text(entry["knobs"], comparison.info["grid"]))
    failed = [
        f"{len(variants)} of the runs failed{_where(variants)}, and no mean counts them: {error}"
        for error, variants in sorted(errors.items(), key=lambda each: -len(each[1]))
    ]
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


def _where(variants: list[str]) -> str:
    """A setting at which every run failed has no row, so only this names it."""
    names = list(dict.fromkeys(filter(None, variants)))
    rest = [f"{len(names) - MAX_SETTINGS:,} more"] * (len(names) > MAX_SETTINGS)
    return f" (with {'; '.join([*names[:MAX_SETTINGS], *rest])})" * bool(names)


def _first(alerts: list[str], pointer: str) -> list[str]:
    return alerts if len(alerts) <= MAX_ALERTS else [*alerts[:MAX_ALERTS], pointer]


def _best_of_run(run: RunFolder) -> str:
    ended, reached, target = run.summary.set_index("algorithm"), troubles.reached(run), troubles.target(run)
    ended = ended[ended["status"] == "complete"]
    goal = f"the target accuracy of {formatting.percent(target)}"
    if reached:
        best, scores = ended["time_s"][reached].idxmin(), ended["time_s"][reached].map(formatting.duration)
        claims = (f"reaches {goal} after", f"is the first to reach {goal}, after", f"reach {goal} first, after")
    elif ended["accuracy"].notna().any():
        best, scores = ended["accuracy"].idxmax(), ended["accuracy"].map(formatting.percent)
        claims = ("reaches an accuracy of", "is the most accurate, at", "are the most accurate, at")
        if best in troubles.at_chance(run):
            return "No algorithm did better than guessing."
    elif ended["loss"].notna().any():
        best, scores = ended["loss"].idxmin(), ended["loss"].map(formatting.number)
        claims = ("reaches a loss of", "has the lowest loss,", "share the lowest loss,")
    else:
        return "No algorithm ended with a result" + " and a client up" * bool(run.summary["loss"].count()) + "."
    level = list(scores.index[scores == scores[best]])
    missed = f"No algorithm reached {goal}. " * (target is not None and not reached)
    doubt = " Mind the warnings." * any(
        entry.get("health") for entry in run.info["algorithms"] if entry["label"] in level
    )
    if len(level) > 1:
        return f"{missed}{outcomes.named(level)} {claims[2]} {scores[best]}.{doubt}"
    took = "" if reached else f", after {formatting.duration(ended['time_s'][best])}"
    cost = f"{took} and {formatting.size(ended['bytes'][best])} of traffic"
    return f"{missed}{outcomes.named([best])} {claims[len(run.labels) > 1]} {scores[best]}{cost}.{doubt}"
