"""The weights that clients really gave their neighbours, or the shares that reached them, beside those promised."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.errors import SettingError
from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder
from desim.views.tables.graphs import Graphs
from desim.views.tables.missing import NotMeasuredError
from desim.views.tables.scanning import Measures, empty, fold, of_kind, ordered, rows

LINK = ["src", "dst"]
COLUMN_OF = {"weights": "weight", "shares": "share"}  # In the graphs table.
SUMS = ("sent", "fresh", "reused")


def mixing(run: RunFolder, clients: Iterable[int] | None, by: str | None = None) -> pd.DataFrame:
    receivers = list(range(len(run.clients))) if clients is None else _receivers(run, clients)
    if by is not None:
        checks.choice("by", by, COLUMN_OF)
    last_rounds, tables = dict(zip(run.summary["algorithm"], run.summary["rounds"], strict=True)), []
    for entry in run.info["algorithms"]:
        rules, rounds = entry.get("mixes_by", ["weights"]), last_rounds.get(entry["label"], 0)
        if entry.get("gathers") and not entry.get("server") and rounds > 0 and (by or rules[0]) in rules:
            tables.append(_achieved(run, entry, by or rules[0], int(rounds), receivers))
    if not tables:
        how = f" by {by}" if by else ""
        raise NotMeasuredError(f"no algorithm that ended in this run mixes with its neighbours{how}")
    return ordered(run, pd.concat(tables), "dst", "src")


def _receivers(run: RunFolder, clients: Iterable[int]) -> list[int]:
    checks.instance("clients", clients, Iterable, "a list of client numbers")
    numbers = sorted({checks.count("a client's number", client, 0) for client in clients})
    if not numbers or numbers[-1] >= len(run.clients):
        raise SettingError(f"clients must be numbers from 0 to {len(run.clients) - 1}")
    return numbers


def _achieved(run: RunFolder, entry: dict[str, Any], by: str, rounds: int, receivers: list[int]) -> pd.DataFrame:
    network, shares = Graphs.of(run, entry["label"]), by == "shares"
    theirs = pc.field("dst").isin(receivers)
    theirs = theirs | pc.field("src").isin(receivers) if shares else theirs  # For what a sender keeps.
    graphs = rows(run, "graphs", ["round", *LINK, COLUMN_OF[by]], network.where & theirs)
    graphs = graphs.rename(columns={"share": "weight"})
    uses = pd.Series(network.stored_round(np.arange(1, rounds + 1))).value_counts()
    promised = graphs.assign(nominal=graphs["weight"] * graphs["round"].map(uses)).dropna(subset="nominal")
    table = promised.groupby(LINK)[["nominal"]].sum()

    ours = (pc.field("algorithm") == entry["label"]) & (pc.field("round") <= rounds) & pc.field("relay").is_null()
    blank = pa.table({name: pa.array([], pa.int64() if name in LINK else pa.float64()) for name in (*LINK, *SUMS)})
    measures: Measures = {name: (name, "sum") for name in SUMS}
    sums = fold(_weighted(run, entry, graphs, ours & theirs, shares=shares), blank, LINK, measures)
    table = table.join(sums.set_index(LINK)).fillna(0.0)
    # An algorithm may exchange more than once in a round, and each time the weights sum to one.
    exchanges = np.ceil((table["sent"] / table["nominal"]).dropna().to_numpy().max(initial=1) - 0.01)
    table[list(SUMS)] /= exchanges
    table = (table / rounds).reset_index()

    # Weight that went to no neighbour stayed with the receiver. A share that was sent is gone, whether or not it came.
    given = table.groupby("src" if shares else "dst")[["nominal", *SUMS]].sum().reindex(receivers, fill_value=0.0)
    gone = given["sent"] if shares else given["fresh"] + given["reused"]
    kept = pd.DataFrame({"src": receivers, "dst": receivers, "nominal": 1 - given["nominal"], "fresh": 1 - gone})
    table = pd.concat([table[table["dst"].isin(receivers)].drop(columns="sent"), kept.assign(reused=0.0)])
    table.insert(0, "algorithm", entry["label"])
    return table.assign(achieved=table["fresh"] + table["reused"], by=by)


def _weighted(
    run: RunFolder, entry: dict[str, Any], graphs: pd.DataFrame, where: pc.Expression, *, shares: bool
) -> Iterator[pa.Table]:
    """For each event, its link and what it adds to each of SUMS. A share that counts later is `reused`."""
    network, summed = Graphs.of(run, entry["label"]), shares and entry["running_sums"]
    finished_s = _finish_times_s(run, entry["label"]) if shares else np.zeros(0)
    heard = _last_heard(run, where, finished_s) if summed else None
    columns = ["round", *LINK, "kind", "reason", *["time_s"] * shares]
    for batch in scan(run, "events", columns, where & of_kind("send", "deliver", "reuse")):
        events = batch.to_pandas()
        events = events.assign(sent_in=events["round"], round=network.stored_round(events["round"].to_numpy()))
        events = events.merge(graphs[graphs["round"].isin(events["round"].unique())], on=["round", *LINK])
        sent, fresh = ((events["kind"] == kind) & events["reason"].isna() for kind in ("send", "deliver"))
        if heard is not None:  # A message brings the shares of all earlier ones.
            counted = sent & (events["sent_in"] <= events.join(heard, on=LINK)["last_round"])
            reused = counted.astype(float) - fresh
        elif shares:
            reused = (events["reason"] == "late") & (events["time_s"] <= finished_s[events["dst"]])
        else:
            reused = events["kind"] == "reuse"
        added = {name: events["weight"] * part for name, part in zip(SUMS, (sent, fresh, reused), strict=True)}
        yield pa.table({name: events[name] for name in LINK} | added)


def _finish_times_s(run: RunFolder, label: str) -> np.ndarray:
    finishes = rows(run, "events", ["client", "time_s"], (pc.field("algorithm") == label) & of_kind("finish"))
    times_s = np.full(len(run.clients), np.inf)
    times_s[finishes["client"].to_numpy("int64")] = finishes["time_s"]
    return times_s


def _last_heard(run: RunFolder, where: pc.Expression, finished_s: np.ndarray) -> pd.Series:
    """For each link, the latest round whose message came before its receiver had finished."""

    def in_time(batch: pa.RecordBatch) -> pa.Table:
        return pa.table(batch).filter(batch["time_s"].to_numpy() <= finished_s[batch["dst"].to_numpy()])

    columns = [*LINK, "round", "time_s"]
    batches = map(in_time, scan(run, "events", columns, where & of_kind("deliver")))
    heard = fold(batches, empty(run, "events", columns), LINK, {"last_round": ("round", "max")})
    return heard.set_index(LINK)["last_round"]
