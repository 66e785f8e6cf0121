"""How algorithms ended, in the words that a page puts beside their names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import RunSet, knob_text
from desim.views.tables import troubles


def flags(run: RunFolder) -> dict[str, str]:
    """For each algorithm that has one, why its figures are not like the others'."""
    return dict.fromkeys(troubles.missed(run), "missed the target") | troubles.by_label(run) | unfinished(run)


def coarse_race(runs: Iterable[RunFolder]) -> str:
    """A target is met only at a measurement, which can change who seems first."""
    every = [(entry.get("evaluation") or {}).get("every") or 1 for run in runs for entry in run.info["algorithms"]]
    late = f"A time to the target can be up to {max(every) - 1:,} round{'s' * (max(every) > 2)} late"
    return f"{late}, since not every round was measured." * (max(every) > 1)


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


def pending(comparison: RunSet) -> int:
    return sum(entry["status"] == "pending" for entry in comparison.info.get("runs", []))


def failed(comparison: RunSet) -> dict[tuple[str, str], int]:
    """For a variant and a label that have results, how many further seeds failed."""
    grid = comparison.info.get("grid", ())
    counts = Counter(knob_text(entry["knobs"], grid) for entry in comparison.failures)
    return {
        (member.variant, label): count
        for member in comparison.members
        if (count := counts[knob_text(member.knobs | member.tuned, grid)])
        for label in member.run.labels
    }


def counted_flags(comparison: RunSet) -> dict[tuple[str, str], str]:
    """For a variant and a label, how many seeds had each flag."""
    counts: dict[tuple[str, str], Counter[str]] = {}
    for member in comparison.members:
        for label, flag in flags(member.run).items():
            counts.setdefault((member.variant, label), Counter())[flag] += 1
    for key, count in failed(comparison).items():
        counts.setdefault(key, Counter())["failed"] = count
    return {key: ", ".join(f"{count} {flag}" for flag, count in own.items()) for key, own in counts.items()}


def named(labels: Iterable[str]) -> str:
    """Labels within a sentence. Those that could pass for a list are quoted."""
    return formatting.listing([f"“{label}”" if "," in label or " and " in label else label for label in labels])
