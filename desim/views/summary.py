"""The summary table of a run, and the notes that explain it. The terminal and the report share both."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder, own_measures
from desim.views.tables.troubles import at_chance


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Any], str]  # from a row of the summary
    meaning: str = ""


def _share(part: str) -> Callable[[Any], str]:
    return lambda row: formatting.percent(row[part] / row["messages"]) if row["messages"] else formatting.MISSING


def _plain(name: str, write: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda row: write(row[name])


def _loss(row: Any) -> str:
    if row["status"] != "complete" and pd.isna(row["loss"]):
        return str(row["status"]).replace("_", " ")
    return formatting.number(row["loss"])


def _regret_per_round(row: Any) -> str:
    """Format 1 has only the total."""
    lacks = pd.isna(row["regret_per_round"]) and row["rounds"]
    return formatting.number(row["regret"] / row["rounds"] if lacks else row["regret_per_round"])


LOST = Column("lost", _share("lost"), "never arrived, apart from those under way at the end")
DROPPED = Column("lost", _share("dropped"), "never arrived")  # Format 1 does not count those apart.
CLIENTS_UP = Column("up", _plain("clients_up", formatting.count), "clients that were up at the end")
RESULT_COLUMNS = (
    Column("accuracy", _plain("accuracy", formatting.percent), "on the test set"),
    Column("own", _plain("own_accuracy", formatting.percent), "accuracy on each client's own held-out records"),
    Column("worst", _plain("worst_accuracy", formatting.percent), "the same, for the client that fares worst"),
    Column("loss", _loss, "on all clients' training data (lower is better)"),
    Column("regret/round", _regret_per_round, "loss above the best model's in a mean round, summed over clients"),
    Column("ε", _plain("epsilon", formatting.number), "the most privacy that any client spent (lower is more private)"),
)
COST_COLUMNS = (
    Column("rounds", _plain("rounds", formatting.count)),
    Column("time", _plain("time_s", formatting.duration), "simulated"),
    Column("sent", _plain("messages", formatting.count), "messages, counting each hop"),
    LOST,
    Column("late", _share("late"), "arrived after the wait for them ended"),
    Column("reused", _plain("reused", formatting.count), "times that an old message stood in for a missing one"),
    Column("traffic", _plain("bytes", formatting.size)),
)


def result_cells(run: RunFolder) -> dict[Column, list[str]]:
    own = [Column(name, _plain(name, formatting.number)) for name in own_measures(run)]
    some_down = (run.summary["clients_up"] < run.info["settings"]["clients"]).any()
    return _cells(run.summary, [*RESULT_COLUMNS, *own, *[CLIENTS_UP] * bool(some_down)])


def cost_cells(run: RunFolder) -> dict[Column, list[str]]:
    is_old = run.summary["lost"].isna().any()
    return _cells(run.summary, [DROPPED if is_old and column is LOST else column for column in COST_COLUMNS])


def _cells(summary: pd.DataFrame, columns: Iterable[Column]) -> dict[Column, list[str]]:
    """The text of each column that has something to say."""
    rows = summary.to_dict("records")
    texts = {column: [column.cell(row) for row in rows] for column in columns}
    return {column: text for column, text in texts.items() if set(text) - {formatting.MISSING}}


def column_note(run: RunFolder, shown: Iterable[Column]) -> str:
    served = run.info["format_version"] > 1 and any(entry["server"] for entry in run.info["algorithms"])
    whose = "those of a server's model, or else " if served else ""
    meanings = [f"{column.heading}: {column.meaning}." for column in shown if column.meaning]
    up = " that are up" if run.info["format_version"] > 1 else ""
    return " ".join([f"Results are {whose}means over the clients{up}.", *meanings])


def algorithm_notes(run: RunFolder) -> dict[str, str]:
    """For each label: what the algorithm is, and whatever a reader needs to make sense of its row."""
    rows = {row["algorithm"]: row for row in run.summary.to_dict("records")}
    guessing = at_chance(run)
    notes = {}
    for entry in run.info["algorithms"]:
        label, row = entry["label"], rows.get(entry["label"])
        sentences = [entry.get("description")]
        if label in guessing:
            sentences.append(f"At chance: the best blind guess scores {run.info['problem']['chance_accuracy']:.0%}")
        sentences += ["It did not end"] if row is None else [_ending(row, entry), _privacy(row)]
        sentences += [_liars(run, entry)]
        sentences += entry.get("notes") or []
        notes[label] = " ".join(_sentence(text) for text in sentences if text)
    return notes


def cautions(run: RunFolder) -> dict[str, str]:
    """For each label, without its description: why its row may not mean what it seems to."""
    entries, guessing = {entry["label"]: entry for entry in run.info["algorithms"]}, at_chance(run)
    notes = {}
    for row in run.summary.to_dict("records"):
        entry = entries[label := row["algorithm"]]
        sentences = ["At chance" * (label in guessing), _ending(row, entry)]
        sentences += ["Its ε is not proved"] if pd.notna(row["epsilon"]) and row["guarantee"] != "proved" else []
        sentences += entry["notes"]
        notes[label] = " ".join(_sentence(text) for text in sentences if text)
    return notes


def sample_notes(run: RunFolder) -> list[str]:
    """Wherever the measurements are of a sample or a stand-in."""
    notes = stand_in_notes([run])
    samples: dict[str, list[str]] = {}
    for entry in run.info["algorithms"]:
        evaluation = entry.get("evaluation") or {}
        measured, every = evaluation.get("clients"), evaluation.get("every") or 1
        measured = len(measured) if isinstance(measured, list) else measured
        liars = _lying_clients(run, entry)
        total, kind = run.info["settings"]["clients"] - liars, "honest clients" if liars else "clients"
        parts = [f"on {measured:,} of {total:,} {kind}"] if measured is not None and measured < total else []
        parts += [f"every {every:,} rounds"] if every > 1 else []
        samples.setdefault(", ".join(parts), []).append(entry["label"])
    for sample, labels in samples.items():
        if sample:
            whose = "Models" if len(samples) == 1 else f"Models of {formatting.listing(labels)}"
            notes.append(f"{whose} were measured {sample}.")
    records = (run.info.get("problem") or {}).get("loss_records")
    if records and records < run.clients["records"].sum():
        notes.append(f"Loss was measured on a sample of {records:,} training records.")
    return notes


def liar_notes(runs: Iterable[RunFolder]) -> list[str]:
    """For several runs, whose rows have no notes of their own."""
    lied = any(entry.get("liars") for run in runs for entry in run.info["algorithms"])
    return ["Where nodes lie, scores and ε are of the honest ones alone. Time and traffic count all."] * lied


def stand_in_notes(runs: Iterable[RunFolder]) -> list[str]:
    scaled = [run.info["settings"] for run in runs if "model_bytes" in run.info["settings"]]
    if not scaled:
        return []
    large, each, small = (
        formatting.listing(list(map(formatting.size, sorted(set(sizes)))))
        for sizes in zip(
            *((s["model_bytes"], s["parameter_bytes"], s["parameter_bytes"] * s["dimension"]) for s in scaled),
            strict=True,
        )
    )
    return [
        f"The model's size is a stand-in: times and traffic are for {large}, at {each} a parameter. "
        f"The model that learnt has {small}."
    ]


def paragraphs(info: dict[str, Any]) -> list[str]:
    """The scenario's docstring, a paragraph at a time."""
    description = (info.get("scenario") or {}).get("description") or ""
    return [" ".join(part.split()) for part in description.split("\n\n") if part.strip()]


def _ending(row: dict[Any, Any], entry: dict[str, Any]) -> str:
    if row["status"] == "diverged" and "health" not in entry:  # Format 1 has no note of it.
        return f"It diverged after round {formatting.count(row['rounds'])}; a smaller step may help"
    stops = {"time": "It was stopped at the time limit", "accuracy": "It was stopped at the target accuracy"}
    return stops.get(row["stopped_by"], "")


def _lying_clients(run: RunFolder, entry: dict[str, Any]) -> int:
    return sum(node < run.info["settings"]["clients"] for node in entry.get("liars") or ())


def _liars(run: RunFolder, entry: dict[str, Any]) -> str:
    clients = _lying_clients(run, entry)
    who = [f"{clients:,} of {run.info['settings']['clients']:,} clients"] * bool(clients)
    who += ["the server"] * (len(entry.get("liars") or ()) - clients)
    return f"Its results leave out the liars: {' and '.join(who)}" if who else ""


def _privacy(row: dict[Any, Any]) -> str:
    if pd.isna(row["epsilon"]):
        return ""
    terms = [f"per {row['privacy_unit']}"] if pd.notna(row["privacy_unit"]) else []
    terms += [f"at δ={row['delta']:g}".replace("e-0", "e-")] if pd.notna(row["delta"]) else []
    standing = {"proved": "proved", "as published": "as published, not proved"}.get(row["guarantee"], "no guarantee")
    if pd.isna(row["against"]) or row["against"] == "everyone":
        return f"Its ε is {' '.join(terms)} ({standing})"
    alone = formatting.number(row["epsilon_all_collude"])
    return f"Its ε is {' '.join(terms)} ({standing}), against {row['against']}. If all others collude, it is {alone}"


def _sentence(text: str) -> str:
    text = " ".join(text.split())
    return text if text.endswith((".", "!", "?")) else f"{text}."
