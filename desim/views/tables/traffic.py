"""What was sent, what became of it, and how old it was when it was used."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder, remembered
from desim.views.tables.scanning import Measures, aggregate, empty, fold, node_names, of_kind, ordered

GROUPINGS = ("algorithm", "link", "client", "kind", "round", "time")
TRANSMISSIONS = ("send", "deliver", "drop")
TOTALS: Measures = {"messages": ("seq", "count"), "bytes": ("bytes", "sum")}
TIME_BINS = 100


@remembered
def tally(run: RunFolder) -> pd.DataFrame:
    """Message counts in enough detail that most tables and figures need no other pass over the trace."""
    keys = ["algorithm", "round", "kind", "reason", "age"]
    return aggregate(run, "events", keys, TOTALS, of_kind(*TRANSMISSIONS, "reuse"))


@remembered
def end_times_s(run: RunFolder) -> dict[str, float]:
    """The time of each algorithm's last event, which can follow its last client's end."""
    ends = aggregate(run, "events", ["algorithm"], {"end_s": ("time_s", "max")})
    return dict(zip(ends["algorithm"], ends["end_s"], strict=True))


def traffic(run: RunFolder, by: str = "algorithm", bin_s: float | None = None) -> pd.DataFrame:
    checks.choice("grouping", by, GROUPINGS)
    if by == "link":
        return by_link(run)
    if by == "client":
        return _by_client(run)
    if by == "time":
        return _by_time(run, bin_s)
    counts = tally(run)
    counts = counts[counts["kind"].isin(TRANSMISSIONS)]
    if by == "kind":
        kinds = counts.groupby(["algorithm", "kind", "reason"], dropna=False, as_index=False)[list(TOTALS)].sum()
        return ordered(run, kinds.astype({"bytes": "int64"}), "kind", "reason")
    return _outcomes(run, counts, ["round"] if by == "round" else [])


def by_link(run: RunFolder) -> pd.DataFrame:
    counts = aggregate(run, "events", ["algorithm", "src", "dst", "kind", "reason"], TOTALS, of_kind(*TRANSMISSIONS))
    table, names = _outcomes(run, counts, ["src", "dst"]), node_names(run)
    table.insert(3, "src_site", table["src"].map(names))
    table.insert(4, "dst_site", table["dst"].map(names))
    return table


def staleness(run: RunFolder) -> pd.DataFrame:
    counts = tally(run)
    reused, late = counts[counts["kind"] == "reuse"], counts[counts["reason"] == "late"]
    table = pd.concat([reused.assign(use="reused"), late.assign(use="late")])
    table = table.groupby(["algorithm", "use", "age"], as_index=False)["messages"].sum()
    return ordered(run, table.astype({"age": "int64"}), "use", "age")


def _by_client(run: RunFolder) -> pd.DataFrame:
    sent = aggregate(run, "events", ["algorithm", "src", "kind", "reason"], TOTALS, of_kind(*TRANSMISSIONS))
    arrivals: Measures = {"received": ("seq", "count"), "received_bytes": ("bytes", "sum")}
    received = aggregate(run, "events", ["algorithm", "dst"], arrivals, of_kind("deliver"))
    table = _outcomes(run, sent.rename(columns={"src": "client"}), ["client"])
    table = pd.concat([table, received.rename(columns={"dst": "client"})])
    table = table.groupby(["algorithm", "client"]).sum().astype("int64").reset_index()
    table.insert(2, "site", table["client"].map(node_names(run)))
    return ordered(run, table, "client")


def _by_time(run: RunFolder, bin_s: float | None) -> pd.DataFrame:
    if bin_s is None:
        bin_s = max(end_times_s(run).values(), default=0) / TIME_BINS or 1.0
    width_s = checks.positive("bin_s", bin_s)
    columns = ["algorithm", "time_s", "kind", "reason", "seq", "bytes"]

    def binned(batch: pa.RecordBatch) -> pa.Table:
        starts = pc.multiply(pc.floor(pc.divide(batch["time_s"], width_s)), width_s)
        return pa.table({name: starts if name == "time_s" else batch[name] for name in columns})

    batches = map(binned, scan(run, "events", columns, of_kind(*TRANSMISSIONS)))
    return _outcomes(run, fold(batches, empty(run, "events", columns), columns[:4], TOTALS), ["time_s"])


def _outcomes(run: RunFolder, counts: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Turn counts by kind and reason into columns named as in the summary."""
    kind, messages = counts["kind"], counts["messages"]
    columns = {
        "messages": messages.where(kind == "send", 0),
        "delivered": messages.where(kind == "deliver", 0),
        "dropped": messages.where(kind == "drop", 0),
        "late": messages.where(counts["reason"] == "late", 0),
        "bytes": counts["bytes"].where(kind == "send", 0).astype("int64"),
        "lost": messages.where((kind == "drop") & (counts["reason"] != "run_ended"), 0),
    }
    table = counts[["algorithm", *keys]].assign(**columns).groupby(["algorithm", *keys], as_index=False).sum()
    return ordered(run, table, *keys)
