"""Finds the figure for a name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.axes import Axes

from desim import checks
from desim.errors import SettingError
from desim.views import palette
from desim.views.analysis import Member
from desim.views.comparison import varying
from desim.views.plots import bars, clients, curves
from desim.views.plots.privacy import privacy
from desim.views.plots.style import Request, theme
from desim.views.tables.learning import NotMeasuredError

OF_ONE_RUN: dict[str, Callable[[Request], Axes]] = {
    "delivery": bars.delivery,
    "staleness": bars.staleness,
    "time": bars.time,
    "split": clients.split,
    "mixing": clients.mixing,
    "links": clients.links,
    "client_traffic": clients.client_traffic,
    "client_time": clients.client_time,
    "client_regret": clients.client_regret,
}
NAMES = (*curves.MEASURES, "traffic", "privacy", *OF_ONE_RUN)
MAX_WIDTH_IN = 50


def plot(
    members: list[Member],
    name: str,
    *,
    x: str | None,
    only: str | Iterable[str] | None,
    ax: Axes | None,
    width_in: float | None,
) -> Any:
    checks.choice("plot", name, NAMES)
    if width_in is not None:
        if ax is not None:
            raise SettingError("width_in sizes a new figure, and ax draws on yours: give one of them")
        if checks.positive("width_in", width_in) > MAX_WIDTH_IN:
            raise SettingError(
                f"width_in is in inches, such as 3.4 for a column, and at most {MAX_WIDTH_IN}, not {width_in}"
            )
    positions = palette.positions([member.run for member in members])
    if only is not None:
        chosen = [checks.choice("algorithm", label, positions) for label in ([only] if isinstance(only, str) else only)]
        positions = {label: positions[label] for label in chosen}
    if not positions:
        raise NotMeasuredError("there is no algorithm to plot")
    with theme(for_print=width_in is not None):
        return _draw(Request(members, positions, x, ax, width_in), name).figure


def _draw(request: Request, name: str) -> Axes:
    several = len(request.members) > 1
    measure = (curves.MEASURES | {"traffic": curves.TRAFFIC} | ({"time": curves.TIME} if several else {})).get(name)
    if measure is None:
        if request.x is not None:
            raise SettingError(f"the {name} plot takes no x")
        if name != "privacy" and several:
            raise SettingError(f"the {name} plot shows one run; pick it, as in comparison.runs[0].plot({name!r})")
        return privacy(request) if name == "privacy" else OF_ONE_RUN[name](request)
    if knob := _knob(request):
        return curves.over_knob(request, measure, knob)
    if name == "traffic" and request.x is None and len({member.variant for member in request.members}) == 1:
        return bars.traffic(request)
    return curves.over_run(request, measure)


def _knob(request: Request) -> str | None:
    """The knob on the horizontal axis: the one asked for, or by default the first that varies."""
    knobs = [member.knobs for member in request.members]
    if request.x is None:
        return next((name for name in varying(knobs) if all(name in some for some in knobs)), None)
    if request.x in curves.AXES:
        return None
    names = list(dict.fromkeys(name for some in knobs for name in some))
    name = request.x if request.x in names else str(request.x).removeprefix("knob_")
    if name not in names:
        raise SettingError(f"unknown x {request.x!r}. {checks.suggestion(str(request.x), [*curves.AXES, *names])}")
    return name
