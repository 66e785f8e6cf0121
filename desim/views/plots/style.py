"""The look that all figures share."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from desim.errors import SettingError
from desim.views import formatting, palette
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member

MARKERS = "osDPXph*d8"  # No triangles: they mark a line that has left the scale.
DASHES = ("-", "--", ":", "-.")
SINGLE_PANEL_IN = (7.2, 4.2)
MAX_TICK_LABELS = 25
SCREEN_PT, PRINT_PT = 11.04, 8.0  # The size of an axis's label.


class Picture(Figure):
    """A figure that Jupyter shows without pyplot, whose global state a library should leave alone."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


@dataclass
class Request:
    """What to draw, and where."""

    members: list[Member]
    positions: dict[str, int]  # of the algorithms to draw, by label
    x: str | None = None
    ax: Axes | None = None
    width_in: float | None = None

    @property
    def run(self) -> RunFolder:
        return self.members[0].run

    def colour(self, label: str) -> str:
        return palette.colour(self.positions[label])

    def line(self, label: str) -> dict[str, Any]:
        """Markers tell lines apart in grey, and dashes do once the colours run out."""
        lap, place = divmod(self.positions[label], len(palette.COLOURS))
        return {"color": self.colour(label), "marker": MARKERS[place], "linestyle": DASHES[lap % len(DASHES)]}

    def present(self, table: Any) -> list[str]:
        """The labels to draw that have rows in ``table``."""
        found = set(table["algorithm"])
        return [label for label in self.positions if label in found]

    def panels(self, count: int = 1, size_in: tuple[float, float] | None = None, **shared: Any) -> list[Axes]:
        """Axes for ``count`` panels in a grid, each of ``size_in``."""
        if self.ax is not None:
            if count > 1:
                raise SettingError(f"this figure has {count} panels, so it cannot be drawn on one ax")
            return [self.ax]
        columns = count if count <= 3 else 2 if count == 4 else 3
        rows = math.ceil(count / columns)
        width, height = size_in or (SINGLE_PANEL_IN if count == 1 else (4.0, 3.2))
        if self.width_in is not None:
            # Text shrinks less than the panel does, and needs room of its own.
            scale = self.width_in / (width * columns)
            width, height = width * scale, height * scale + 0.4 * max(0.0, 1 - scale)
        figure = Picture(figsize=(width * columns, height * rows + 0.4 * _type_scale()), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
        for index in range(count, len(axes)):
            axes[index].remove()
            axes[index - columns].tick_params(labelbottom=True)
        return axes[:count]

    def legend(self, ax: Axes, handles: dict[str, Any]) -> None:
        """Outside the axes, where it covers no data."""
        if self.ax is None:
            legend_below(ax.figure, handles)
        else:
            ax.legend(handles.values(), map(text, handles), loc="upper left", bbox_to_anchor=(1.01, 1))


@contextmanager
def theme(*, for_print: bool = False) -> Iterator[None]:
    colours = {"text.color": palette.INK, "axes.labelcolor": palette.INK, "grid.color": palette.GRID}
    colours |= {"axes.edgecolor": "#aab2bd", "xtick.color": palette.MUTED, "ytick.color": palette.MUTED}
    rest = {
        "font.sans-serif": ["DejaVu Sans"],  # Ships with matplotlib and has Greek, so figures match everywhere.
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "legend.frameon": False,
        "lines.linewidth": 1.2 if for_print else 2.0,
        "lines.markersize": 4.0 if for_print else 6.5,
        "text.usetex": False,
    }
    # seaborn's own text is 9.6 points for a paper and 12 for a notebook.
    sizes = (
        sns.plotting_context("paper", PRINT_PT / 9.6) if for_print else sns.plotting_context("notebook", SCREEN_PT / 12)
    )
    settings: Any = {**sns.axes_style("whitegrid"), **sizes, **colours, **rest}
    with mpl.rc_context(settings):
        yield


def text(label: Any, width: int = 48) -> str:
    """A user's words as matplotlib must be given them: no mathematics, and no underscore that hides a legend entry."""
    wrapped = textwrap.fill(str(label), width).replace("$", r"\$")
    return f" {wrapped}" if wrapped.startswith("_") else wrapped


def legend_below(figure: Any, handles: dict[str, Any]) -> None:
    labels = [text(label) for label in handles]
    widths_in = [_type_scale() * (0.72 + 0.075 * max(map(len, label.split("\n")))) for label in labels]

    def width_in(rows: int) -> float:
        return sum(map(max, np.array_split(widths_in, math.ceil(len(labels) / rows))))

    rows = next((rows for rows in range(1, len(labels)) if width_in(rows) < figure.get_figwidth()), len(labels))
    figure.set_figheight(figure.get_figheight() + 0.22 * _type_scale() * (rows - 1))
    columns = math.ceil(len(labels) / rows)
    figure.legend(list(handles.values()), labels, loc="outside lower center", ncols=columns, borderpad=0.7)


def tick_text(value: float, _: Any = None) -> str:
    return f"{value:,.10g}" if 1e-3 <= abs(value) < 1e6 else formatting.number(value).replace(".0e", "e")


def name_ticks(axis: Any, names: Sequence[str]) -> None:
    """Label a row of things by name, skipping some where there are many."""
    numbered = all(name.isdigit() for name in names[:-1])  # The reader can count between numbers.
    most = max(4, int(2.6 * _width_in(axis.axes))) if numbered else MAX_TICK_LABELS
    shown = list(range(0, len(names), math.ceil(len(names) / most)))
    if names[-1] == "server":
        shown[-1] = len(names) - 1
    short = formatting.short_names(names, 18)
    labels = [short[i] for i in shown]
    crowded = axis.axis_name == "x" and not numbered and len(labels) * max(map(len, labels)) > 11 * _width_in(axis.axes)
    axis.set_ticks(shown, map(text, labels), rotation=90 if crowded else 0, fontsize=8.5 * _type_scale())


def _type_scale() -> float:
    """The size of the theme's text, as a share of that for a screen."""
    return float(mpl.rcParams["font.size"]) / SCREEN_PT


def _width_in(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi
