"""Which algorithm did best in a comparison, as one sentence that claims no more than the table shows."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd

from desim.views.folder.run_set import RunSet
from desim.views.report import outcomes, results
from desim.views.tables import comparing, troubles

CLAIMS = {
    "time_s": ("shortest", "mean time to the target"),
    "accuracy": ("highest", "mean accuracy"),
    "loss": ("lowest", "mean loss"),
}


def leader(comparison: RunSet, opening: str = "") -> str:
    ended = comparing.not_failed(comparing.summary(comparison))
    runs = ended.groupby(["variant", "algorithm"]).size().rename("_runs")
    table = comparing.intervals(ended).join(runs, on=["variant", "algorithm"])
    contested = (runs.groupby("variant").size() > 1).any() and ended["variant"].nunique() > 1

    def sentence(rows: pd.DataFrame) -> str:
        ranked = rows.sort_values("mean", ascending=rows["result"].iloc[0] != "accuracy", kind="stable")
        text = _by_setting(ranked, ended["variant"].nunique()) if contested else _overall(ranked)
        return text + ". Runs that failed are left out" * bool(comparison.failures)

    if comparison.runs and all(troubles.target(run) is not None for run in comparison.runs):
        hits = Counter(
            (member.variant, label) for member in comparison.members for label in troubles.reached(member.run)
        )
        always = table["_runs"] == [hits[key] for key in zip(table["variant"], table["algorithm"], strict=True)]
        if len(rows := table[always & (table["result"] == "time_s")]):
            return f"{opening}{sentence(rows)}. {outcomes.coarse_race(comparison.runs)}".strip()
        return _plainly(opening, "no algorithm reached the target accuracy on every seed.")
    if 0 < ended["accuracy"].count() == sum(len(troubles.at_chance(run)) for run in comparison.runs):
        return _plainly(opening, "no algorithm did better than guessing.")
    for result in ("accuracy", "loss"):
        rows = table[table["result"] == result]
        if len(whole := rows[rows["seeds"] == rows["_runs"]]):  # A mean over the seeds that survived is flattering.
            return f"{opening}{sentence(whole)}."
    some = table["result"].eq("loss").any()
    return _plainly(opening, "no algorithm had a result on every seed." if some else "no run ended with a result.")


def _plainly(opening: str, words: str) -> str:
    return opening + words if opening else words.capitalize()


def _overall(ranked: pd.DataFrame) -> str:
    best, level = ranked.iloc[0], _level(ranked)
    (most, measure), score = CLAIMS[best["result"]], results.interval_text(best)
    score += " (95% interval)" * ("±" in score)
    doubt = ", on one seed" * int(best["seeds"] == 1)
    if level["variant"].nunique() > 1:
        return f"{len(level)} settings share the {most} {measure}, {score}{doubt}"
    who = outcomes.named(level["algorithm"]) + (f" with {best['variant']}" if best["variant"] else "")
    if len(level) > 1:
        return f"{who} share the {most} {measure}, {score}{doubt}"
    claim = f"the {most} {measure}," if len(ranked) > 1 else f"a {measure} of"
    return f"{who} has {claim} {score}{doubt}" + ", but its interval overlaps another's" * _overlaps(ranked)


def _by_setting(ranked: pd.DataFrame, settings: int) -> str:
    """Means of unlike tasks cannot be added up, so it counts the settings that each algorithm wins."""
    result = ranked["result"].iloc[0]
    claim, write = f"the {' '.join(CLAIMS[result])}", results.INTERVAL_COLUMNS[result][1]
    won: dict[str, list[pd.DataFrame]] = {}
    for _, own in ranked.groupby("variant", sort=False):
        if len(_level(own)) == 1:
            won.setdefault(own["algorithm"].iloc[0], []).append(own)
    if not won:
        return f"In none of the {settings:,} settings does one algorithm alone have {claim}"
    label, *others = sorted(won, key=lambda label: -len(won[label]))
    wins, means = len(won[label]), [own["mean"].iloc[0] for own in won[label]]
    share = f"{wins:,} of {settings:,}" if wins < settings else "both" if wins == 2 else f"all {wins:,}"
    extent = " to ".join(dict.fromkeys([write(min(means)), write(max(means))]))
    text = f"{outcomes.named([label])} has {claim} in {share} settings ({extent})"
    text += "".join(f", and {outcomes.named([other])} in {len(won[other]):,}" for other in others[:1])
    if all(own["seeds"].iloc[0] == 1 for own in won[label]):
        return f"{text}, on one seed"
    close = sum(_overlaps(own) for owns in won.values() for own in owns)
    return text + f". In {close:,} of the settings, the leader's interval overlaps another's" * bool(close)


def _level(ranked: pd.DataFrame) -> pd.DataFrame:
    return ranked[np.isclose(ranked["mean"], ranked["mean"].iloc[0], rtol=1e-9, atol=0)]


def _overlaps(ranked: pd.DataFrame) -> bool:
    best, rivals = ranked.iloc[0], ranked.iloc[1:]
    return bool(((rivals["low"] <= best["high"]) & (rivals["high"] >= best["low"])).any())
