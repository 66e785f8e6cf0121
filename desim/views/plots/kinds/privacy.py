"""Privacy against utility."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from desim.views.plots.lines import LOG_RATIO, Line, captioned, draw, set_scale
from desim.views.plots.measures import MEASURES, measure_scale, set_measure_axis
from desim.views.plots.style import Request
from desim.views.tables.intervals import over_seeds
from desim.views.tables.learning import round_means
from desim.views.tables.missing import NEEDS, NotMeasuredError


def privacy(request: Request) -> Axes:
    """Final accuracy (or loss) against final ε.

    One run also shows the path by which each algorithm got there. Across variants, a line joins an algorithm's
    results. An algorithm without a guarantee is a level for each variant, since it belongs at no ε.
    """
    finals = pd.concat([m.run.summary.assign(variant=m.variant) for m in request.members], ignore_index=True)
    finals = finals[finals["algorithm"].isin(list(request.positions))]
    measure = MEASURES["accuracy" if finals["accuracy"].notna().any() else "loss"]
    finals = finals.dropna(subset=measure.column).replace({"epsilon": {np.inf: np.nan}})
    spent = finals[finals["epsilon"] > 0]
    if spent.empty:
        raise NotMeasuredError(f"there is no ε to plot. {NEEDS['epsilon']}")
    one_variant = finals["variant"].nunique() == 1
    steps = pd.concat([round_means(m.run) for m in request.members], ignore_index=True) if one_variant else spent
    steps, key = steps[steps["epsilon"].between(0, np.inf, inclusive="neither")], "round" if one_variant else "variant"

    lines = []
    for label in request.present(spent):
        own = steps[steps["algorithm"] == label]
        means = over_seeds(own, [key], measure.column).set_index(key)
        means = means.assign(epsilon=own.groupby(key)["epsilon"].mean()).sort_values("epsilon", kind="stable")
        line = Line.of(label, means["epsilon"], means)
        terms = spent[spent["algorithm"] == label]
        line.remarks += [f"per {unit}" for unit in terms["privacy_unit"].dropna().unique()]
        line.remarks += [f"against {whom}" for whom in terms["against"].dropna().unique() if whom != "everyone"]
        line.remarks += ["as published"] if (terms["guarantee"] == "as published").any() else []
        lines.append(line)
    unprotected = finals[finals["epsilon"].isna()].groupby(["algorithm", "variant"], sort=False)[measure.column].mean()
    heights = unprotected.groupby(level="algorithm", sort=False).unique()
    levels = [Line(label, np.ones(1), *np.full((3, 1), value)) for label, values in heights.items() for value in values]

    (ax,) = request.panels()
    scale = measure_scale(lines + levels, measure)
    handles = captioned(draw(request, ax, lines, scale, every_point=not one_variant), lines)
    for handle in handles.values() if one_variant else ():
        handle.set(linewidth=1.1, markersize=10)  # The end is the result, and the path only context.
    for label, values in heights.items():
        name = f"{label} (no guarantee{'; a line a setting' * (len(values) > 1)})"
        for value in values:
            handles[name] = ax.axhline(value, color=request.colour(label), linestyle="--", linewidth=1.3, zorder=1)
    handles |= set_measure_axis(request, ax, measure, scale)
    log_x = max(line.x.max() for line in lines) >= LOG_RATIO / 2 * min(line.x.min() for line in lines)
    ax.set(xscale="log" if log_x else "linear")
    ax.set_xlabel(f"Privacy spent (ε{', log scale' if log_x else ''}): further left is more private")
    ax.autoscale(axis="x")
    set_scale(ax.xaxis, log_x)
    request.legend(ax, handles)
    return ax
