"""The weights that clients really gave their neighbours, beside those that the graphs promised."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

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
from desim.views.tables.scanning import fold, of_kind, ordered, rows

LINK = ["src", "dst"]


def mixing(run: RunFolder, clients: Iterable[int] | None) -> pd.DataFrame:
    receivers = list(range(len(run.clients))) if clients is None else _receivers(run, clients)
    mixers = {entry["label"] for entry in run.info["algorithms"] if entry.get("gathers") and not entry.get("server")}
    last_rounds = {row.algorithm: row.rounds for row in run.summary.itertuples() if row.algorithm in mixers}
    tables = [_achieved(run, label, int(last), receivers) for label, last in last_rounds.items() if last > 0]
    if not tables:
        raise NotMeasuredError("no algorithm that ended in this run mixes with its neighbours")
    return ordered(run, pd.concat(tables), "dst", "src")


def _receivers(run: RunFolder, clients: Iterable[int]) -> list[int]:
    checks.instance("clients", clients, Iterable, "a list of client numbers")
    numbers = sorted({checks.count("a client's number", client, 0) for client in clients})
    if not numbers or numbers[-1] >= len(run.clients):
        raise SettingError(f"clients must be numbers from 0 to {len(run.clients) - 1}")
    return numbers


def _achieved(run: RunFolder, label: str, rounds: int, receivers: list[int]) -> pd.DataFrame:
    network = Graphs.of(run, label)
    graphs = rows(run, "graphs", ["round", *LINK, "weight"], network.where & pc.field("dst").isin(receivers))
    uses = pd.Series(network.stored_round(np.arange(1, rounds + 1))).value_counts()
    promised = graphs.assign(nominal=graphs["weight"] * graphs["round"].map(uses)).dropna(subset="nominal")
    table = promised.groupby(LINK)[["nominal"]].sum()

    direct = pc.field("reason").is_null() & pc.field("relay").is_null()
    on_time = of_kind("deliver") & direct
    ours = (pc.field("algorithm") == label) & (pc.field("round") <= rounds) & pc.field("dst").isin(receivers)
    weights = pa.Table.from_pandas(graphs, preserve_index=False)

    def weighted(where: pc.Expression) -> Iterator[pa.Table]:
        for batch in scan(run, "events", ["round", *LINK], ours & where):
            slots = network.stored_round(batch["round"].to_numpy())
            used = pa.table({"round": slots, "src": batch["src"], "dst": batch["dst"]})
            nearby = weights.filter(pc.field("round").isin(np.unique(slots)))
            yield used.join(nearby, ["round", *LINK], join_type="inner", use_threads=False)

    for column, where in {"sent": of_kind("send") & direct, "fresh": on_time, "reused": of_kind("reuse")}.items():
        sums = fold(weighted(where), weights.slice(0, 0), LINK, {column: ("weight", "sum")}).set_index(LINK)
        table[column] = sums[column].reindex(table.index, fill_value=0.0)
    # An algorithm may exchange more than once in a round, and each time the weights sum to one.
    exchanges = np.ceil((table.pop("sent") / table["nominal"]).dropna().to_numpy().max(initial=1) - 0.01)
    table[["fresh", "reused"]] /= exchanges
    table = (table / rounds).reset_index()

    # Weight that went to no neighbour stayed with the receiver.
    given = table.groupby("dst")[["nominal", "fresh", "reused"]].sum().reindex(receivers, fill_value=0.0)
    kept = {"nominal": 1 - given["nominal"], "fresh": 1 - given["fresh"] - given["reused"], "reused": 0.0}
    table = pd.concat([table, pd.DataFrame({"src": receivers, "dst": receivers, **kept})])
    table.insert(0, "algorithm", label)
    return table.assign(achieved=table["fresh"] + table["reused"])
