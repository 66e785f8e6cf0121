"""What each ε promises and against whom, and what an empty one means."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder
from desim.views.report.outcomes import named

SAME_EPSILON = 0.05  # Lost messages and skipped rounds move ε a little.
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
    groups: dict[tuple[str, str], dict[str, list[float]]] = {}
    for row in rows:
        # Each masked algorithm has a fallback ε of its own.
        key = _statement(row), row["algorithm"] * _is_masked(row["against"])
        groups.setdefault(key, {}).setdefault(row["algorithm"], []).append(row["epsilon_all_collude"])
    statements = []
    for (text, masked), own in sorted(groups.items(), key=lambda group: group[0][0] == NO_GUARANTEE):
        # A count at the end would seem to be of the whole list.
        some = {label: f" (in {len(own[label]):,} of {totals[label]:,} runs)" for label in own}
        some = {label: words for label, words in some.items() if len(own[label]) < totals[label]}
        who = [named([label]) + some.get(label, "") for label in dict.fromkeys([*some, *own])]
        if masked:
            left = own[masked]
            text += f" {'up to ' * (min(left) < max(left))}{formatting.number(max(left))}."
        statements.append((formatting.listing(who), text))
    private = any(pd.notna(row["epsilon"]) for row in rows)
    is_old = any(run.info["format_version"] == 1 for run in runs)
    return {"statements": statements, "notes": [BEYOND, *[FORMAT_1] * is_old] if private else []}


def differs(run: RunFolder) -> bool:
    """Whether those of its algorithms that have a result paid for different guarantees."""
    ended = run.summary[run.summary["loss"].notna()]
    unlike = len(set(map(_statement, ended.to_dict("records")))) > 1
    return unlike or bool(ended["epsilon"].max() > (1 + SAME_EPSILON) * ended["epsilon"].min())


def same(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    """Of two rows of summaries. One ε is another promise at another δ, or against fewer colluders."""
    if _statement(first) != _statement(second):
        return False
    return pd.isna(first["epsilon"]) or math.isclose(first["epsilon"], second["epsilon"], rel_tol=SAME_EPSILON)


def table_notes(summaries: pd.DataFrame) -> list[str]:
    """For a table that may be downloaded, and read without the page."""
    private = summaries[summaries["epsilon"].notna()]
    if private.empty:
        return []
    per = " or ".join(sorted(set(private["privacy_unit"].fillna("record"))))
    deltas = " or ".join(f"{delta:g}".replace("e-0", "e-") for delta in sorted(set(private["delta"].dropna())))
    sentences = [f"ε is per {per}{f', at δ={deltas}' * bool(deltas)}."]
    sentences += ["An empty ε means no guarantee."] * (len(private) < len(summaries))
    return [" ".join(sentences)]


def _is_masked(against: Any) -> bool:
    return bool(pd.notna(against) and against != "everyone")


def _statement(row: dict[Any, Any]) -> str:
    if pd.isna(row["epsilon"]):
        return NO_GUARANTEE
    unit = {"client": "all of one client's data"}.get(row["privacy_unit"], "one record")
    change = "replacing" if row["adjacency"] == "replace_one" else "adding or removing"
    terms = f"for {change} {unit}" + (f", at δ={row['delta']:g}".replace("e-0", "e-") if pd.notna(row["delta"]) else "")
    everyone = not _is_masked(row["against"])
    against = EVERYONE if everyone else f"{row['against']} only. If all other clients collude, ε is"
    if row["guarantee"] == "proved":
        return f"ε is proved, {terms}. It holds against {against}{'.' * everyone}"
    return f"ε is as published and not proved, {terms}. It is claimed against {against}{'.' * everyone}"
