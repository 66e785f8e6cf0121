"""Totals for each algorithm: traffic, the fate of messages, their age, and the use of time."""

from __future__ import annotations

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from desim.views import formatting, palette
from desim.views.plots.lines import LOG_RATIO, set_scale
from desim.views.plots.style import Request, text
from desim.views.run import Run
from desim.views.tables.intervals import over_seeds
from desim.views.tables.learning import NotMeasuredError

# Shades of one slate, so that no part of a bar can be taken for an algorithm.
DARK, MID, LIGHT = "#33445c", "#8fa0b8", "#d9e0ea"
MAX_AGE_BARS = 8


def traffic(request: Request) -> Axes:
    totals = pd.concat([_totals(member.run) for member in request.members], ignore_index=True)
    labels = request.present(totals)
    if not labels:
        raise NotMeasuredError("no message was sent")
    means = over_seeds(totals.assign(megabytes=totals["bytes"] / 1e6), ["algorithm"], "megabytes")
    means = means.set_index("algorithm").loc[labels]
    ax = _rows(request, labels)
    margins = (means["high"] - means["mean"]).fillna(0)
    colours = [request.colour(label) for label in labels]
    bars = ax.barh(range(len(labels)), means["mean"], 0.66, color=colours, xerr=margins if margins.any() else None)
    ax.bar_label(bars, [formatting.size(value * 1e6) for value in means["mean"]], padding=4)
    ax.set(xlabel="Traffic (MB)", xlim=(0, 1.32 * (means["mean"] + margins).max() or 1))
    set_scale(ax.xaxis, log=False)
    return ax


def delivery(request: Request) -> Axes:
    table = request.run.traffic().set_index("algorithm")
    parts = {"on time": table["delivered"] - table["late"], "late": table["late"], "lost": table["dropped"]}
    shares = pd.DataFrame(parts).div(table["messages"], axis=0)
    return stacked(request, shares, "Share of the messages sent", "no message was sent", percent=True)


def time(request: Request) -> Axes:
    means = request.run.time_use().groupby("algorithm")[["computing_s", "waiting_s", "down_s"]].mean()
    means.columns = pd.Index(["computing", "waiting", "down"])
    return stacked(request, means, "Simulated time (s), mean over clients", "no simulated time passed")


def staleness(request: Request) -> Axes:
    table = request.run.staleness()
    table = table[table["algorithm"].isin(list(request.positions))]
    if table.empty:
        raise NotMeasuredError("no message was late or reused")
    titles = {"reused": "Old messages used again", "late": "Messages that came late"}
    uses = [use for use in titles if use in set(table["use"])]
    labels = request.present(table)
    colours = {label: request.colour(label) for label in labels}
    axes = request.panels(len(uses), None if len(uses) == 1 else (3.9, 4.2))
    for use, ax in zip(uses, axes, strict=True):
        own = table[table["use"] == use]
        youngest = own["age"].min()
        oldest = min(own["age"].max(), youngest + MAX_AGE_BARS - 1)
        counts = own.assign(age=own["age"].clip(upper=oldest)).groupby(["algorithm", "age"], as_index=False).sum()
        ages = list(range(youngest, oldest + 1))
        sns.barplot(
            counts, x="age", y="messages", hue="algorithm", hue_order=request.present(own), order=ages,
            palette=colours, saturation=1, errorbar=None, legend=False, ax=ax,
        )  # fmt: skip
        pooled = "+" if own["age"].max() > oldest else ""
        ax.set_xticks(range(len(ages)), [*map(str, ages[:-1]), f"{oldest}{pooled}"])
        log = counts["messages"].max() > 5 * LOG_RATIO * counts["messages"].min()
        if log:
            ax.set(yscale="log", ylim=(0.5, 1.5 * counts["messages"].max()))
        ax.set(xlabel="Age (rounds)", ylabel="Messages" + (", log scale" if log else ""), title=titles[use])
        set_scale(ax.yaxis, log, whole=True)
    request.legend(axes[0], {label: Patch(color=colour) for label, colour in colours.items()})
    return axes[0]


def stacked(request: Request, table: pd.DataFrame, title: str, if_empty: str, *, percent: bool = False) -> Axes:
    """A bar per row of ``table``, which is indexed by label, in up to three parts."""
    labels = [label for label in request.positions if label in table.index]
    table = table.loc[labels]
    if not (table > 0).any(axis=None):
        raise NotMeasuredError(if_empty)
    ax, left, handles = _rows(request, labels), np.zeros(len(labels)), {}
    longest = table.sum(axis=1).max()
    write = (lambda share: f"{share:.0%}") if percent else formatting.number
    for part, colour in zip(table.columns, (DARK, MID, LIGHT), strict=False):
        bars = handles[part] = ax.barh(range(len(labels)), table[part], 0.66, left=left, color=colour)
        values = [write(value) if value > 0.07 * longest else "" for value in table[part]]
        ax.bar_label(bars, values, label_type="center", color="white" if colour == DARK else palette.INK)
        left = left + table[part].to_numpy()
    ax.set(xlabel=title, xlim=(0, longest * 1.02))
    if percent:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    request.legend(ax, handles)
    return ax


def _totals(run: Run) -> pd.DataFrame:
    return (run.summary if run.status == "complete" else run.traffic())[["algorithm", "bytes"]]


def _rows(request: Request, labels: list[str]) -> Axes:
    (ax,) = request.panels(1, (7.2, 1.2 + 0.5 * len(labels)))
    ax.set_yticks(range(len(labels)), [text(label, 24) for label in labels], color=palette.INK)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    return ax
