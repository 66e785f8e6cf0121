"""What each ε promises and against whom, and what an empty one means."""

from __future__ import annotations

from typing import Any

import pandas as pd

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder

NO_GUARANTEE = (
    "No privacy guarantee, against anyone. An empty ε is not zero: it means that nothing bounds what the messages "
    "reveal about a client's records."
)
EVERYONE = "everyone: an eavesdropper on all links, a server, and all other clients together"
BEYOND = "No ε covers this page, the trace, or settings that were tuned on the data."
FORMAT_1 = (
    "Format 1 does not say how the data was prepared, and its proofs do not hold for a table that was standardized. "
    "Its ε is too small after stop_accuracy or with clipping of whole models."
)


def guarantees(runs: list[RunFolder]) -> dict[str, Any]:
    """Each statement with the algorithms that it is true of, and the notes that go with them all."""
    rows = [row for run in runs for row in run.summary.to_dict("records")]
    totals = pd.Series([row["algorithm"] for row in rows]).value_counts()
    groups: dict[str, dict[str, list[float]]] = {}
    for row in rows:
        groups.setdefault(_statement(row), {}).setdefault(row["algorithm"], []).append(row["epsilon_all_collude"])
    statements = []
    for text, own in sorted(groups.items(), key=lambda group: group[0] == NO_GUARANTEE):
        who = [
            label if len(found) == totals[label] else f"{label} (in {len(found):,} of {totals[label]:,} runs)"
            for label, found in own.items()
        ]
        if text.endswith("ε is"):
            left = [epsilon for found in own.values() for epsilon in found]
            text += f" {'up to ' * (min(left) < max(left))}{formatting.number(max(left))}."
        statements.append((formatting.listing(who), text))
    private = any(pd.notna(row["epsilon"]) for row in rows)
    is_old = any(run.info["format_version"] == 1 for run in runs)
    return {"statements": statements, "notes": [BEYOND, *[FORMAT_1] * is_old] if private else []}


def _statement(row: dict[Any, Any]) -> str:
    if pd.isna(row["epsilon"]):
        return NO_GUARANTEE
    unit = {"client": "all of one client's data"}.get(row["privacy_unit"], "one record")
    change = "replacing" if row["adjacency"] == "replace_one" else "adding or removing"
    terms = f"for {change} {unit}" + (f", at δ={row['delta']:g}".replace("e-0", "e-") if pd.notna(row["delta"]) else "")
    everyone = pd.isna(row["against"]) or row["against"] == "everyone"
    against = EVERYONE if everyone else f"{row['against']} only. If all other clients collude, ε is"
    if row["guarantee"] == "proved":
        return f"ε is proved, {terms}. It holds against {against}{'.' * everyone}"
    return f"ε is as published and not proved, {terms}. It is claimed against {against}{'.' * everyone}"
