"""What lasts a while in the replay: partitions, lying, and long transfers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

LONG_ROUNDS = 0.2  # A flight that takes less of a mean round is too short to watch.


def partitions(changes: pd.DataFrame, never_s: float) -> list[dict[str, Any]]:
    """From `partition` and `heal` rows with a `node`. Format 1 does not number sides, so their times must tell."""
    begun: dict[tuple[Any, ...], list[list[Any]]] = {}
    spells = []
    for row in changes.fillna({"side": -1}).itertuples():
        key = (row.side, row.reason, row.node)
        if row.kind == "partition":
            spells.append([*key, row.time_s, never_s])
            begun.setdefault(key, []).append(spells[-1])
        elif begun.get(key):
            begun[key].pop(0)[-1] = row.time_s
    sides: dict[tuple[Any, ...], list[Any]] = {}
    for side, reason, node, start_s, end_s in spells:
        sides.setdefault((side, reason, start_s, end_s), []).append(node)
    return [
        {"nodes": nodes, "oneWay": reason == "outgoing", "startS": start_s, "endS": end_s}
        for (_, reason, start_s, end_s), nodes in sides.items()
    ]


def lies(changes: pd.DataFrame) -> dict[str, list[Any]]:
    """From `lying` and `truthful` rows with a `node`: the attack from each time on, or an empty one."""
    attacks = changes["reason"].where(changes["kind"] == "lying", "")
    return {"t": list(changes["time_s"].round(6)), "node": changes["node"].tolist(), "attack": list(attacks)}


def transfers(messages: pd.DataFrame, round_s: float) -> list[int]:
    """The rows whose flight is long, and more for their size than for the distance.

    Only a delivery says how its time was spent, so any other message is judged by the delivered ones of its size.
    """
    flights_s = messages["end_s"] - messages["time_s"]
    share = (messages["sending_s"] / flights_s).astype(float)
    share = share.fillna(share.groupby(messages["bytes"]).transform("median"))
    return np.flatnonzero((share >= 0.5) & ~(flights_s < LONG_ROUNDS * round_s)).tolist()
