"""Who held the others up."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder, remembered
from desim.views.tables.causes import PARTS, ROW, TOTALS, Causes
from desim.views.tables.missing import NotMeasuredError
from desim.views.tables.scanning import node_names, rows

PART_NAMES = dict(
    zip(PARTS, ("the sender's lateness", "queueing", "transmission", "latency", "undelivered messages"), strict=True)
)
_USUAL_ROWS = 2**15  # Fewer than any first part has, so that the result does not depend on where parts end.
MOST_FOLLOWED = 100_000  # Of each algorithm, for a figure or a report.
_SLICE_ROWS = 4096  # As Python's objects, rows take ten times their room.


class Worst(NamedTuple):
    name: str
    share: float  # Of all the algorithm's waiting.
    part: str  # The largest of PARTS.


def waits(run: RunFolder, by: str = "link") -> pd.DataFrame:
    checks.choice("grouping", by, ("link", "client"))
    check_recorded(run)
    return _all_links(run).copy() if by == "link" else by_client(_all_links(run))


def check_recorded(run: RunFolder) -> None:
    if run.info["format_version"] == 1:
        raise NotMeasuredError(
            f"{run.folder} has format 1, which does not say what each wait was for. "
            "Run the scenario again; time_use() has each client's total"
        )


def by_client(links: pd.DataFrame) -> pd.DataFrame:
    keys = ["algorithm", "src", "src_site"]
    table = links.groupby(keys, sort=False, as_index=False)[["waited_s", *TOTALS]].sum()
    return _ranked(table.rename(columns={"src": "client", "src_site": "site"}), ["client"])


def worst(links: pd.DataFrame) -> tuple[Worst, Worst]:
    """The link and the sender, given one algorithm's rows."""
    link, sender = links.iloc[0], by_client(links).iloc[0]
    first, second = (
        Worst(name, row["waited_s"] / links["waited_s"].sum(), max(PARTS, key=row.__getitem__))
        for name, row in ((f"{link['src_site']} → {link['dst_site']}", link), (sender["site"], sender))
    )
    return first, second


@remembered
def first_waits(run: RunFolder) -> tuple[pd.DataFrame, set[str]]:
    """By link, from as many waits as are quick to follow; and the algorithms that had more."""
    return by_link(run, MOST_FOLLOWED), with_more_than(run, MOST_FOLLOWED)


@remembered
def _all_links(run: RunFolder) -> pd.DataFrame:
    return by_link(run)


def by_link(run: RunFolder, most_waits: int | None = None) -> pd.DataFrame:
    """`most_waits` keeps to each algorithm's first ones."""
    batches = scan(run, "waits", ["algorithm", *ROW], None if most_waits is None else pc.field("wait") < most_waits)
    found = []
    for label, own in groupby(batches, lambda batch: batch["algorithm"][0].as_py()):  # A part has one algorithm.
        first = next(own)
        causes = Causes(*_usual_s(first.slice(0, _USUAL_ROWS)))
        causes.follow(_rows(chain([first], own)))  # noqa: B031
        found += [(label, *link, *totals) for link, totals in causes.totals.items()]
    kinds = {"src": int, "dst": int} | {name: float if name.endswith("_s") else int for name in TOTALS}
    table, names = pd.DataFrame(found, columns=["algorithm", *kinds]).astype(kinds), node_names(run)
    table.insert(3, "src_site", table["src"].map(names))
    table.insert(4, "dst_site", table["dst"].map(names))
    table.insert(5, "waited_s", table[list(PARTS)].sum(axis=1))
    return _ranked(table, ["src", "dst"])


def with_more_than(run: RunFolder, count: int) -> set[str]:
    """The algorithms that have more waits than that."""
    return set(rows(run, "waits", ["algorithm"], pc.field("wait") == count)["algorithm"])


def _usual_s(batch: pa.RecordBatch) -> tuple[float, float]:
    """The median time between two waits of a node, where there is any; and that of a hop."""
    table = batch.select(["wait", "client", "start_s", "end_s", "fate", "sent_s", "arrived_s"]).to_pandas()
    each, hops = table.drop_duplicates("wait"), table[table["fate"] == "delivered"]
    busy_s = each["start_s"] - each.groupby("client")["end_s"].shift(fill_value=0.0)
    busy, hop = (
        float(times_s.quantile(0.5, "lower")) if len(times_s) else 0.0
        for times_s in (busy_s[busy_s > 0], hops["arrived_s"] - hops["sent_s"])
    )
    return busy, hop


def _rows(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        for start in range(0, len(batch), _SLICE_ROWS):
            yield from zip(*(batch[name].slice(start, _SLICE_ROWS).to_pylist() for name in ROW), strict=True)


def _ranked(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Algorithms keep their order, and within each the worst comes first."""
    ranks = table.assign(algorithm=pd.factorize(table["algorithm"])[0], waited_s=-table["waited_s"])
    return table.loc[ranks.sort_values(["algorithm", "waited_s", *keys]).index].reset_index(drop=True)
