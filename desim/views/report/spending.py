"""Who was slow, who waited for whom, and where the time and the money went."""

from __future__ import annotations

from typing import Any

import pandas as pd

from desim.views import formatting, palette
from desim.views.folder.run_folder import RunFolder
from desim.views.report import outcomes
from desim.views.report.sortable import Column, sortable
from desim.views.tables import traffic, waits
from desim.views.tables.causes import PARTS
from desim.views.tables.cost import usage
from desim.views.tables.timing import computation_s

MAX_MESSAGES_BY_LINK = 2_000_000  # Links can be as many as messages.
SLOW = 1.5  # Times the median client's computation.
NAMED = 3
FOLLOWS = 0.7  # The rank correlation at which computations are taken to grow with records.
LARGE_SHARE, LARGE_LEAD = 0.2, 3  # To stand out: a share of the waiting, or so many times the fourth largest.


def _share(share: float) -> str:
    """Among very many clients, one decimal would make every share zero."""
    return f"{100 * share:.1g}%" if 1e-6 <= share < 0.001 else formatting.percent(share)


WAITING_CAUSED = Column("waited_s", "waiting caused", formatting.duration)
TIME_USE = [
    Column("computing_s", "computing", formatting.duration),
    Column("waiting_s", "waiting", formatting.duration),
    Column("down_s", "down", formatting.duration),
    Column("bytes", "sent", formatting.size),
]
BY_ALGORITHM = [Column("algorithm", "algorithm"), Column("time_s", "took", formatting.duration), *TIME_USE]
BY_CLIENT = [
    Column("site", "client"),
    WAITING_CAUSED,
    Column("share", "share", _share),
    Column("computation_s", "a computation", formatting.duration),
    *TIME_USE,
]
BY_LINK = [
    Column("src_site", "from"),
    Column("dst_site", "to"),
    WAITING_CAUSED,
    Column("cause", "mostly by"),
    Column("direct_s", "receiver waited", formatting.duration),
    Column("missed", "waits in vain", formatting.count),
    Column("messages", "messages", formatting.count),
    Column("lost", "lost", formatting.count),
    Column("late", "late", formatting.count),
    Column("bytes", "traffic", formatting.size),
]


def spending(run: RunFolder) -> dict[str, Any] | None:
    """Of the algorithms that ended."""
    ended = run.summary[["algorithm", "time_s"]]
    if ended.empty:
        return None
    nodes = usage(run).join(computation_s(run), on=["algorithm", "client"])
    nodes = nodes.round({"waiting_s": 9, "down_s": 9})  # Differences of times, which leave rounding errors.
    blame, cut_short = waits.first_waits(run)
    by_link = traffic.by_link(run) if run.summary["messages"].sum() <= MAX_MESSAGES_BY_LINK else None
    positions, algorithms = palette.positions([run]), []
    culprits: dict[str, list[str]] = {}
    for label in ended["algorithm"]:
        links, own = blame[blame["algorithm"] == label], nodes[nodes["algorithm"] == label]
        caused_s = own["client"].map(links.groupby("src")["waited_s"].sum()).astype(float).fillna(0.0)
        own = own.assign(waited_s=caused_s, share=caused_s / (caused_s.sum() or 1))
        own = own.sort_values(["waited_s", "computation_s"], ascending=False, kind="stable")
        sent = None if by_link is None else by_link[by_link["algorithm"] == label]
        clients = own[own["client"] < len(run.clients)]
        slow = _slow_clients(clients)
        cause, is_its_own = _cause(run, label, own.iloc[0], links, slow)
        sentences = [_slow(run, clients, slow), _held_up(run, own, links, cause)]
        sample = f"Only its first {waits.MOST_FOLLOWED:,} waits were followed, also for the tables' waiting caused."
        sentences += [sample] * (label in cut_short)
        algorithms.append(
            {
                "label": label,
                "colour": palette.colour(positions[label]),
                "finding": " ".join(filter(None, sentences)),
                "clients": sortable(own, BY_CLIENT, "nodes"),
                "links": sortable(_links(links, sent), BY_LINK, "links"),
            }
        )
        is_client = own["client"].iloc[0] < len(run.clients)
        if is_its_own and is_client and own["share"].iloc[0] > 0.5 and len(_outstanding(own)):
            culprits.setdefault(own["site"].iloc[0], []).append(label)
    totals = ended.join(nodes.groupby("algorithm").sum(numeric_only=True), on="algorithm")
    flags = {label: f"{label} ({flag})" for label, flag in outcomes.flags(run).items()}  # Ending early is cheap.
    counted = run.summary.set_index("algorithm")["bytes"]
    unlike = [label for label, sent in zip(totals["algorithm"], totals["bytes"], strict=True) if sent != counted[label]]
    totals["algorithm"] = [flags.get(label, label) for label in totals["algorithm"]]
    return {
        "algorithms": algorithms,
        "sent_differs": outcomes.named(unlike),
        "totals": sortable(totals, BY_ALGORITHM, "algorithms"),
        "bottlenecks": [
            f"{_name(site, first=True)} caused most of the waiting under {outcomes.named(labels)}."
            for site, labels in culprits.items()
        ],
    }


def _links(blame: pd.DataFrame, sent: pd.DataFrame | None) -> pd.DataFrame:
    causes = blame[list(PARTS)].idxmax(axis=1).map(waits.PART_NAMES).where(blame["waited_s"] > 0, "")
    table = blame.assign(cause=causes)
    if sent is not None:
        table = table.merge(sent, how="outer", on=["algorithm", "src", "dst", "src_site", "dst_site"])
        table = table.fillna({"cause": ""}).fillna(0)
    return table.sort_values("waited_s", ascending=False, kind="stable", ignore_index=True)


def _usual_s(clients: pd.DataFrame) -> float:
    return clients["computation_s"].dropna().quantile(0.5, "lower")


def _slow_clients(clients: pd.DataFrame) -> pd.DataFrame:
    """The slowest comes first."""
    usual_s = _usual_s(clients)
    slow = clients[(clients["computation_s"] >= SLOW * usual_s) & (usual_s > 0)]
    return slow.sort_values("computation_s", ascending=False)


def _slow(run: RunFolder, clients: pd.DataFrame, slow: pd.DataFrame) -> str:
    if slow.empty:
        return ""
    first, usual_s = slow.iloc[0], _usual_s(clients)
    others = f" Another {len(slow) - 1:,} took at least {SLOW} times as long." if len(slow) > 1 else ""
    records = run.clients["records"]
    own, usual = records[first["client"]], records.quantile(0.5, "lower")
    # Local epochs take longer over more records, which is no fault of the machine.
    times_s, held = clients["computation_s"].round(9), clients["client"].map(records)
    follows = held.nunique() > 2 < times_s.nunique() and times_s.corr(held, "spearman") > FOLLOWS
    explains = follows and first["computation_s"] / usual_s * usual < SLOW * own
    data = f" It holds {own:,} records, against {usual:,}." * bool(explains)
    return (
        f"{_name(first['site'], first=True)} is {'the slowest' if others else 'slow'}: a computation took it "
        f"{formatting.duration(first['computation_s'])}, against the median client's {formatting.duration(usual_s)}."
    ) + (data + others)


def _outstanding(nodes: pd.DataFrame) -> pd.DataFrame:
    """Those whose share of the waiting is more than chance would give to some node. The largest comes first."""
    shares = nodes["share"]
    least = min(LARGE_SHARE, LARGE_LEAD * shares.iloc[min(NAMED, len(nodes) - 1)])
    return nodes[shares > max(min(2 / len(nodes), 0.75) + 1e-9, least, shares.iloc[0] / 2)]


def _cause(run: RunFolder, label: str, node: pd.Series, links: pd.DataFrame, slow: pd.DataFrame) -> tuple[str, bool]:
    """How a node held others up, and whether another node in its place would have done better."""
    own, entry = links[links["src"] == node["client"]], run.info["algorithms"][run.labels.index(label)]
    part = max(PARTS, key=lambda part: own[part].sum())
    if part == "queued_s" and entry.get("server") and node["client"] < len(run.clients):
        return "queueing, which at a server's full line falls on whoever comes last", False
    if part != "late_s":
        return f"{waits.PART_NAMES[part]} on its links", True
    if own["missed"].any() and node["down_s"]:
        return f"being late or down (it was down for {formatting.duration(node['down_s'])})", True
    answers = entry.get("server") or not entry.get("gathers")  # Neighbours that mix send whatever they have heard.
    if own["missed"].any() and answers and run.summary.set_index("algorithm")["lost"][label]:
        is_slowest = node["client"] in list(slow["client"][:1])
        return "being late or silent, as a client also is when the message that it should answer was lost", is_slowest
    return "its own lateness", True


def _held_up(run: RunFolder, nodes: pd.DataFrame, links: pd.DataFrame, cause: str) -> str:
    if run.info["format_version"] == 1:
        return "A folder of format 1 does not say who waited for whom."
    worst, outstanding, even = nodes.iloc[0], _outstanding(nodes), _share(1 / len(nodes))
    if not worst["waited_s"]:
        return "Nobody waited for a message."
    if outstanding.empty:
        parts_s = links[list(PARTS)].sum()
        return (
            f"Nobody stands out: no node caused more than {_share(worst['share'])} of the waiting, and an even share "
            f"is {even}. The main cause was {waits.PART_NAMES[str(parts_s.idxmax())]} "
            f"({_share(parts_s.max() / parts_s.sum())})."
        )
    own = links[links["src"] == worst["client"]]
    rivals = [f"{_name(row.site)} ({_share(row.share)})" for row in outstanding[1 : 1 + NAMED].itertuples()]
    waiting = own[own["direct_s"] > 0].nlargest(NAMED, "direct_s")
    who = [f"{_name(row.dst_site)} ({formatting.duration(row.direct_s)})" for row in waiting.itertuples()]
    return (
        f"{_name(worst['site'], first=True)} caused {_share(worst['share'])} of the waiting, mostly by {cause}; "
        f"an even share is {even}."
        + f" The longest to wait for it directly: {formatting.listing(who)}." * bool(who)
        + f" Next come{'s' * (len(rivals) == 1)} {formatting.listing(rivals)}." * bool(rivals)
    )


def _name(site: Any, *, first: bool = False) -> str:
    article = "client " if site.isdigit() else "the " if site == "server" else ""
    return (article.capitalize() if first else article) + str(site)
