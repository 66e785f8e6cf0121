"""A run's privacy ledger, worked out from its folder alone."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim.errors import warn
from desim.privacy import accounting
from desim.privacy.ledger import Ledger
from desim.privacy.masks import MaskTerms
from desim.privacy.release import Release, Spending, unmasked
from desim.trace.folder import scan
from desim.views.run import Run

METHODS: dict[str, Callable[[Spending, float, str], float | None]] = {
    "basic": accounting.basic,
    "advanced": accounting.advanced,
    "renyi": accounting.renyi,
    "pld": accounting.pld,
}
_RELEASE_COLUMNS = ["mechanism", "noise_multiplier", "sampling_rate", "clip", "privacy_unit", "mask_gain"]
_UNSTATED_TERMS: dict[str, Any] = {"rounds": 1, "charges_plan": False, "breaches": []}


def read_ledgers(run: Run) -> dict[str, Ledger]:
    ledgers, planned = {}, []
    for entry in run.info["algorithms"]:
        terms = entry.get("privacy") or _UNSTATED_TERMS
        ledgers[entry["label"]] = Ledger(entry["delta"], entry["adjacency"], terms["rounds"], terms["breaches"])
        ledgers[entry["label"]].liars = frozenset(entry.get("liars") or ())
        if "masks" in terms:  # An algorithm that was cut short has not said whether they hold, so they earn nothing.
            ledgers[entry["label"]].masks = MaskTerms(**terms["masks"])
            ledgers[entry["label"]].mask_breach = terms["mask_breach"]
        planned += [ledgers[entry["label"]]] if terms["charges_plan"] else []
    keys = ["algorithm", "client", "kind", *_RELEASE_COLUMNS, *(["round"] if planned else [])]
    relevant = (pc.field("kind") == "release") | (pc.field("reason") == "raw")
    for batch in scan(run, "events", [*keys, "releases", "seq"], relevant):
        groups = pa.table(batch).group_by(keys, use_threads=False).aggregate([("releases", "sum"), ("seq", "min")])
        for row in groups.sort_by("seq_min").to_pylist():
            ledger = ledgers[row["algorithm"]]
            if row["kind"] == "release":
                release = Release(*(row[column] for column in _RELEASE_COLUMNS))
                ledger.add(row["client"], row.get("round", 1), release, row["releases_sum"])
            else:
                ledger.touched_raw.add(row["client"])
    for ledger in planned:
        ledger.charge_plan()
    return ledgers


def unchecked_note(run: Run) -> str | None:
    """A folder of release 1.0.0 does not hold all that a proof depends on."""
    if all("privacy" in entry for entry in run.info["algorithms"]):
        return None
    return (
        'This folder does not say how its data was prepared. Its "proved" does not hold if a table was standardized '
        'or filled, or had categories, and its ε is too small after stop_accuracy or with clipping="model". '
        "Run it again to have these checked."
    )


def privacy_ledger(run: Run | str | Path) -> pd.DataFrame:
    """A row per algorithm and honest client: its `releases`, and their ε by `basic`, `advanced`, `renyi` and `pld`.

    The four are null where the client's `guarantee` is "none", or where a method does not cover the releases.
    After a stop on accuracy, the releases are those of all planned rounds. All four hold `against` the adversary
    named there, and `epsilon_all_collude` is what is left of `pld` if all other clients collude.
    """
    run = run if isinstance(run, Run) else Run(run)
    table = tabulate(run, read_ledgers(run))
    if (note := unchecked_note(run)) and (table["guarantee"] == "proved").any():
        warn(note)
    return table


def tabulate(run: Run, ledgers: dict[str, Ledger]) -> pd.DataFrame:
    @cache
    def epsilons(spending: Spending, delta: float, adjacency: str) -> dict[str, Any]:
        return {name: method(spending, delta, adjacency) if spending else 0.0 for name, method in METHODS.items()}

    rows = []
    for label, ledger in ledgers.items():
        for client, site in enumerate(run.clients["site"]):
            if client in ledger.liars:
                continue
            spending, guarantee = ledger.charged(client), ledger.guarantee(client)
            row = {"algorithm": label, "client": client, "site": site, "guarantee": guarantee}
            row["releases"] = sum(count for _, count in spending)
            if guarantee != "none":
                row |= {"privacy_unit": ledger.unit, "adjacency": ledger.adjacency, "delta": ledger.delta}
                row |= epsilons(spending, ledger.delta, ledger.adjacency)
                alone = accounting.pld(unmasked(spending), ledger.delta, ledger.adjacency)
                row |= {"against": ledger.against, "epsilon_all_collude": alone}
            rows.append(row)
    columns = ["algorithm", "client", "site", "guarantee", "releases", "privacy_unit", "adjacency", "delta", *METHODS]
    table = pd.DataFrame(rows, columns=[*columns, "against", "epsilon_all_collude"])
    return table.astype(dict.fromkeys(["delta", *METHODS, "epsilon_all_collude"], float))
