"""Figures that show each client or link."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from desim.errors import SettingError
from desim.views.plots import bars
from desim.views.plots.lines import set_scale
from desim.views.plots.style import Request, name_ticks, text
from desim.views.tables import learning
from desim.views.tables.missing import NotMeasuredError
from desim.views.tables.mixing import mixing as mixing_table
from desim.views.tables.scanning import node_names
from desim.views.tables.timing import time_use
from desim.views.tables.traffic import traffic

MAX_CLIENTS = 100  # More than this cannot be told apart along an axis.
MAX_CLASSES = 100


def split(request: Request) -> Axes:
    table = learning.split(request.run)
    if table.empty:
        raise NotMeasuredError("this run's problem has no classes to split")
    classes = sorted(set(table["label"]), key=lambda label: (len(label), label) if label.isdigit() else (99, label))
    shown = _first_clients(request)
    records = table[table["client"] < len(shown)].pivot_table("records", "label", "client", "sum")
    records = records.reindex(index=classes[:MAX_CLASSES], columns=range(len(shown))).fillna(0)
    (ax,) = request.panels(1, (7.2, min(4.2, 1.6 + 0.3 * len(classes))))
    image = _heatmap(ax, records.to_numpy(float), shown, list(records.index), records.max(axis=None))
    ax.figure.colorbar(image, ax=ax, label="Records", ticks=ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ylabel = "Class" if len(classes) <= MAX_CLASSES else f"Class (the first {MAX_CLASSES} of {len(classes):,})"
    ax.set(xlabel=_client_title(request), ylabel=ylabel)
    return ax


def mixing(request: Request) -> Axes:
    """Nominal and achieved weight matrices; on a large network, their totals for the first clients."""
    shown = _first_clients(request)
    table = mixing_table(request.run, range(len(shown)))
    labels = request.present(table)
    if not labels:
        raise NotMeasuredError("none of these algorithms mixes with its neighbours")
    links = table[table["src"] != table["dst"]]
    if len(shown) < len(request.run.clients):
        sums = links.groupby("algorithm")[["nominal", "fresh", "reused"]].sum()
        shares = sums[["fresh", "reused"]].div(sums["nominal"], axis=0)
        shares["skipped"] = (1 - shares.sum(axis=1)).clip(lower=0)
        title = f"Share of the weight meant for neighbours (first {len(shown)} clients)"
        return bars.stacked(request, shares, title, "these clients have no neighbours", percent=True)

    panels: dict[str, np.ndarray] = {}
    apart = {entry["label"] for entry in request.run.info["algorithms"] if entry.get("network")}
    for label in labels:
        own = links[links["algorithm"] == label]
        shared = " shares" * bool((own["by"] == "shares").any())
        nominal = f"{text(label, 28)}\nnominal{shared}" if label in apart else f"Nominal{shared}"
        panels.setdefault(nominal, _matrix(own, "nominal", len(shown)))
        fresh, reused = own[["fresh", "reused"]].sum() / (own["nominal"].sum() or 1)
        panels[f"{text(label, 28)}\n{fresh:.0%} fresh, {reused:.0%} {'later' if shared else 'reused'}"] = _matrix(
            own, "achieved", len(shown)
        )
    return _matrices(request, panels, shown, "Mean weight")


def links(request: Request) -> Axes:
    if len(request.run.clients) > MAX_CLIENTS:
        raise SettingError(f'more than {MAX_CLIENTS} clients are too many to draw by link; use run.traffic("link")')
    table = traffic(request.run, "link")
    table["megabytes"] = table["bytes"] / 1e6
    if not (labels := request.present(table)):
        raise NotMeasuredError("no message was sent")
    nodes = max(len(request.run.clients), table[["src", "dst"]].max(axis=None) + 1)  # one more with a server
    names = list(node_names(request.run).values())[:nodes]
    panels = {text(label, 28): _matrix(table[table["algorithm"] == label], "megabytes", len(names)) for label in labels}
    return _matrices(request, panels, names, "Traffic (MB)")


def client_traffic(request: Request) -> Axes:
    table = traffic(request.run, "client")
    if not (labels := request.present(table)):
        raise NotMeasuredError("no message was sent")
    shown, server = _first_clients(request), len(request.run.clients)
    nodes = [*range(len(shown)), *([server] if (table["client"] == server).any() else [])]
    axes = request.panels(len(labels), sharey=True)
    for label, ax in zip(labels, axes, strict=True):
        own = table[table["algorithm"] == label].set_index("client")[["bytes", "received_bytes"]]
        sent, received = (own.reindex(nodes, fill_value=0) / 1e6).to_numpy().T
        ax.bar(range(len(nodes)), sent, color=request.colour(label), linewidth=0)
        ax.bar(range(len(nodes)), received, bottom=sent, color=request.colour(label), alpha=0.45, linewidth=0)
        _client_axis(request, ax, label, [*shown, "server"][: len(nodes)], "Traffic (MB)")
    request.legend(axes[0], {"sent": Patch(color=bars.DARK), "received": Patch(color=bars.DARK, alpha=0.45)})
    return axes[0]


def client_time(request: Request) -> Axes:
    table, shown = time_use(request.run), _first_clients(request)
    labels, handles = request.present(table), {}
    axes = request.panels(len(labels), sharey=True)
    for label, ax in zip(labels, axes, strict=True):
        own, bottom = table[table["algorithm"] == label].head(len(shown)), np.zeros(len(shown))
        for part, colour in {"computing": bars.DARK, "waiting": bars.MID, "down": bars.LIGHT}.items():
            handles[part] = ax.bar(range(len(shown)), own[f"{part}_s"], bottom=bottom, color=colour, linewidth=0)
            bottom = bottom + own[f"{part}_s"].to_numpy()
        _client_axis(request, ax, label, shown, "Simulated time (s)")
    request.legend(axes[0], handles)
    return axes[0]


def client_regret(request: Request) -> Axes:
    table = learning.regret(request.run)
    if not (labels := request.present(table)):
        raise NotMeasuredError("none of these algorithms has a regret")
    axes = request.panels(len(labels))
    for label, ax in zip(labels, axes, strict=True):
        own = table[(table["algorithm"] == label) & (table["regret"].abs() < 1e100)]
        paths = [rows[["round", "regret"]].to_numpy() for _, rows in own.groupby("client")]
        ax.add_collection(LineCollection(paths, color=request.colour(label), alpha=0.5, linewidth=1))
        ax.autoscale()
        ax.set(xlabel="Round", ylabel="Each client's regret so far", title=text(label, 30))
        set_scale(ax.xaxis, log=False, whole=True)
        set_scale(ax.yaxis, log=False)
    return axes[0]


def _first_clients(request: Request) -> list[str]:
    return list(request.run.clients["site"][:MAX_CLIENTS])


def _client_title(request: Request) -> str:
    total = len(request.run.clients)
    return "Client" if total <= MAX_CLIENTS else f"Client (the first {MAX_CLIENTS} of {total:,})"


def _client_axis(request: Request, ax: Axes, label: str, names: list[str], ylabel: str) -> None:
    ax.set(xlabel=_client_title(request), ylabel=ylabel, title=text(label, 30))
    ax.grid(axis="x", visible=False)
    name_ticks(ax.xaxis, names)


def _matrix(table: pd.DataFrame, column: str, size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[table["dst"], table["src"]] = table[column]
    return matrix


def _matrices(request: Request, panels: dict[str, np.ndarray], names: list[str], meaning: str) -> Axes:
    axes = request.panels(len(panels), (3.9, 3.6) if len(panels) > 1 else (5.6, 4.2))
    largest = max(matrix.max() for matrix in panels.values())
    for (title, matrix), ax in zip(panels.items(), axes, strict=True):
        image = _heatmap(ax, matrix, names, names, largest)
        ax.set(xlabel="Sender", ylabel="Receiver")
        ax.set_title(title, fontsize=0.95 * mpl.rcParams["font.size"])
    axes[0].figure.colorbar(image, ax=axes, label=meaning, shrink=0.8, aspect=30)
    return axes[0]


def _heatmap(ax: Axes, values: np.ndarray, columns: list[str], rows: list[str], largest: Any) -> Any:
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=largest or 1, aspect="auto", interpolation="none")
    ax.grid(visible=False)
    name_ticks(ax.xaxis, columns)
    name_ticks(ax.yaxis, rows)
    return image
