"""Tables of several runs, in which each row says which run it is from."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from desim import checks
from desim.errors import warn
from desim.trace.schema import HELD_OUT, SUMMARY
from desim.views.folder.run_folder import RunFolder, remembered
from desim.views.folder.run_set import Member, RunSet, knob_text, sweep_knobs
from desim.views.tables.intervals import over_seeds
from desim.views.tables.missing import NEEDS, NotMeasuredError

RESULTS = (
    "accuracy", "loss", "test_loss", "regret", "static_regret", "consensus_error", "violation", "epsilon",
    "rounds", "time_s", "messages", "dropped", "late", "reused", "bytes",
    "lost", "gradients", "clients_up", "regret_per_round", "client_loss", "client_accuracy", *HELD_OUT,
)  # fmt: skip


def joined(members: list[Member], build: Callable[[RunFolder], pd.DataFrame]) -> pd.DataFrame:
    """Any table of one run, for all the members that have it."""
    tables, lacking = [], {}
    for member in members:
        try:
            tables.append(_identified(member, build(member.run)))
        except NotMeasuredError as error:
            lacking[member.name] = error
    if not tables:
        raise next(iter(lacking.values()), NotMeasuredError("no run here has finished"))
    if lacking:
        warn(f"left out {', '.join(lacking)}: {next(iter(lacking.values()))}")
    return pd.concat(tables, ignore_index=True)


@remembered
def summary(run_set: RunSet) -> pd.DataFrame:
    info, failures = run_set.info, run_set.failures
    tables = [_identified(member, member.run.summary) for member in run_set.members]
    if failures or not tables:
        blank = SUMMARY.empty_table().to_pandas().reindex(range(len(failures)))
        identities = [
            _identity(Path(entry["folder"]).name, knob_text(entry["knobs"], info["grid"]), entry["seed"], knobs)
            for entry in failures
            for knobs in [sweep_knobs(info, entry)]
        ]
        who = pd.DataFrame(identities) if identities else pd.DataFrame(columns=["run", "variant", "seed"])
        tables.append(who.join(blank.assign(status="failed")))
    table = pd.concat(tables, ignore_index=True)
    errors = [None] * (len(table) - len(failures)) + [entry.get("error") for entry in failures]
    return table.assign(error=pd.Series(errors, dtype="string"))


def own_measures(summaries: pd.DataFrame) -> list[str]:
    """The columns that users added."""
    known = {*SUMMARY.names, "run", "variant", "seed", "error"}
    return [name for name in summaries.columns if name not in known and not name.startswith("knob_")]


def epsilon_terms(runs: pd.DataFrame) -> str:
    """What must follow the ε of these runs, or it would pass for one that is proved against everyone."""
    stated = runs.dropna(subset="epsilon")
    terms = ["not proved"] * bool((stated["guarantee"] != "proved").any())
    terms += [f"against {whom}" for whom in stated["against"].dropna().unique() if whom != "everyone"]
    return "".join(f" ({term})" for term in terms)


def check_measured(summaries: pd.DataFrame, name: str) -> None:
    checks.choice("result", name, [*RESULTS, *own_measures(summaries)])
    if summaries[name].isna().all():
        raise NotMeasuredError(f"no run here has a value of {name}. {NEEDS.get(name, '')}".strip())


def not_failed(summaries: pd.DataFrame) -> pd.DataFrame:
    ended = summaries[summaries["status"] != "failed"]
    per_round = ended["regret"] / ended["rounds"]  # Format 1 has only the total.
    return ended.assign(regret_per_round=ended["regret_per_round"].fillna(per_round))


def intervals(summaries: pd.DataFrame) -> pd.DataFrame:
    ended = not_failed(summaries)
    knobs = [column for column in ended if column.startswith("knob_")]
    keys = ["variant", "algorithm"]
    long = ended.melt(keys, [*RESULTS, *own_measures(ended)], var_name="_result", value_name="_value")
    table = over_seeds(long.rename(columns={"_result": "result"}), [*keys, "result"], "_value").query("seeds > 0")
    return ended[[*keys, *knobs]].drop_duplicates(keys).merge(table, on=keys)


def _identity(name: str, variant: str, seed: int, knobs: dict[str, Any]) -> dict[str, Any]:
    # A list in a cell could not be grouped by, so it becomes its JSON.
    cells = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in knobs.items()}
    return {"run": name, "variant": variant, "seed": seed} | {f"knob_{key}": value for key, value in cells.items()}


def _identified(member: Member, table: pd.DataFrame) -> pd.DataFrame:
    identity = _identity(member.name, member.variant, member.run.info["seed"], member.knobs | member.tuned)
    return pd.DataFrame(identity, index=table.index).join(table)
