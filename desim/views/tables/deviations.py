"""Results as text for a paper: the mean over seeds ± the standard deviation."""

from collections.abc import Sequence

import pandas as pd

from desim.views import formatting
from desim.views.folder.run_set import Member, RunSet, knob_text
from desim.views.tables import comparing
from desim.views.tables.missing import NotMeasuredError

USUAL = ("accuracy", "loss", "epsilon", "bytes")
WITH_UNITS = {"time_s": formatting.duration, "bytes": formatting.size}
COUNTS = ("rounds", "messages", "dropped", "late", "reused", "lost", "gradients")


def table(run_set: RunSet, results: Sequence[str]) -> pd.DataFrame:
    ended = comparing.not_failed(comparing.summary(run_set))
    if ended.empty:
        raise NotMeasuredError("no run here has finished")
    for name in results:
        comparing.check_measured(ended, name)
    names = results or [name for name in (*USUAL, *comparing.own_measures(ended)) if ended[name].notna().any()]
    members = {member.name: member for member in run_set.members}
    places = {entry["label"]: entry["position"] for run in run_set.runs for entry in run.info["algorithms"]}
    variants = list(dict.fromkeys(ended["variant"]))
    groups = dict(iter(ended.groupby(["variant", "algorithm"], sort=False)))
    rows = [
        {"variant": variant, "algorithm": label, "chosen": _choice(members[own["run"].iloc[0]], label)}
        | {name: _cell(name, own) for name in names}
        | {"seeds": len(own)}
        for variant in variants
        for label in sorted(places, key=places.__getitem__)
        if (own := groups.get((variant, label))) is not None
    ]
    unneeded = ["variant"] * (len(variants) == 1) + ["chosen"] * (not any(member.tuned for member in run_set.members))
    whole = pd.DataFrame(rows).drop(columns=unneeded)
    return whole.set_index([key for key in ("variant", "algorithm") if key in whole])


def _choice(member: Member, label: str) -> str:
    chosen = member.chosen(label)
    return knob_text(chosen, chosen) or "not tuned"


def _cell(name: str, runs: pd.DataFrame) -> str:
    complete = runs["status"] == "complete"  # One that broke down early would lower the costs.
    if not complete.any():
        return " or ".join(sorted(set(runs["status"]))).replace("_", " ")
    values = runs.loc[complete, name].dropna().astype(float)
    if values.empty:
        return formatting.MISSING
    # The mean of those that survived would otherwise pass for the mean of all.
    share = f" ({len(values)} of {len(runs)})" if len(values) < len(runs) else ""
    terms = comparing.epsilon_terms(runs.loc[values.index]) if name == "epsilon" else ""
    return _text(name, values.mean(), values.std()) + share + terms


def _text(name: str, mean: float, deviation: float) -> str:
    is_share = name in comparing.RESULTS and name.endswith("accuracy")
    plain = formatting.percent if is_share else formatting.count if name in COUNTS else formatting.number
    write = WITH_UNITS.get(name, plain)
    text = write(mean)
    if not deviation > 1e-9 * abs(mean):  # One seed, or all alike.
        return text
    if write is formatting.number and "e" not in text and abs(mean) > deviation:
        return f"{text} ± {deviation:,.{len(text.partition('.')[2])}f}"
    return f"{text} ± {write(deviation)}"
