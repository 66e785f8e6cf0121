"""The data that the replay animates: as much of each algorithm's trace as fits in a page."""

from __future__ import annotations

import json
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim.trace.folder import scan
from desim.views import formatting, palette
from desim.views.folder.run_folder import RunFolder
from desim.views.report import spells
from desim.views.report.maps import map_of
from desim.views.report.stage import layout, shown_clients
from desim.views.tables import troubles
from desim.views.tables.curve import at_times
from desim.views.tables.graphs import Graphs
from desim.views.tables.scanning import empty, node_names, of_kind
from desim.views.tables.timing import GOES_DOWN, down_spells

MAX_JSON_BYTES = 6_000_000  # With the figures, a report then stays under 10 MB.
EVENT_BUDGET = 250_000  # shared among the algorithms
SEARCHED_MESSAGES = 4_000_000  # Of each algorithm. A sample's events are spread thinly over a huge trace.
LINKS_PER_EVENT, LOSSES_PER_EVENT = 0.5, 0.3
CURVE_POINTS = 240
NAME_LENGTH = 16  # beside a node

ELSEWHERE = -1  # stands for any client that is not drawn
COLUMNS = ["time_s", "kind", "round", "client", "src", "dst", "message", "age", "reason", "duration_s"]
COLUMNS += ["side", "bytes", "queued_s", "transmit_s"]
OUTCOMES = {"delivered": 0, "late": 1, "lost": 2, "unknown": 3}  # The page's script has the same numbers.


def replay_data(run: RunFolder) -> dict[str, Any]:
    shown, budget = shown_clients(run), EVENT_BUDGET
    while True:
        data = _within(run, shown, budget)
        size = len(json.dumps(data, separators=(",", ":")))
        if size <= MAX_JSON_BYTES or budget < len(run.labels):
            return data
        budget = int(0.9 * budget * MAX_JSON_BYTES / size)


def _within(run: RunFolder, shown: list[int], budget: int) -> dict[str, Any]:
    names, positions = node_names(run), palette.positions([run])
    messages = dict(zip(run.summary["algorithm"], run.summary["messages"], strict=True))
    # The quietest go first, and leave what they do not need of their share to the rest.
    entries = sorted(run.info["algorithms"], key=lambda entry: messages.get(entry["label"], np.inf))
    built = {}
    for done, entry in enumerate(entries):
        built[entry["label"]] = _algorithm(run, entry, shown, max(1, budget // (len(entries) - done)))
        budget -= built[entry["label"]]["events"]
    algorithms: list[dict[str, Any]] = [
        built[label] | {"colour": palette.colour(positions[label])} for label in run.labels
    ]
    algorithms = [algorithm for algorithm in algorithms if algorithm["events"]]

    troubled = troubles.by_label(run)
    good = [algorithm for algorithm in algorithms if algorithm["label"] not in troubled and algorithm["losses"]["loss"]]
    losses = [algorithm["losses"]["loss"] for algorithm in good or algorithms if algorithm["losses"]["loss"]] or [[0]]
    return {
        "names": [names[client] for client in shown],
        "shortNames": formatting.short_names([names[client] for client in shown], NAME_LENGTH),
        "lossRange": [min(map(min, losses)), min(max(map(max, losses)), 100 * min(map(max, losses)))],
        "algorithms": algorithms,
        "opening": algorithms.index(good[0]) if good else 0,
    }


def _algorithm(run: RunFolder, entry: dict[str, Any], shown: list[int], budget: int) -> dict[str, Any]:
    label, server = entry["label"], len(run.clients)
    has_server = bool(entry.get("server"))
    index = {client: place for place, client in enumerate([*shown, server])}
    own = pc.field("algorithm") == label
    on_stage = pc.field("src").isin(shown) | pc.field("dst").isin(shown)
    involved = own & (on_stage | (pc.field("src").is_null() & pc.field("client").isin(list(index))))

    graphs = Graphs.of(run, label)
    among = graphs.where & pc.field("src").isin(shown) & pc.field("dst").isin(shown)
    links, links_cut = _first(run, "graphs", ["round", "src", "dst"], among, ceil(LINKS_PER_EVENT * budget))
    totals = run.summary[run.summary["algorithm"] == label]
    ended, huge = len(totals) > 0, bool(totals["messages"].sum() > SEARCHED_MESSAGES)
    if huge:
        involved &= pc.field("time_s") <= totals["time_s"].sum() * SEARCHED_MESSAGES / totals["messages"].sum()
    events, cut = _first(run, "events", COLUMNS, involved, budget)
    cut |= huge
    if not ended:  # Graphs are written when an algorithm ends, so its messages must show them.
        sent = events[(events["kind"] == "send") & events["src"].isin(shown) & events["dst"].isin(shown)]
        links, links_cut = sent[["round", "src", "dst"]].astype("int64").drop_duplicates(), False
        graphs = replace(graphs, period=None, slot_s=None)
    if links_cut and not has_server:
        beyond = graphs.stored_round(events["round"].fillna(1).to_numpy("int64")) >= max(links["round"].max(), 2)
        events, cut = (events.iloc[: beyond.argmax()], True) if beyond.any() else (events, cut)
    if cut and (events["time_s"] < events["time_s"].max()).any():
        events = events[events["time_s"] < events["time_s"].max()]  # The last instant may be incomplete.
    end_s = float(events["time_s"].max()) if len(events) else 0.0

    def nodes(column: pd.Series) -> list[int]:
        return list(column.map(index).fillna(ELSEWHERE).astype(int))

    def of(*kinds: str) -> pd.DataFrame:
        return events[events["kind"].isin(kinds)]

    def by_node(*kinds: str) -> pd.DataFrame:
        return of(*kinds).assign(node=nodes(of(*kinds)["client"]))

    messages = _messages(run, label, events, cut)
    reuses, waits, elections = of("reuse"), of("compute", "timeout"), of("election")
    changes, switches = of(*GOES_DOWN, "recover"), of("link_down", "link_up")
    downs = down_spells(zip(nodes(changes["client"]), changes["kind"], changes["time_s"], strict=True))
    in_view = own & pc.field("client").isin(shown) & (pc.field("time_s") <= end_s)
    losses = _losses(run, in_view, ceil(LOSSES_PER_EVENT * budget))
    acts = _round_changes(of("send", "compute", "timeout"), losses)
    last_round = int(acts["round"].max()) if len(acts) else 1
    used = graphs.stored_round(np.arange(int(end_s / graphs.slot_s) + 1 if graphs.slot_s else last_round) + 1)
    links = links[links["round"].isin(used)]
    measured, liars = set(entry["evaluation"]["clients"]), set(entry.get("liars") or ())
    places = map_of(run, label, list(index)[: len(shown) + has_server], end_s)
    hub = has_server or len(shown) < server
    results = _curve(run, label, end_s)
    return {
        "label": label,
        "server": has_server,
        "others": 0 if has_server else server - len(shown),
        "events": len(events),
        "endS": round(end_s, 6),
        "lastRound": last_round,
        "scope": _scope(len(shown), server, end_s if cut else None, ended=ended),
        "map": places,
        "layout": None if places else layout(len(shown), nodes(links["src"]), nodes(links["dst"]), hub=hub),
        "measured": [index[client] for client in shown if client in measured],
        "initialLoss": results[0] if end_s else None,
        "colourNote": _colour_note(set(shown), measured, liars, server),
        "liars": [place for node, place in index.items() if node in liars],
        "lies": spells.lies(by_node("lying", "truthful")),
        "transfers": spells.transfers(messages, end_s / last_round),
        "graphOfRound": used.tolist(),
        "links": {int(key): [nodes(rows["src"]), nodes(rows["dst"])] for key, rows in links.groupby("round")},
        "messages": {
            "src": nodes(messages["src"]),
            "dst": nodes(messages["dst"]),
            "t": _times(messages["time_s"]),
            "end": _times(messages["end_s"].fillna(end_s)),
            "outcome": list(messages["outcome"]),
        },
        "reuses": {
            "t": _times(reuses["time_s"]),
            "src": nodes(reuses["src"]),
            "dst": nodes(reuses["dst"]),
            "age": list(reuses["age"].astype(int)),
        },
        "spans": {
            "t": _times(waits["time_s"]),
            "node": nodes(waits["client"]),
            "duration": _times(waits["duration_s"].fillna(0)),
            "computing": list((waits["kind"] == "compute").astype(int)),
        },
        "rounds": {
            "t": _times(acts["time_s"]),
            "node": nodes(acts["client"]),
            "round": list(acts["round"].astype(int)),
        },
        "leaders": {"t": _times(elections["time_s"]), "node": nodes(elections["client"])},
        "downs": [[node, start_s, min(stop_s, end_s + 1)] for node, start_s, stop_s in downs],
        "switches": {
            "t": _times(switches["time_s"]),
            "src": nodes(switches["src"]),
            "dst": nodes(switches["dst"]),
            "up": list((switches["kind"] == "link_up").astype(int)),
        },
        "slotS": graphs.slot_s,
        "partitions": spells.partitions(by_node("partition", "heal"), end_s + 1),
        "results": results,
        "losses": {
            "t": _times(losses["time_s"]),
            "node": nodes(losses["client"]),
            "loss": [float(f"{loss:.5g}") for loss in losses["loss"]],
        },
    }


def _first(
    run: RunFolder, name: str, columns: list[str], where: pc.Expression, limit: int
) -> tuple[pd.DataFrame, bool]:
    """The first matching rows, and whether they reached the limit."""
    parts, total = [], 0
    for batch in scan(run, name, columns, where):
        parts.append(pa.table(batch))
        total += len(batch)
        if total >= limit:
            break
    return pa.concat_tables(parts or [empty(run, name, columns)]).slice(0, limit).to_pandas(), total >= limit


def _messages(run: RunFolder, label: str, events: pd.DataFrame, cut: bool) -> pd.DataFrame:
    """A row per send, with when and how it ended, which may be after the window."""
    sends = events[events["kind"] == "send"]
    ends = [events[events["kind"].isin(["deliver", "drop"])]]
    flying = sends.loc[~sends["message"].isin(ends[0]["message"]), "message"].astype("int64").tolist()
    if cut and flying:
        where = (pc.field("algorithm") == label) & of_kind("deliver", "drop") & pc.field("message").isin(flying)
        where &= pc.field("time_s") >= events["time_s"].max()
        ends.append(_first(run, "events", COLUMNS, where, len(flying))[0])
    ended = pd.concat(ends).set_index("message").reindex(sends["message"])
    cases = {
        "unknown": ended["reason"] == "run_ended",
        "lost": ended["kind"] == "drop",
        "late": ended["reason"] == "late",
        "delivered": ended["kind"].notna(),
    }
    outcome = np.select(list(cases.values()), [OUTCOMES[name] for name in cases], OUTCOMES["unknown"])
    sending_s = (ended["queued_s"] + ended["transmit_s"]).to_numpy()
    return sends.assign(end_s=ended["time_s"].to_numpy(), outcome=outcome, sending_s=sending_s)


def _round_changes(acts: pd.DataFrame, reports: pd.DataFrame) -> pd.DataFrame:
    """When each client entered a round: at its first act in it or, if it sat idle, on reporting the one before."""
    columns = ["time_s", "client", "round"]
    entered = reports[columns].assign(round=reports["round"] + 1)
    table = pd.concat([acts[columns], entered[entered["round"] <= acts["round"].max()]], ignore_index=True)
    table = table.dropna().sort_values("time_s", kind="stable")
    # A message that a client forwards may belong to an earlier round than its own.
    return table.assign(round=table.groupby("client")["round"].cummax()).drop_duplicates(["client", "round"])


def _losses(run: RunFolder, where: pc.Expression, limit: int) -> pd.DataFrame:
    """Each client's loss over time, from evenly spaced rounds if all are too many."""
    table, _ = _first(run, "metrics", ["client", "round", "time_s", "loss"], where, 20 * limit)
    table = table[table["loss"].abs() < 1e100]
    rounds = np.sort(table["round"].unique())
    kept = rounds[:: max(1, -(-len(table) // limit))]
    return table[table["round"].isin([*kept, *rounds[-1:]])].sort_values("time_s", kind="stable")


def _curve(run: RunFolder, label: str, end_s: float) -> list[float | None]:
    """The run's loss at even steps of time."""
    losses = at_times(run, label, np.linspace(0, end_s, CURVE_POINTS + 1), "loss")
    return [float(f"{loss:.5g}") if abs(loss) < 1e100 else None for loss in losses]


def _times(column: pd.Series) -> list[float]:
    return list(column.round(6))


def _colour_note(shown: set[int], measured: set[int], liars: set[int], clients: int) -> str:
    reasons = ["no result counts a liar"] if shown & liars else []
    if shown - measured - liars:
        reasons.append(
            f"this run measured {len(measured):,} of its {clients:,} clients, as ds.Evaluation(clients=) sets"
        )
    return f"White clients have no loss to show: {', and '.join(reasons)}." if reasons else ""


def _scope(shown: int, clients: int, window_s: float | None, *, ended: bool) -> str:
    limits = [f"{shown} of the {clients:,} clients, with every message to or from them"] if shown < clients else []
    limits += [] if window_s is None else [f"the first {formatting.duration(window_s)} of simulated time"]
    notes = [f"This run is large, so the replay and its counts cover {', and '.join(limits)}."] if limits else []
    notes += (
        [] if ended else ["This algorithm did not end. The replay shows what it wrote, and the links that it used."]
    )
    return " ".join(notes)
