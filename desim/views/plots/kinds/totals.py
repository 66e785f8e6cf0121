"""Totals for each algorithm: traffic, the fate of messages, their age, and the use of time."""

from __future__ import annotations

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from desim.errors import SettingError
from desim.views import formatting
from desim.views.folder.run_folder import RunFolder
from desim.views.plots import curves
from desim.views.plots.bars import rows, stacked
from desim.views.plots.lines import LOG_RATIO, set_scale
from desim.views.plots.measures import TIME, TRAFFIC
from desim.views.plots.style import Request
from desim.views.tables import traffic as traffic_tables
from desim.views.tables.intervals import over_seeds
from desim.views.tables.missing import NotMeasuredError
from desim.views.tables.timing import time_use

MAX_AGE_BARS = 8


def traffic(request: Request) -> Axes:
    """A bar per algorithm; or a curve, if there is an ``x`` or more than one variant."""
    if request.x is not None or curves.chosen_knob(request) or len({m.variant for m in request.members}) > 1:
        return curves.curve(request, TRAFFIC)
    totals = pd.concat([_totals(member.run) for member in request.members], ignore_index=True)
    labels = request.present(totals)
    if not labels:
        raise NotMeasuredError("no message was sent")
    means = over_seeds(totals.assign(megabytes=totals["bytes"] / 1e6), ["algorithm"], "megabytes")
    means = means.set_index("algorithm").loc[labels]
    ax = rows(request, labels)
    margins = (means["high"] - means["mean"]).fillna(0)
    colours = [request.colour(label) for label in labels]
    bars = ax.barh(range(len(labels)), means["mean"], 0.66, color=colours, xerr=margins if margins.any() else None)
    ax.bar_label(bars, [formatting.size(value * 1e6) for value in means["mean"]], padding=4)
    ax.set(xlabel="Traffic (MB)", xlim=(0, 1.32 * (means["mean"] + margins).max() or 1))
    set_scale(ax.xaxis, log=False)
    return ax


def delivery(request: Request) -> Axes:
    run = request.run
    summed_up = run.status == "complete" and run.info["format_version"] > 1
    table = (run.summary.query("messages > 0") if summed_up else traffic_tables.traffic(run)).set_index("algorithm")
    delivered = table["messages"] - table["dropped"] if summed_up else table["delivered"]
    parts = {"on time": delivered - table["late"], "late": table["late"], "lost": table["lost"]}
    if (cut_off := table["dropped"] - table["lost"]).any():
        parts["cut off by the end"] = cut_off
    shares = pd.DataFrame(parts).div(table["messages"], axis=0)
    return stacked(request, shares, "Share of the messages sent", "no message was sent", percent=True)


def time(request: Request) -> Axes:
    """Where one run's time went; or, for several runs, a curve of how long they took."""
    if len(request.members) > 1:
        return curves.curve(request, TIME)
    if request.x is not None:
        raise SettingError("the time plot takes no x")
    means = time_use(request.run).groupby("algorithm")[["computing_s", "waiting_s", "down_s"]].mean()
    means.columns = pd.Index(["computing", "waiting", "down"])
    return stacked(request, means, "Simulated time (s), mean over clients", "no simulated time passed")


def staleness(request: Request) -> Axes:
    table = traffic_tables.staleness(request.run)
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


def _totals(run: RunFolder) -> pd.DataFrame:
    return (run.summary if run.status == "complete" else traffic_tables.traffic(run))[["algorithm", "bytes"]]
