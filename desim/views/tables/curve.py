"""The result over time. A run stores it; what it did not store is worked out from its metrics, by the same rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.errors import SettingError
from desim.measure.curve import Curve, meets
from desim.trace import schema
from desim.trace.folder import scan, schema_of
from desim.views.folder.run_folder import RunFolder
from desim.views.tables.missing import NEEDS, NotMeasuredError
from desim.views.tables.scanning import of_kind, rows
from desim.views.tables.spending import largest_epsilon
from desim.views.tables.timing import GOES_DOWN

_POINTS_AT_ONCE = 2**12
_SAME_TIME = 1 + 1e-12  # A mean of equal times can be rounded below them.


def curve(run: RunFolder) -> pd.DataFrame:
    wanted = schema_of(run, "curve")
    parts = [part for label in run.labels for part in _parts(run, label, wanted.names)]
    return pa.concat_tables(parts or [wanted.empty_table()]).to_pandas()


def at_times(run: RunFolder, label: str, times_s: np.ndarray, column: str) -> np.ndarray:
    """The value that held at each time, of a column of the curve or of the metrics."""
    values = np.full(len(times_s), np.nan)
    if column in schema_of(run, "curve").names:
        points: Any = _parts(run, label, ["time_s", column])
    else:
        points = [_from_metrics(run, label, [column])]
    for part in points:
        latest = np.searchsorted(np.asarray(part["time_s"]), times_s * _SAME_TIME, side="right") - 1
        values[latest >= 0] = np.asarray(part[column], dtype=float)[latest[latest >= 0]]
    return largest_epsilon(run, label, "time_s", times_s * _SAME_TIME, values) if column == "epsilon" else values


def to_target(run: RunFolder, accuracy: float | None, loss: float | None) -> pd.DataFrame:
    if (accuracy is None) == (loss is None):
        raise SettingError("give one target: to_target(accuracy=0.9) or to_target(loss=0.5)")
    if accuracy is None:
        column, target = "loss", checks.finite("loss", loss)
    else:
        column, target = "accuracy", checks.probability("accuracy", accuracy)
    counts, results, measured = ["round", "bytes", "gradients"], [], False
    for label in run.labels:
        result = {"algorithm": label, "reached": False}
        for part in _parts(run, label, ["time_s", column, *counts]):
            measured |= part[column].null_count < len(part)
            if (met := meets(column, part[column].to_numpy(), target)).any():
                result |= part.slice(met.argmax(), 1).to_pylist()[0] | {"reached": True}
                break
        results.append(result)
    if column == "accuracy" and not measured:
        raise NotMeasuredError(f"this run has no accuracy; give a target for the loss. {NEEDS['accuracy']}")
    table = pd.DataFrame(results, columns=["algorithm", "reached", "round", "time_s", "bytes", "gradients"])
    return table.astype({"time_s": float} | dict.fromkeys(counts, "Int64"))


def _parts(run: RunFolder, label: str, columns: list[str]) -> Iterator[pa.Table]:
    stored = False
    for batch in scan(run, "curve", columns, pc.field("algorithm") == label):
        stored = True
        yield pa.table(batch)
    if not stored:  # Format 1, or a run that was killed.
        wanted = schema_of(run, "curve")
        points = _from_metrics(run, label, [name for name in wanted.names if name in _measured(run)])
        points["algorithm"] = [label] * len(points["time_s"])
        if "bytes" in columns:
            points["bytes"] = _sent_bytes(run, label, points["time_s"])
        yield schema.table(wanted, points).select(columns)


def _measured(run: RunFolder) -> list[str]:
    names = schema_of(run, "metrics").names
    return names[names.index("time_s") + 1 :]


def _from_metrics(run: RunFolder, label: str, names: Sequence[str]) -> dict[str, Any]:
    """Nothing says what the initial model scored, so a client counts from its first row."""
    own, server = pc.field("algorithm") == label, len(run.clients)
    sources = ["regret" if name == "regret_per_round" else name for name in names]
    reports = pd.concat(
        rows(run, table, ["time_s", "client", "round", *sources], own) for table in ("metrics", "server_metrics")
    )
    if "regret_per_round" in names:
        reports["regret_per_round"] = reports["regret"] / reports["round"]
    changes = rows(run, "events", ["time_s", "client", "kind"], own & of_kind(*GOES_DOWN, "recover"))
    ends_s = run.summary.loc[run.summary["algorithm"] == label, "time_s"].to_numpy()
    changes = changes[(changes["client"] < server) & (changes["time_s"] <= ends_s.min(initial=np.inf))]
    if "epsilon" in names:  # What a client has spent stays spent when it is down.
        changes = changes[:0]
    told = pd.concat([reports.sort_values("round", kind="stable"), changes]).sort_values("time_s", kind="stable")
    times_s = np.union1d(told["time_s"], ends_s)
    ends = np.searchsorted(told["time_s"], times_s, side="right")

    result = Curve(server, run.info["algorithms"][run.labels.index(label)]["evaluation"]["clients"], {})
    nodes, kinds, values = told["client"].tolist(), told["kind"].tolist(), told[list(names)].to_numpy(float)
    parts = []
    for first, last in zip([0, *ends], ends, strict=False):
        for row in range(first, last):
            if isinstance(kinds[row], str):
                result.set_up(nodes[row], kinds[row] == "recover")
            else:
                result.report(nodes[row], dict(zip(names, values[row].tolist(), strict=True)))
        result.mark()
        if len(result) >= _POINTS_AT_ONCE:
            parts.append(result.take(names))
    parts.append(result.take(names))
    rounds = np.maximum.accumulate(np.append(0, told["round"].fillna(0).to_numpy("int64")))[ends]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return columns | {"time_s": times_s, "round": rounds}


def _sent_bytes(run: RunFolder, label: str, times_s: np.ndarray) -> np.ndarray:
    """The last point takes in what relays sent after it."""
    sent = np.zeros(max(1, len(times_s)), dtype=np.int64)
    for batch in scan(run, "events", ["time_s", "bytes"], (pc.field("algorithm") == label) & of_kind("send")):
        np.add.at(sent, np.searchsorted(times_s[:-1], batch["time_s"].to_numpy()), batch["bytes"].to_numpy())
    return sent.cumsum()[: len(times_s)]
