"""A run in the Chrome trace format, which Perfetto opens: a process per algorithm and a lane per client."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from desim import checks
from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder
from desim.views.tables.scanning import node_names
from desim.views.tables.timing import GOES_DOWN, down_spells
from desim.views.writing import writing

ROWS_AT_ONCE = 10_000  # As Python objects, rows take a hundred times the room.
IN_THE_FRAME = ("algorithm", "time_s", "kind", "client", "duration_s")


def write_chrome_trace(run: RunFolder, path: Path, *, only: Iterable[str] = (), until_s: float | None = None) -> int:
    """Stream the events to ``path``, and return how many entries it holds."""
    labels = [checks.choice("algorithm", label, run.labels) for label in dict.fromkeys(only)] or run.labels
    window_s = float("inf") if until_s is None else checks.positive("until_s", until_s)
    written = 0
    with writing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        for label in labels:
            for entry in _entries(run, label, window_s):
                file.write((",\n" if written else "\n") + json.dumps(entry, separators=(",", ":")))
                written += 1
        file.write("\n]}\n")
    return written


def _entries(run: RunFolder, label: str, until_s: float) -> Iterator[dict[str, Any]]:
    process = run.labels.index(label) + 1
    names = node_names(run)
    if not run.info["algorithms"][process - 1].get("server"):
        del names[len(run.clients)]

    def lane(client: int) -> dict[str, int]:
        # Perfetto treats thread 0 as idle, and needs thread numbers to differ across processes.
        return {"pid": process, "tid": process * 10 ** len(str(len(run.clients) + 1)) + client}

    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": label}}
    for client, name in names.items():
        yield {"ph": "M", "name": "thread_name", **lane(client), "args": {"name": name}}
        yield {"ph": "M", "name": "thread_sort_index", **lane(client), "args": {"sort_index": client}}

    changes, last_s = [], 0.0
    for batch in scan(run, "events", None, (pc.field("algorithm") == label) & (pc.field("time_s") <= until_s)):
        for start in range(0, len(batch), ROWS_AT_ONCE):
            for row in batch.slice(start, ROWS_AT_ONCE).to_pylist():
                client = row["src"] if row["client"] is None else row["client"]
                last_s = row["time_s"]
                if row["kind"] in (*GOES_DOWN, "recover"):
                    changes.append((client, row["kind"], last_s))
                yield _entry(row, process) | lane(client)
    for index, (client, start_s, end_s) in enumerate(down_spells(changes)):
        # A pause can begin within a computation, and slices on one lane must nest, so these get tracks of their own.
        spell = {"name": f"{names.get(client, 'server')} down", "cat": "down", "id2": {"local": index}, **lane(client)}
        yield {"ph": "b", "ts": _microseconds(start_s), **spell}
        yield {"ph": "e", "ts": _microseconds(min(end_s, last_s)), **spell}


def _entry(row: dict[str, Any], process: int) -> dict[str, Any]:
    kind, end = row["kind"], _microseconds(row["time_s"])
    start = _microseconds(row["time_s"] - row["duration_s"]) if kind in ("compute", "abandon", "timeout") else end
    details = {key: value for key, value in row.items() if value is not None and key not in IN_THE_FRAME}
    name = {"timeout": "wait (timed out)", "drop": f"drop ({row['reason']})"}.get(kind, kind)
    entry = {"ph": "X", "name": name, "cat": kind, "ts": start, "dur": end - start, "args": details}
    if kind in ("send", "deliver", "drop"):  # An arrow joins a send to its end.
        entry |= {"bind_id": hex(process << 40 | row["message"]), "flow_out" if kind == "send" else "flow_in": True}
    return entry


def _microseconds(time_s: float) -> int:
    return round(time_s * 1e6)
