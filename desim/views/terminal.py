"""A run or a comparison as the terminal prints it."""

import sys
import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich.cells import cell_len, chop_cells

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder, unfinished_note
from desim.views.summary import (
    Column,
    algorithm_notes,
    cautions,
    column_note,
    cost_cells,
    paragraphs,
    result_cells,
    sample_notes,
)
from desim.views.tables import waits
from desim.views.tables.comparing import epsilon_terms, not_failed, own_measures

WIDTH = 80
LABEL_ROOM = 16
GAP = "  "
PRINTED = {
    "loss": formatting.number,
    "accuracy": formatting.percent,
    "own_accuracy": formatting.percent,
    "worst_accuracy": formatting.percent,
    "regret_per_round": formatting.number,
    "clients_up": formatting.number,
    "epsilon": formatting.number,
    "time_s": formatting.duration,
    "bytes": formatting.size,
}
PRINTED_ROWS = 40
WAITS_FOLLOWED = 20_000  # Of each algorithm, so that printing a long run takes no time.
BRIEF_COSTS = ("time", "lost", "traffic")


def run_text(run: RunFolder) -> str:
    """What ``desim scenario`` prints: the table, its notes, and the scenario's own description."""
    if run.info.get("conclusion"):
        return _brief_text(run)
    blocks = [] if run.status == "complete" else [_wrap(unfinished_note(run.info))]
    if len(run.summary):
        result, cost = result_cells(run), cost_cells(run)
        blocks += [*_tables(run, result, cost), _wrap(column_note(run, result | cost))]
    blocks.append("\n".join(_wrap(f"{label}: {note}", "  ") for label, note in algorithm_notes(run).items() if note))
    blocks.append("\n".join(map(_wrap, sample_notes(run))))
    blocks.append("\n".join(_wrap(line, "  ") for line in _bottlenecks(run)))
    blocks += map(_wrap, paragraphs(run.info))
    return _printable("\n\n".join(block for block in blocks if block))


def _brief_text(run: RunFolder) -> str:
    """For a scenario that draws its own conclusion, which the notes would push off the screen."""
    cut_short = (run.summary["rounds"] != run.info["settings"]["rounds"]).any()
    shown = (*BRIEF_COSTS, *["rounds"] * bool(cut_short))
    cost = {column: texts for column, texts in cost_cells(run).items() if column.heading in shown}
    notes = [*(f"{label}: {note}" for label, note in cautions(run).items() if note), *sample_notes(run)]
    table = "\n\n".join(_tables(run, result_cells(run), cost))
    blocks = [[table, *(_wrap(note, "  ") for note in notes)], [_wrap(line, "  ") for line in run.info["conclusion"]]]
    return _printable("\n\n".join(map("\n".join, blocks)))


def _tables(run: RunFolder, result: dict[Column, list[str]], cost: dict[Column, list[str]]) -> list[str]:
    labels = list(run.summary["algorithm"])
    label_width = max(map(cell_len, ["algorithm", *labels]))
    fits = label_width + sum(_width(*item) + len(GAP) for item in (result | cost).items()) <= WIDTH
    return [_table(labels, part) for part in ([result | cost] if fits else [*_narrow(result), cost]) if part]


def comparison_text(summaries: pd.DataFrame, info: dict[str, Any], notes: Iterable[str] = ()) -> str:
    """Means over seeds, or nothing if no run has ended."""
    ended = not_failed(summaries)
    if ended.empty:
        return ""
    # A knob may share its name with a result, as `loss` often does, so it keeps its prefix.
    keys = [*([f"knob_{name}" for name in info["grid"]] if info else ["variant"]), "algorithm"]
    if not info and (ended["variant"] == "").all():  # After `best`, only each algorithm's chosen knobs differ.
        keys = [*(name for name in ended if name.startswith("knob_")), "algorithm"]
    printed = PRINTED | dict.fromkeys(own_measures(ended), formatting.number)
    if ended["clients_up"].nunique() < 2:
        del printed["clients_up"]
    grouped = ended.astype(dict.fromkeys(keys, object)).groupby(keys, sort=False, dropna=False)
    means = grouped[list(printed)].mean().dropna(axis=1, how="all")
    table = grouped.size().to_frame("seeds").assign(**{name: means[name].map(printed[name]) for name in means})
    if "epsilon" in table:
        table["epsilon"] += grouped[["epsilon", "guarantee", "against"]].apply(epsilon_terms).to_numpy()
    for status in ("diverged", "all_down"):
        if (ended["status"] == status).any():
            table[status] = grouped["status"].agg(lambda statuses, status=status: (statuses == status).sum())
    rest = f"\n... and {len(table) - PRINTED_ROWS} more" if len(table) > PRINTED_ROWS else ""
    rest += "".join(f"\n\n{_wrap(note)}" for note in notes)
    return _printable(f"Means over seeds\n{table.reset_index().head(PRINTED_ROWS).to_string(index=False)}{rest}")


def _printable(text: str) -> str:
    """Windows' cp1252 has no ε, and `print(run)` must not fail for that."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not "ε".encode(encoding, "ignore"):
        text = text.replace("ε", "eps").replace("δ", "delta")
    return text.encode(encoding, "replace").decode(encoding)


def _bottlenecks(run: RunFolder) -> list[str]:
    links, cut_short = waits.by_link(run, WAITS_FOLLOWED), waits.with_more_than(run, WAITS_FOLLOWED)
    lines = []
    for label, own in links[links["waited_s"] > 0].groupby("algorithm", sort=False):
        link, sender = waits.worst(own)
        lines.append(
            f"{label}: link {link.name} ({link.share:.0%}, most of all {waits.PART_NAMES[link.part]}), "
            f"sender {sender.name} ({sender.share:.0%})"
            + (f", in its first {WAITS_FOLLOWED:,} waits." if label in cut_short else ".")
        )
    return lines and ["The largest causes of waiting, from run.waits():", *lines]


def _narrow(columns: dict[Column, list[str]]) -> list[dict[Column, list[str]]]:
    """The user's measures can be too many for one table."""
    parts: list[dict[Column, list[str]]] = [{}]
    for column, texts in columns.items():
        if sum(_width(*item) + len(GAP) for item in [*parts[-1].items(), (column, texts)]) > WIDTH - LABEL_ROOM:
            parts.append({})
        parts[-1][column] = texts
    return parts


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _width(column: Column, texts: list[str]) -> int:
    return max(map(len, [column.heading, *texts]))


def _table(labels: list[str], columns: dict[Column, list[str]]) -> str:
    widths = [_width(*item) for item in columns.items()]
    room = WIDTH - sum(width + len(GAP) for width in widths)
    label_width = min(room, max(map(cell_len, ["algorithm", *labels])))

    def lines(label: str, texts: Any) -> list[str]:
        numbers = "".join(GAP + text.rjust(width) for text, width in zip(texts, widths, strict=True))
        if cell_len(label) > label_width:  # A long label goes above its numbers: cut short, two could look alike.
            return [*chop_cells(label, WIDTH), " " * label_width + numbers]
        return [label + " " * (label_width - cell_len(label)) + numbers]

    header = lines("algorithm", [column.heading for column in columns])
    body = [line for label, *texts in zip(labels, *columns.values(), strict=True) for line in lines(label, texts)]
    return "\n".join([*header, "-" * len(header[-1]), *body])
