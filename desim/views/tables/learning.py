"""How well the clients learned, and at what cost."""

from __future__ import annotations

import numpy as np
import pandas as pd

from desim.measure.curve import CLIENTS_OWN
from desim.trace.folder import read_table
from desim.trace.schema import HELD_OUT
from desim.views.folder.run_folder import RunFolder, own_measures, remembered
from desim.views.tables import traffic
from desim.views.tables.missing import NEEDS, NotMeasuredError
from desim.views.tables.scanning import Measures, aggregate, node_names, ordered, rows
from desim.views.tables.spending import largest_epsilon

AVERAGED = ("time_s", "loss", "test_loss", "accuracy", "regret", "static_regret", "consensus_error", "violation")


@remembered
def round_means(run: RunFolder) -> pd.DataFrame:
    """Each round's model of the server, or else the mean over the clients measured in it; and the largest ε of all."""
    averaged = [*AVERAGED, *HELD_OUT, *own_measures(run)]
    clients, servers = _means(run, "metrics", averaged), _means(run, "server_metrics", averaged)
    table = clients.reindex(clients.index.union(servers.index))
    table = table.assign(clients=table["clients"].fillna(0).astype("int64"))
    table = table.assign(**{own: table[name] for own, name in CLIENTS_OWN.items()})
    labels = table.index.get_level_values("algorithm")
    for name in averaged:
        served = labels.isin(servers[name].dropna().index.get_level_values("algorithm"))
        of_server = servers[name].reindex(table.index)
        table[name] = table[name].mask(served, of_server.fillna(table[name]) if name == "time_s" else of_server)
    table = ordered(run, table.reset_index(), "round")
    # Only the fast clients may have reached a round, or only some have taken part in it.
    table[["time_s", "epsilon"]] = table.groupby("algorithm")[["time_s", "epsilon"]].cummax()
    table["epsilon"] = table["epsilon"].mask(table["clients"] == 0, table.groupby("algorithm")["epsilon"].ffill())
    for label, own in table.groupby("algorithm"):
        rounds, measured = own["round"].to_numpy(), own["epsilon"].to_numpy()
        table.loc[own.index, "epsilon"] = largest_epsilon(run, str(label), "round", rounds, measured)
    return table[["algorithm", "round", *AVERAGED, "epsilon", "clients", *CLIENTS_OWN, *averaged[len(AVERAGED) :]]]


def _means(run: RunFolder, name: str, averaged: list[str]) -> pd.DataFrame:
    measures: Measures = {"clients": ("client", "count"), "epsilon": ("epsilon", "max")}
    for column in averaged:
        measures |= {column: (column, "sum"), f"_{column}": (column, "count")}
    measures["__worst"] = ("worst_accuracy", "min")
    table = aggregate(run, name, ["algorithm", "round"], measures).set_index(["algorithm", "round"])
    for column in averaged:
        table[column] /= table.pop(f"_{column}")
    return table.assign(worst_accuracy=table.pop("__worst"))


def progress(run: RunFolder) -> pd.DataFrame:
    table, tally = round_means(run).copy(), traffic.tally(run)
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


def privacy(run: RunFolder) -> pd.DataFrame:
    terms = run.summary[["algorithm", "delta", "privacy_unit", "guarantee", "against"]]
    table = round_means(run)[["algorithm", "round", "epsilon", "accuracy", "loss"]]
    return table.merge(terms, how="left", on="algorithm")


def split(run: RunFolder) -> pd.DataFrame:
    table = read_table(run, "split").to_pandas()
    table.insert(1, "site", table["client"].map(node_names(run)))
    table["share"] = table["records"] / table.groupby("client")["records"].transform("sum")
    return table
