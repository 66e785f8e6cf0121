"""How well the clients learned, and at what cost."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from desim import checks
from desim.errors import SettingError
from desim.trace.folder import read_table, scan
from desim.views.folder.run_folder import RunFolder, remembered
from desim.views.tables import traffic
from desim.views.tables.missing import NEEDS, NotMeasuredError
from desim.views.tables.scanning import Measures, aggregate, node_names, ordered, rows

AVERAGED = ("time_s", "loss", "test_loss", "accuracy", "regret", "static_regret", "consensus_error", "violation")


@remembered
def round_means(run: RunFolder) -> pd.DataFrame:
    """Means over the clients measured in each round, and their largest ε."""
    measures: Measures = {"clients": ("client", "count"), "epsilon": ("epsilon", "max"), "last_s": ("time_s", "max")}
    for name in AVERAGED:
        measures |= {name: (name, "sum"), f"measured_{name}": (name, "count")}
    table = aggregate(run, "metrics", ["algorithm", "round"], measures)
    for name in AVERAGED:
        table[name] /= table[f"measured_{name}"]
    return ordered(run, table[["algorithm", "round", *AVERAGED, "epsilon", "clients", "last_s"]], "round")


def latest_means(run: RunFolder, label: str, times_s: np.ndarray, column: str) -> np.ndarray:
    """At each time, the mean (for ε, the largest) of every measured client's latest value.

    Means by round will not do against time: clients can be in very different rounds at one moment.
    """
    clients = pd.Index(run.info["algorithms"][run.labels.index(label)]["evaluation"]["clients"])
    source = "regret" if column == "average_regret" else column
    latest = np.full((len(times_s) + 1, len(clients)), np.nan)
    for batch in scan(run, "metrics", ["client", "round", "time_s", source], pc.field("algorithm") == label):
        table = batch.to_pandas().dropna()
        table["moment"] = np.searchsorted(times_s * (1 + 1e-12), table["time_s"])
        table = table.sort_values("round").drop_duplicates(["moment", "client"], keep="last")
        values = table[source] / table["round"] if column == "average_regret" else table[source]
        latest[table["moment"], clients.get_indexer(table["client"])] = values
    held = pd.DataFrame(latest[:-1]).ffill()
    return (held.max(axis=1) if column == "epsilon" else held.mean(axis=1)).to_numpy()


def progress(run: RunFolder) -> pd.DataFrame:
    table, tally = round_means(run).drop(columns="last_s"), traffic.tally(run)
    sends = tally[tally["kind"] == "send"]
    table.insert(3, "bytes", 0)
    for label, sent in sends.groupby("algorithm"):
        so_far = sent.groupby("round")["bytes"].sum().cumsum()
        own = table["algorithm"] == label
        passed = np.searchsorted(so_far.index, table.loc[own, "round"], side="right")
        table.loc[own, "bytes"] = np.append(0, so_far).astype("int64")[passed]
    return table


def regret(run: RunFolder) -> pd.DataFrame:
    table = rows(run, "metrics", ["algorithm", "client", "site", "round", "time_s", "regret", "static_regret"])
    table = ordered(run, table.dropna(subset=["regret", "static_regret"], how="all"), "client", "round")
    if table.empty:
        raise NotMeasuredError(f"this run has no regret. {NEEDS['regret']}")
    table["round_regret"] = table["regret"] - table.groupby(["algorithm", "client"])["regret"].shift(fill_value=0)
    table["average_regret"] = table["regret"] / table["round"]
    return table


def to_target(run: RunFolder, accuracy: float | None, loss: float | None) -> pd.DataFrame:
    if (accuracy is None) == (loss is None):
        raise SettingError("give one target: to_target(accuracy=0.9) or to_target(loss=0.5)")
    table = progress(run)
    if accuracy is None:
        met = table["loss"] <= checks.non_negative("loss", loss)
    else:
        met = table["accuracy"] >= checks.probability("accuracy", accuracy)
        if table["accuracy"].isna().all():
            raise NotMeasuredError(f"this run has no accuracy; give a target for the loss. {NEEDS['accuracy']}")
    first = table.loc[met, ["algorithm", "round", "time_s", "bytes"]].drop_duplicates("algorithm")
    result = pd.DataFrame({"algorithm": run.labels}).merge(first, how="left", on="algorithm")
    result.insert(1, "reached", result["round"].notna())
    return result.astype({"round": "Int64", "bytes": "Int64"})


def privacy(run: RunFolder) -> pd.DataFrame:
    terms = run.summary[["algorithm", "delta", "privacy_unit", "guarantee"]]
    table = round_means(run)[["algorithm", "round", "epsilon", "accuracy", "loss"]]
    return table.merge(terms, how="left", on="algorithm")


def split(run: RunFolder) -> pd.DataFrame:
    table = read_table(run, "split").to_pandas()
    table.insert(1, "site", table["client"].map(node_names(run)))
    table["share"] = table["records"] / table.groupby("client")["records"].transform("sum")
    return table
