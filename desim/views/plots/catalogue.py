"""Finds the figure for a name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from matplotlib.axes import Axes

from desim import checks
from desim.errors import SettingError
from desim.views import palette
from desim.views.folder.run_folder import own_measures
from desim.views.folder.run_set import Member
from desim.views.plots import curves, kinds
from desim.views.plots.measures import MEASURES, Measure
from desim.views.plots.style import Request, text, theme
from desim.views.tables.missing import NotMeasuredError


@dataclass(frozen=True)
class Kind:
    """A plot other than the curve of a measure. Requests that it does not take are refused before it is called."""

    function: str  # "file:function" in kinds/; as text, so that one line registers a plot
    takes_x: bool = False
    takes_many_runs: bool = False


KINDS = {
    "traffic": Kind("totals:traffic", takes_x=True, takes_many_runs=True),
    "privacy": Kind("privacy:privacy", takes_many_runs=True),
    "delivery": Kind("totals:delivery"),
    "staleness": Kind("totals:staleness"),
    "time": Kind("totals:time", takes_x=True, takes_many_runs=True),
    "waits": Kind("waits:waits"),
    "split": Kind("clients:split"),
    "mixing": Kind("clients:mixing"),
    "links": Kind("clients:links"),
    "client_traffic": Kind("clients:client_traffic"),
    "client_time": Kind("clients:client_time"),
    "client_regret": Kind("clients:client_regret"),
}
NAMES = (*MEASURES, *KINDS)
MAX_WIDTH_IN = 50


def plot(
    members: list[Member],
    name: str,
    *,
    x: str | None = None,
    only: str | Iterable[str] | None = None,
    ax: Axes | None = None,
    width_in: float | None = None,
) -> Any:
    own = own_measures(*(member.run for member in members))
    checks.choice("plot", name, (*NAMES, *own))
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
        request = Request(members, positions, x, ax, width_in)
        return (
            curves.curve(request, Measure(name, text(name), "time")) if name in own else _draw(request, name)
        ).figure


def _draw(request: Request, name: str) -> Axes:
    if name in MEASURES:
        return curves.curve(request, MEASURES[name])
    kind = KINDS[name]
    if request.x is not None and not kind.takes_x:
        raise SettingError(f"the {name} plot takes no x")
    if len(request.members) > 1 and not kind.takes_many_runs:
        raise SettingError(f"the {name} plot shows one run; pick it, as in comparison.runs[0].plot({name!r})")
    return resolve_name(f"{kinds.__name__}.{kind.function}")(request)
