"""Lines with bands, on scales chosen so that one bad run does not flatten the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.transforms import ScaledTranslation

from desim.views.plots.style import Request, tick_text

MAX_POINTS = 800
LOG_RATIO = 20  # Values that span more than this factor get a logarithmic axis.
ROUNDING = 1e-13  # Below this share of the largest value, a distance is rounding error.
MOST_BANDS = 2  # Through a few shared points, more lines than this get whiskers, side by side.
DODGE_PT, DODGE_SPAN_PT = 3.0, 18.0
SLACK = 0.6  # How far a bad line may stretch the axis, as a share of the good lines' span.


@dataclass
class Line:
    label: str
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    trouble: str = ""  # such as "diverged": it is drawn, but does not set the scale
    panel: str = ""
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, label: str, x: pd.Series, means: pd.DataFrame, *, trouble: str = "", panel: str = "") -> Line:
        y, low, high = means[["mean", "low", "high"]].to_numpy(float).T
        return cls(label, x.to_numpy(float), y, low, high, trouble, panel)

    @property
    def values(self) -> np.ndarray:
        return self.y[np.isfinite(self.y)]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool


def fit_scale(lines: Sequence[Line], *, runaway_ratio: float | None = None, cumulative: bool = False) -> Scale:
    """The range of the good lines, widened for a band or a bad line only if that costs little.

    A line that is mostly ``runaway_ratio`` times the best line's worst value counts as bad.
    A ``cumulative`` measure always starts near zero, so only its final values can call for a logarithmic axis.
    """
    measured = [line for line in lines if line.values.size]
    good = [line for line in measured if line.trouble in ("", "unfinished")] or measured
    if runaway_ratio and good and (reference := min(np.abs(line.values).max() for line in good)) > 0:
        good = [line for line in good if np.median(line.values) <= runaway_ratio * reference]
    values = np.concatenate([line.values for line in good] or [np.zeros(1)]).clip(-1e100, 1e100)
    visible = values[values > ROUNDING * values.max()]
    telling = np.array([line.values[-1] for line in good if line.values[-1] > 0]) if cumulative else visible
    negative = values.min() < -1e-9 * values.max()
    log = bool(telling.size and not negative and telling.max() > LOG_RATIO * telling.min())

    def placed(some: np.ndarray) -> np.ndarray:
        some = some[np.isfinite(some)]
        return np.log10(some[some > 0]) if log else some

    low, high = placed(visible if log else values).min(), placed(values).max()
    span = high - low or abs(high) or 1.0
    others = [placed(part) for line in measured for part in (line.y, line.low, line.high)]
    near = np.concatenate([[low, high], *(part for part in others if _within(part, low, high, SLACK * span))])
    low, high = near.min() - 0.05 * span, near.max() + 0.05 * span
    return Scale(10.0**low, 10.0**high, True) if log else Scale(float(low), float(high), False)


def _within(values: np.ndarray, low: float, high: float, slack: float) -> bool:
    return bool(((values >= low - slack) & (values <= high + slack)).all())


def set_scale(axis: Any, log: bool, *, whole: bool = False) -> None:
    """Plain numbers on either kind of axis. Call it once the limits are known."""
    low, high = axis.get_view_interval()
    if log:
        narrow = np.log10(high) - np.log10(low) < 2.5
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=9))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))
    if log or high - low > 0.1 * max(abs(low), abs(high)):  # Otherwise short numbers would all read the same.
        axis.set_major_formatter(tick_text)


def draw(request: Request, ax: Axes, lines: Sequence[Line], scale: Scale, *, every_point: bool) -> dict[str, Any]:
    """Draw the lines, and return their legend entries. One that ends off the scale ends in an arrowhead."""
    ax.set(yscale="log" if scale.log else "linear", ylim=(scale.low, scale.high))
    # Far enough out to leave the slope true, and near enough for the renderer's arithmetic.
    span = scale.high - scale.low
    far = (scale.low / 1e6, scale.high * 1e6) if scale.log else (scale.low - 1e3 * span, scale.high + 1e3 * span)
    handles = {}
    banded = sum(np.isfinite(line.low).any() for line in lines)
    whiskers = every_point and banded > 0 and len(lines) > MOST_BANDS
    shared = whiskers and len({tuple(line.x) for line in lines}) == 1
    dodge_pt = min(DODGE_PT, DODGE_SPAN_PT / len(lines)) if shared else 0.0
    for number, line in enumerate(lines):
        look = request.line(line.label)
        kept = np.unique(np.linspace(0, len(line.x) - 1, MAX_POINTS).astype(int))
        x, y = line.x[kept], line.y[kept].clip(*far)
        known = np.flatnonzero(~np.isnan(y))
        below = y < scale.low
        # A leader's followers agree exactly in most rounds. On a log axis, a line through those zeros is all spikes.
        spiky = scale.log and not every_point and np.count_nonzero(np.diff(below)) > 1
        if spiky:
            ax.plot(x, y, ".", color=look["color"], markersize=4)
            line.remarks.append("zero where no dot")
            look["linestyle"] = ""
        marked = None if every_point else list(known[-1:])
        (handles[line.label],) = ax.plot(x, y, markevery=marked, **look)
        moved: list[Any] = [handles[line.label]]
        if np.isfinite(line.low).any():
            band = line.low[kept].clip(*far), line.high[kept].clip(*far)
            # The band of a line that is off the scale would cover everything, and mean nothing.
            shown = (y >= scale.low) & (y <= scale.high)
            if whiskers:
                moved.append(ax.vlines(x[shown], band[0][shown], band[1][shown], look["color"], linewidth=1.3))
            else:  # Where fills blend, the edges still tell whose they are.
                fill, edge_colour = to_rgba(look["color"], 0.14 if banded < 4 else 0.06), to_rgba(look["color"], 0.7)
                ax.fill_between(x, *band, where=shown.tolist(), facecolor=fill, edgecolor=edge_colour, linewidth=0.6)
        if dodge_pt:  # On the paper only: the data stay as they are.
            shift_in = dodge_pt * (number - (len(lines) - 1) / 2) / 72
            shifted = ax.transData + ScaledTranslation(shift_in, 0, ax.figure.dpi_scale_trans)
            for artist in moved:
                artist.set_transform(shifted)
        for index in known if every_point else [] if spiky else known[-1:]:
            if not scale.low <= y[index] <= scale.high:
                above = y[index] > scale.high
                edge, arrow = (scale.high, "^") if above else (scale.low, "v")
                ax.plot(x[index], edge, arrow, color=look["color"], clip_on=False, markersize=8, zorder=5)
                line.remarks.append("zero" if 0 <= line.y[kept][index] < ROUNDING * scale.high else "off scale")
    return handles


def captioned(handles: dict[str, Any], lines: Sequence[Line]) -> dict[str, Any]:
    """Legend entries that say why a line looks as it does."""
    entries = {}
    for label, handle in handles.items():
        own = [line for line in lines if line.label == label]
        troubles = [line.trouble for line in own] if len({line.trouble for line in own}) == 1 else []
        remarks = dict.fromkeys(filter(None, [*troubles, *(remark for line in own for remark in line.remarks)]))
        entries[f"{label} ({', '.join(remarks)})" if remarks else label] = handle
    return entries
