"""A run's privacy ledger, worked out from its events alone."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim.privacy import accounting
from desim.privacy.ledger import Ledger
from desim.privacy.release import Release, Spending
from desim.trace.folder import scan
from desim.views.run import Run

METHODS: dict[str, Callable[[Spending, float, str], float | None]] = {
    "basic": accounting.basic,
    "advanced": accounting.advanced,
    "renyi": accounting.renyi,
    "pld": accounting.pld,
}
_RELEASE_COLUMNS = ["mechanism", "noise_multiplier", "sampling_rate", "clip", "privacy_unit"]


def read_ledgers(run: Run) -> dict[str, Ledger]:
    ledgers = {entry["label"]: Ledger(entry["delta"], entry["adjacency"]) for entry in run.info["algorithms"]}
    keys = ["algorithm", "client", "kind", *_RELEASE_COLUMNS]
    relevant = (pc.field("kind") == "release") | (pc.field("reason") == "raw")
    for batch in scan(run, "events", [*keys, "releases"], relevant):
        groups = pa.table(batch).group_by(keys, use_threads=False).aggregate([("releases", "sum")])
        for row in groups.to_pylist():
            ledger = ledgers[row["algorithm"]]
            if row["kind"] == "release":
                release = Release(*(row[column] for column in _RELEASE_COLUMNS))
                ledger.add(row["client"], release, row["releases_sum"])
            else:
                ledger.touched_raw.add(row["client"])
    return ledgers


def privacy_ledger(run: Run | str | Path) -> pd.DataFrame:
    """A row per algorithm and client: its `releases`, and their ε by `basic`, `advanced`, `renyi` and `pld` accounting.

    The four are null where the client's `guarantee` is "none", or where a method does not cover the releases.
    """
    run = run if isinstance(run, Run) else Run(run)

    @cache
    def epsilons(spending: Spending, delta: float, adjacency: str) -> dict[str, Any]:
        return {name: method(spending, delta, adjacency) if spending else 0.0 for name, method in METHODS.items()}

    rows = []
    for label, ledger in read_ledgers(run).items():
        for client, site in enumerate(run.clients["site"]):
            spending, guarantee = ledger.spending(client), ledger.guarantee(client)
            row = {"algorithm": label, "client": client, "site": site, "guarantee": guarantee}
            row["releases"] = sum(count for _, count in spending)
            if guarantee != "none":
                row |= {"privacy_unit": ledger.unit, "adjacency": ledger.adjacency, "delta": ledger.delta}
                row |= epsilons(spending, ledger.delta, ledger.adjacency)
            rows.append(row)
    columns = ["algorithm", "client", "site", "guarantee", "releases", "privacy_unit", "adjacency", "delta", *METHODS]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(["delta", *METHODS], float))
