"""Where each client's simulated time went."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from desim.views.folder.run_folder import RunFolder, remembered
from desim.views.tables.scanning import Measures, aggregate, node_names, of_kind, rows
from desim.views.tables.traffic import end_times_s

COMPUTING = ("compute", "abandon")
GOES_DOWN = ("crash", "pause", "absent")


def down_spells(changes: Iterable[tuple[Any, str, float]]) -> list[tuple[Any, float, float]]:
    """Pair (who, kind, time) rows of going down and recovering into (who, start, end). An open spell ends at inf."""
    since: dict[Any, float] = {}
    spells = []
    for who, kind, time_s in changes:
        if kind in GOES_DOWN:
            since.setdefault(who, time_s)
        elif who in since:
            spells.append((who, since.pop(who), time_s))
    return spells + [(who, start_s, float("inf")) for who, start_s in since.items()]


@remembered
def _activity(run: RunFolder) -> pd.DataFrame:
    keys = ["algorithm", "client"]
    measures: Measures = {"spent_s": ("duration_s", "sum"), "last_s": ("time_s", "max"), "count": ("time_s", "count")}
    return aggregate(run, "events", [*keys, "kind"], measures, of_kind(*COMPUTING, "finish", *GOES_DOWN)).set_index(
        keys
    )


def computation_s(run: RunFolder) -> pd.Series:
    """The mean time of one computation, by algorithm and client."""
    computed = _activity(run).query("kind == 'compute'")
    return (computed["spent_s"] / computed["count"]).rename("computation_s")


def time_use(run: RunFolder, *, servers: bool = False, needed_until_s: pd.Series | None = None) -> pd.DataFrame:
    """`needed_until_s`, by algorithm and client, keeps nodes on after they have finished."""
    keys = ["algorithm", "client"]
    totals = _activity(run)
    nodes = [
        (entry["label"], node)
        for entry in run.info["algorithms"]
        for node in range(len(run.clients) + (servers and entry["server"]))
    ]
    table = pd.DataFrame(index=pd.MultiIndex.from_tuples(nodes, names=keys))
    table["site"] = table.index.get_level_values("client").map(node_names(run))
    computing_s = totals.loc[totals["kind"].isin(COMPUTING), "spent_s"].groupby(keys).sum()
    table["computing_s"] = computing_s.reindex(table.index, fill_value=0.0)

    # A client that never finished was there until its algorithm ended.
    ends_s = dict(zip(run.summary["algorithm"], run.summary["time_s"], strict=True))
    if len(ends_s) < len(run.labels):
        ends_s = end_times_s(run) | ends_s
    ended_s = pd.Series([ends_s.get(label, 0.0) for label, _ in table.index], table.index, dtype=float)
    total_s = totals.loc[totals["kind"] == "finish", "last_s"].reindex(table.index).fillna(ended_s)
    if needed_until_s is not None:
        total_s = total_s.clip(lower=needed_until_s.reindex(table.index).astype(float))

    # A run in which nobody went down is spared a pass.
    where = of_kind(*GOES_DOWN, "recover") & pc.scalar(bool(totals["kind"].isin(GOES_DOWN).any()))
    changes = rows(run, "events", [*keys, "kind", "time_s"], where)
    until_s, down_s = total_s.to_dict(), dict.fromkeys(table.index, 0.0)
    who = zip(changes["algorithm"], changes["client"], strict=True)
    for key, start_s, end_s in down_spells(zip(who, changes["kind"], changes["time_s"], strict=True)):
        if key in down_s:  # The server can crash too, and may have no row.
            down_s[key] += max(0.0, min(end_s, until_s[key]) - start_s)
    down = pd.Series(list(down_s.values()), table.index, dtype=float)
    table["waiting_s"] = (total_s - table["computing_s"] - down).clip(lower=0)
    return table.assign(down_s=down, total_s=total_s).reset_index()
