"""A run or a comparison as the terminal prints it."""

import textwrap
from typing import Any

import pandas as pd
from rich.cells import cell_len, chop_cells

from desim.views import formatting
from desim.views.folder.run_folder import RunFolder, unfinished_note
from desim.views.summary import (
    COST_COLUMNS,
    RESULT_COLUMNS,
    Column,
    algorithm_notes,
    cells,
    column_note,
    paragraphs,
    sample_notes,
)
from desim.views.tables.comparing import not_failed

WIDTH = 80
GAP = "  "
PRINTED = {
    "loss": formatting.number,
    "accuracy": formatting.percent,
    "regret": formatting.number,
    "epsilon": formatting.number,
    "time_s": formatting.duration,
    "bytes": formatting.size,
}
PRINTED_ROWS = 40


def run_text(run: RunFolder) -> str:
    """What ``desim scenario`` prints: the table, its notes, and the scenario's own description."""
    blocks = [] if run.status == "complete" else [_wrap(unfinished_note(run.info))]
    if len(run.summary):
        labels = list(run.summary["algorithm"])
        result, cost = cells(run.summary, RESULT_COLUMNS), cells(run.summary, COST_COLUMNS)
        label_width = max(map(cell_len, ["algorithm", *labels]))
        fits = label_width + sum(_width(*item) + len(GAP) for item in (result | cost).items()) <= WIDTH
        blocks += [_table(labels, part) for part in ([result | cost] if fits else [result, cost]) if part]
        blocks.append(_wrap(column_note(run.summary)))
    blocks.append("\n".join(_wrap(f"{label}: {note}", "  ") for label, note in algorithm_notes(run).items() if note))
    blocks.append("\n".join(map(_wrap, sample_notes(run))))
    blocks += map(_wrap, paragraphs(run.info))
    return "\n\n".join(block for block in blocks if block)


def comparison_text(summaries: pd.DataFrame, info: dict[str, Any]) -> str:
    """Means over seeds, or nothing if no run has ended."""
    ended = not_failed(summaries)
    if ended.empty:
        return ""
    # A knob may share its name with a result, as `loss` often does, so it keeps its prefix.
    keys = [*([f"knob_{name}" for name in info["grid"]] if info else ["variant"]), "algorithm"]
    ended = ended.assign(diverged=ended["status"] == "diverged").astype(dict.fromkeys(keys, object))
    grouped = ended.groupby(keys, sort=False, dropna=False)
    means = grouped[list(PRINTED)].mean().dropna(axis=1, how="all")
    table = grouped.size().to_frame("seeds").assign(**{name: means[name].map(PRINTED[name]) for name in means})
    if ended["diverged"].any():
        table["diverged"] = grouped["diverged"].sum()
    rest = f"\n... and {len(table) - PRINTED_ROWS} more" if len(table) > PRINTED_ROWS else ""
    return f"Means over seeds\n{table.reset_index().head(PRINTED_ROWS).to_string(index=False)}{rest}"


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
