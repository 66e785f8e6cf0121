"""Horizontal bars, one for each algorithm."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from desim.views import formatting, palette
from desim.views.plots.style import Request, text
from desim.views.tables.missing import NotMeasuredError

# Shades of one slate, so that no part of a bar can be taken for an algorithm.
DARK, MID, LIGHT, FAINT = "#33445c", "#8fa0b8", "#d9e0ea", "#f1ede2"


def stacked(request: Request, table: pd.DataFrame, title: str, if_empty: str, *, percent: bool = False) -> Axes:
    """A bar per row of ``table``, which is indexed by label, in up to four parts."""
    labels = [label for label in request.positions if label in table.index]
    table = table.loc[labels]
    if not (table > 0).any(axis=None):
        raise NotMeasuredError(if_empty)
    ax, left, handles = rows(request, labels), np.zeros(len(labels)), {}
    longest = table.sum(axis=1).max()
    write = (lambda share: f"{share:.0%}") if percent else formatting.number
    for part, colour in zip(table.columns, (DARK, MID, LIGHT, FAINT), strict=False):
        bars = handles[part] = ax.barh(range(len(labels)), table[part], 0.66, left=left, color=colour)
        values = [write(value) if value > 0.07 * longest else "" for value in table[part]]
        ax.bar_label(bars, values, label_type="center", color="white" if colour == DARK else palette.INK)
        left = left + table[part].to_numpy()
    ax.set(xlabel=title, xlim=(0, longest * 1.02))
    if percent:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    request.legend(ax, handles)
    return ax


def rows(request: Request, labels: list[str]) -> Axes:
    (ax,) = request.panels(1, (7.2, 1.2 + 0.5 * len(labels)))
    ax.set_yticks(range(len(labels)), [text(label, 24) for label in labels], color=palette.INK)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    return ax
