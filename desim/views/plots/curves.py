"""One measure against rounds, time, traffic or a knob, averaged over seeds."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from desim import checks
from desim.errors import SettingError
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member, knob_text, shared_varying, varying
from desim.views.plots.lines import LOG_RATIO, Line, captioned, draw, set_scale
from desim.views.plots.measures import AXES, COSTS, TIME, TRAFFIC, Measure, measure_scale, set_measure_axis
from desim.views.plots.style import Request, text, tick_text
from desim.views.tables import learning
from desim.views.tables.curve import at_times
from desim.views.tables.intervals import over_seeds
from desim.views.tables.missing import NEEDS, NotMeasuredError
from desim.views.tables.troubles import by_label

MAX_PANELS = 12
MAX_TIMES = 300


def curve(request: Request, measure: Measure) -> Axes:
    knob = chosen_knob(request)
    return _over_knob(request, measure, knob) if knob else _over_run(request, measure)


def chosen_knob(request: Request) -> str | None:
    """The knob on the horizontal axis: the one asked for, or by default the first that varies."""
    if request.x is None:
        return next(iter(shared_varying(request.members)), None)
    if request.x in AXES:
        return None
    names = list(dict.fromkeys(name for member in request.members for name in member.knobs))
    name = request.x if request.x in names else str(request.x).removeprefix("knob_")
    if name not in names:
        raise SettingError(f"unknown x {request.x!r}. {checks.suggestion(str(request.x), [*AXES, *names])}")
    return name


def _over_run(request: Request, measure: Measure) -> Axes:
    """A line per algorithm as the run goes on, and a panel per variant."""
    axis = AXES[request.x or measure.default_x]
    by_round = axis.column == "round"
    with_bytes = by_round and measure is TRAFFIC  # Only this needs a pass over the events.
    tables = [_derived(m, (learning.progress if with_bytes else learning.round_means)(m.run)) for m in request.members]
    table = _measured(request, tables, TIME if measure is TRAFFIC else measure)
    troubles = _troubles(request.members)
    lines = []
    for (variant, label), own in table.groupby(["variant", "algorithm"], sort=False):
        if by_round:
            means = over_seeds(own, ["round"], measure.column).sort_values("round")
            x = means["round"]
        else:
            runs = [m.run for m in request.members if m.variant == variant and label in m.run.labels]
            points = _by_time(runs, label, _times_s(runs, label, own), {axis.column, measure.column})
            means = over_seeds(points.assign(_at=points["time_s"]), ["_at"], measure.column)
            x = means["_at"] if axis is TIME else points.groupby("time_s")[axis.column].mean()
            if x.isna().all():
                raise NotMeasuredError("this run was written by a release that did not count gradients")
        trouble = troubles.get((variant, label), "")
        trouble = trouble if measure.column not in COSTS or trouble == "unfinished" else ""
        lines.append(Line.of(label, x, means, trouble=trouble, panel=variant))
    axes = _draw_panels(request, lines, measure, every_point=False)
    ends = [line.x.max() for line in lines if line.x.max() > 0 and line.trouble not in ("diverged", "unfinished")]
    log_x = bool(ends) and max(ends) > LOG_RATIO / 2 * min(ends)
    for ax in axes:
        ax.set(xlabel=axis.title + (", log scale" if log_x else ""), xscale="log" if log_x else "linear")
        ax.autoscale(axis="x")
        set_scale(ax.xaxis, log_x, whole=axis.column == "round")
    return axes[0]


def _over_knob(request: Request, measure: Measure, knob: str) -> Axes:
    """Final values against a knob, and a panel for each setting of the other knobs."""
    others = [name for name in varying([member.knobs for member in request.members]) if name != knob]
    values: list[Any] = list({repr(m.knobs.get(knob)): m.knobs.get(knob) for m in request.members}.values())
    numeric = all(type(value) in (int, float) and np.isfinite(value) for value in values)
    # Variants that the knobs do not tell apart, as from two scenario files, must not be averaged together.
    by_knobs = len({member.variant for member in request.members}) == len({repr(m.knobs) for m in request.members})
    tables = [
        _derived(member, member.run.summary.rename(columns={"rounds": "round"})).assign(
            _place=member.knobs[knob] if numeric else values.index(member.knobs.get(knob)),
            _panel=knob_text(member.knobs, others) if by_knobs else member.variant,
        )
        for member in request.members
    ]
    table = _measured(request, tables, measure, keep=True)
    troubles = _troubles(request.members)
    lines = []
    for (panel, label), own in table.groupby(["_panel", "algorithm"], sort=False):
        means = over_seeds(own, ["_place"], measure.column).sort_values("_place")
        guessing = all(troubles.get((variant, label)) == "at chance" for variant in own["variant"])
        line = Line.of(label, means["_place"], means, panel=panel)
        line.trouble = "at chance" if guessing and measure.column not in COSTS else ""
        line.remarks += ["some runs diverged"] if (own["status"] == "diverged").any() else []
        line.remarks += ["all clients down in some runs"] if (own["status"] == "all_down").any() else []
        lines.append(line)
    axes = _draw_panels(request, lines, measure, every_point=True)
    log_x = numeric and min(values) > 0 and max(values) >= LOG_RATIO * min(values)
    for ax in axes:
        ax.set(xlabel=f"Knob: {text(knob)}" + (", log scale" if log_x else ""), xscale="log" if log_x else "linear")
        ax.autoscale(axis="x")
        set_scale(ax.xaxis, log_x)
        if not numeric:
            ax.set_xticks(range(len(values)), [text(value, 14) for value in values])
        elif _well_spaced(np.log(values) if log_x else np.array(values, dtype=float)):
            ax.set_xticks(values, map(tick_text, values))
    return axes[0]


def _draw_panels(request: Request, lines: list[Line], measure: Measure, *, every_point: bool) -> list[Axes]:
    panels = list(dict.fromkeys(line.panel for line in lines))
    axes = request.panels(min(len(panels), MAX_PANELS), sharex=True, sharey=True)
    lines = [line for line in lines if line.panel in panels[:MAX_PANELS]]
    scale = measure_scale(lines, measure, as_it_runs=not every_point)
    handles: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    for panel, ax in zip(panels, axes, strict=False):
        handles |= draw(request, ax, [line for line in lines if line.panel == panel], scale, every_point=every_point)
        extras |= set_measure_axis(request, ax, measure, scale)
        ax.set_title(text(panel, 36))
        ax.tick_params(labelbottom=True, labelleft=True)
    if len(panels) > MAX_PANELS:
        axes[0].figure.suptitle(f"The first {MAX_PANELS} of {len(panels)} settings; choose others with .where()")
    handles = {label: handles[label] for label in request.positions if label in handles}
    request.legend(axes[0], captioned(handles, lines) | extras)
    return axes


def _times_s(runs: list[RunFolder], label: str, rounds: pd.DataFrame) -> np.ndarray:
    """About one time a round, the end, and more wherever no round ended for a long while."""
    times_s = np.sort(rounds.groupby("round")["time_s"].mean().to_numpy())
    ends_s = [end_s for run in runs for end_s in run.summary.loc[run.summary["algorithm"] == label, "time_s"]]
    times_s = np.unique([*times_s[:: 1 + len(times_s) // MAX_TIMES], times_s[-1]])
    if ends_s:
        times_s = np.unique([*times_s[~np.isclose(times_s, max(ends_s), rtol=1e-12, atol=0)], max(ends_s)])
    gaps_s = np.diff(times_s)
    lulls = np.flatnonzero(gaps_s > 4 * np.median(gaps_s) if len(gaps_s) else gaps_s)
    filling = [np.linspace(times_s[at], times_s[at + 1], 2 + int(100 * gaps_s[at] / gaps_s.sum())) for at in lulls]
    return np.unique(np.concatenate([times_s, *filling]))


def _by_time(runs: list[RunFolder], label: str, times_s: np.ndarray, columns: set[str]) -> pd.DataFrame:
    """Each seed's curve at shared times."""

    def values(run: RunFolder, column: str) -> np.ndarray:
        if column == "gap":
            return _gap(run, values(run, "loss"))
        return values(run, "bytes") / 1e6 if column == "megabytes" else at_times(run, label, times_s, column)

    curves = [{"time_s": times_s} | {column: values(run, column) for column in columns - {"time_s"}} for run in runs]
    return pd.concat(map(pd.DataFrame, curves), ignore_index=True)


def _gap(run: RunFolder, losses: Any) -> Any:
    optimum = run.info["problem"].get("optimal_loss")
    return np.maximum(losses - (np.nan if optimum is None else optimum), 0)


def _well_spaced(places: np.ndarray) -> bool:
    """Whether a tick at each place would leave room for its label."""
    return bool(np.diff(np.sort(places)).min(initial=np.inf) > 0.11 * np.ptp(places))


def _derived(member: Member, table: pd.DataFrame) -> pd.DataFrame:
    per_round = table["regret"] / table["round"]
    return table.assign(
        variant=member.variant,
        gap=_gap(member.run, table["loss"]),
        regret_per_round=table.get("regret_per_round", per_round).fillna(per_round),
        megabytes=table.get("bytes", np.nan) / 1e6,
    )


def _measured(request: Request, tables: list[pd.DataFrame], measure: Measure, *, keep: bool = False) -> pd.DataFrame:
    """The rows to draw. ``keep`` retains the empty rows of an algorithm that has others, which leave a gap."""
    table = pd.concat(tables, ignore_index=True)
    known = table["algorithm"].isin(list(request.positions)) & table[measure.column].notna()
    if not known.any():
        reason = NEEDS.get(measure.column, "No client reported a model.")
        raise NotMeasuredError(f"{measure.column.replace('_', ' ')} was not measured here. {reason}")
    drawn = table["algorithm"].isin(table.loc[known, "algorithm"]) if keep else known
    return table[drawn]


def _troubles(members: list[Member]) -> dict[tuple[Any, Any], str]:
    """For a variant and a label: "diverged" if any seed did, or else the trouble that all had."""
    states: dict[tuple[Any, Any], list[str]] = {}
    for member in members:
        found = by_label(member.run)
        for label in member.run.labels:
            states.setdefault((member.variant, label), []).append(found.get(label, ""))
    return {key: "diverged" if "diverged" in seen else seen[0] if all(seen) else "" for key, seen in states.items()}
