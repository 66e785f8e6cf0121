"""Each algorithm's best setting: chosen on some seeds, and kept on the others, where luck has not favoured it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from desim import checks
from desim.errors import SettingError, warn
from desim.views.folder.run_folder import narrowed
from desim.views.folder.run_set import Member, RunSet, alike_but_for, knob_text, varying
from desim.views.tables import comparing, troubles

NO_BETTER_END = ("rounds", "clients_up")
COSTS = ("time_s", "bytes", "gradients", "messages", "rounds")


def best(
    run_set: RunSet, by: str, over: str | Iterable[str] | None, seeds: Iterable[int] | None, maximise: bool | None
) -> RunSet:
    ended = comparing.not_failed(comparing.summary(run_set))
    comparing.check_measured(ended, by)
    sign = -1 if _maximises(ended, by, maximise) else 1
    tuning = _tuning_seeds(sorted(set(ended["seed"])), seeds)
    varied = varying([member.knobs for member in run_set.members])
    tuned = varied if over is None else _knob_names(over, varied)
    kept = [name for name in varied if name not in tuned]
    setting = {member.variant: knob_text(member.knobs, kept) for member in run_set.members}
    if by in ("regret", "static_regret") and ended[["rounds", "clients_up"]].nunique().max() > 1:
        raise SettingError(f'{by} is a total, and these runs differ in rounds or clients: use by="regret_per_round"')

    trials = ended.assign(_setting=ended["variant"].map(setting), _cost=sign * ended[by].astype(float))
    need = f"has a {by}"
    if by in COSTS and sign > 0 and any(troubles.target(run) is not None for run in run_set.runs):
        # A run that ends soon without reaching its target must not be chosen for that.
        missed = {(member.name, label) for member in run_set.members for label in troubles.missed(member.run)}
        trials.loc[[key in missed for key in zip(trials["run"], trials["algorithm"], strict=True)], "_cost"] = np.nan
        need = "reached the target accuracy"
    chosen: dict[str, list[str]] = {}
    for (where, label), own in trials.groupby(["_setting", "algorithm"], sort=False):
        # A setting that broke down on one seed must not win on the others, nor by the little that it then spent.
        counted = own["seed"].isin(tuning) & (own["status"] == "complete") & np.isfinite(own["_cost"])
        costs = own[counted].groupby("variant", sort=False)["_cost"]
        means = costs.mean()[costs.count() == len(tuning)]
        who = f"{label} with {where}" if where else str(label)
        if means.empty:
            warn(f"left out {who}: no setting of it {need} on every one of the seeds {tuning}")
            continue
        chosen.setdefault(variant := str(means.idxmin()), []).append(str(label))
        if own[own["variant"] == variant]["seed"].isin(tuning).all():
            warn(f"left out {who}: its best setting, {variant}, has no finished run on another seed")

    # Where knobs alone tell the variants apart, the winners share one, so that a figure has them in one panel.
    by_knobs = len(setting) == len({knob_text(member.knobs, varied) for member in run_set.members})
    idle = {(label, knob) for knob in tuned for label in _unaffected(run_set.members, knob)}
    members = [
        replace(
            member,
            run=narrowed(member.run, chosen[member.variant]),
            variant=setting[member.variant] if by_knobs else member.variant,
            knobs={name: value for name, value in member.knobs.items() if name not in tuned},
            tuned=member.tuned | {name: member.knobs[name] for name in tuned if name in member.knobs},
            idle=member.idle | idle,
        )
        for member in run_set.members
        if member.variant in chosen and member.run.info["seed"] not in tuning
    ]
    if not members:
        raise SettingError(f"no setting both {need} on the seeds {tuning} and has a finished run on another seed")
    info = run_set.info
    entries = [
        entry
        for entry in info.get("runs", [])
        if entry["seed"] not in tuning and knob_text(entry["knobs"], info["grid"]) in chosen
    ]
    return RunSet(members, info | {"runs": entries} if info else {})


def _unaffected(members: list[Member], knob: str) -> set[str]:
    """The labels whose settings and results are the same at every value of the knob."""
    compared, changed = set(), set()
    for group in alike_but_for(members, knob):
        seen: dict[str, str] = {}
        for member in group:
            settings = {entry["label"]: entry["settings"] for entry in member.run.info["algorithms"]}
            for row in member.run.summary.to_dict("records"):
                label, outcome = row["algorithm"], repr([settings[row["algorithm"]], row])
                if label in seen:
                    compared.add(label)
                if seen.setdefault(label, outcome) != outcome:
                    changed.add(label)
    return compared - changed


def _maximises(ended: pd.DataFrame, by: str, maximise: bool | None) -> bool:
    if maximise is not None:
        return checks.flag("maximise", maximise)
    if by in (*comparing.own_measures(ended), *NO_BETTER_END):
        raise SettingError(f"say whether more {by} is better, with maximise=True or maximise=False")
    return by.endswith("accuracy")


def _tuning_seeds(present: list[int], given: Iterable[int] | None) -> list[int]:
    if len(present) < 2:
        raise SettingError("best chooses on some seeds and reports on others, so it needs at least two: add seeds")
    if given is None:
        return present[: len(present) // 2]
    checks.instance("seeds", given, Iterable, "a list of the seeds to choose on, such as [0, 1]")
    seeds = sorted({checks.count("each seed", seed, 0) for seed in given})
    if not seeds or not set(seeds) < set(present):
        raise SettingError(f"seeds must be some of {present}, and leave at least one to report on, not {seeds}")
    return seeds


def _knob_names(over: str | Iterable[str], varied: list[str]) -> list[str]:
    checks.instance("over", over, Iterable, 'a knob or a list of them, such as "step"')
    if not varied:
        raise SettingError("no knob varies among these runs, so leave out over=")
    names = [over] if isinstance(over, str) else list(over)
    return [checks.choice("varying knob", n if n in varied else str(n).removeprefix("knob_"), varied) for n in names]
