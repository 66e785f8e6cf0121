"""The columns that can be drawn as a curve, and the vertical axis that each needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from desim.trace.schema import HELD_OUT
from desim.views import palette
from desim.views.plots.lines import Line, Scale, fit_scale, set_scale
from desim.views.plots.style import Request

# Curves share a start, so one far above it has run away. Final values may rightly differ by much more.
FINAL_RUNAWAY_RATIOS = dict.fromkeys(("loss", "test_loss", "regret", "static_regret", "regret_per_round"), 10_000)
RUNAWAY_RATIOS = FINAL_RUNAWAY_RATIOS | dict.fromkeys(("loss", "test_loss", "gap"), 100)
COSTS = ("epsilon", "megabytes", "time_s")  # These are as real for an algorithm that learned nothing.
ACCURACIES = ("accuracy", "client_accuracy", "own_accuracy", "worst_accuracy")
CUMULATIVE = ("regret", "static_regret", *COSTS)


@dataclass(frozen=True)
class Measure:
    column: str
    title: str
    default_x: str = "round"


MEASURES = {
    "loss": Measure("loss", "Training loss", "time"),
    "gap": Measure("gap", "Loss above the optimum"),
    "test_loss": Measure("test_loss", "Test loss", "time"),
    "accuracy": Measure("accuracy", "Test accuracy", "time"),
    "client_loss": Measure("client_loss", "Training loss of the clients' copies", "time"),
    "client_accuracy": Measure("client_accuracy", "Test accuracy of the clients' copies", "time"),
    "own_loss": Measure("own_loss", "Loss on each client's held-out records", "time"),
    "own_accuracy": Measure("own_accuracy", "Accuracy on each client's held-out records", "time"),
    "worst_accuracy": Measure("worst_accuracy", "The worst client's held-out accuracy", "time"),
    "consensus": Measure("consensus_error", "Distance to the mean model"),
    "regret": Measure("regret", "Regret so far"),
    "static_regret": Measure("static_regret", "Static regret so far"),
    "regret_per_round": Measure("regret_per_round", "Regret per round so far"),
    "average_regret": Measure("regret_per_round", "Regret per round so far"),
    "violation": Measure("violation", "Distance to the feasible set"),
    "epsilon": Measure("epsilon", "Privacy spent (ε)"),
}
TRAFFIC = Measure("megabytes", "Traffic (MB)")
TIME = Measure("time_s", "Simulated time (s)")
GRADIENTS = Measure("gradients", "Minibatch gradients, of all clients")
AXES = {"round": Measure("round", "Round"), "time": TIME, "bytes": TRAFFIC, "gradients": GRADIENTS}


def set_measure_axis(request: Request, ax: Axes, measure: Measure, scale: Scale) -> dict[str, Any]:
    """Title and ticks of the vertical axis. Returns a legend entry for the line at chance, if it draws one."""
    ax.set_ylabel(measure.title + (", log scale" if scale.log else ""))
    set_scale(ax.yaxis, scale.log)
    if measure.column not in ACCURACIES:
        return {}
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    chance = {member.run.info["problem"].get("chance_accuracy") for member in request.members}
    level = chance.pop()
    if chance or level is None or measure.column in HELD_OUT or not scale.low < level < scale.high:
        return {}
    return {"guessing": ax.axhline(level, color=palette.MUTED, linestyle=":", linewidth=1.2, zorder=1)}


def measure_scale(lines: list[Line], measure: Measure, *, as_it_runs: bool = False) -> Scale:
    if measure.column not in ACCURACIES:
        ratio = (RUNAWAY_RATIOS if as_it_runs else FINAL_RUNAWAY_RATIOS).get(measure.column)
        scale = fit_scale(lines, runaway_ratio=ratio, cumulative=as_it_runs and measure.column in CUMULATIVE)
        is_cost = measure.column in COSTS and not scale.log
        return Scale(0, 1.05 * scale.high, log=False) if is_cost else scale
    for line in lines:
        line.low, line.high = line.low.clip(0, 1), line.high.clip(0, 1)
    values = np.concatenate([np.concatenate([line.y, line.low, line.high]) for line in lines])
    margin = max(0.05 * (np.nanmax(values) - np.nanmin(values)), 0.005)
    return Scale(np.nanmin(values) - margin, np.nanmax(values) + margin, log=False)
