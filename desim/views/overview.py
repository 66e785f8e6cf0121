"""The pictures that a run leaves in its folder."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from desim.errors import warn
from desim.views import palette
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member
from desim.views.tables import troubles
from desim.views.tables.learning import round_means
from desim.views.tables.missing import NotMeasuredError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 110


def save_overview(run: RunFolder) -> None:
    """Write overview.png, and picture.png if the scenario names a plot."""
    from desim.views.plots.catalogue import plot

    overview(run).savefig(run.folder / "overview.png", dpi=DPI)
    if name := (run.info.get("scenario") or {}).get("picture"):
        try:
            plot([Member(run)], name).savefig(run.folder / "picture.png", dpi=DPI)
        except NotMeasuredError as error:  # Turning a knob can remove what the picture shows; the run still stands.
            warn(f"picture.png was not drawn: {error}")


def overview(run: RunFolder) -> Figure:
    """Loss against simulated time, regret (or else accuracy, or consensus) and traffic. It reads no events."""
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.lines import Line2D

    from desim.views.plots.catalogue import plot
    from desim.views.plots.style import Picture, Request, legend_below, theme

    members, means = [Member(run)], round_means(run)
    middle = next((name for name in ("regret", "accuracy") if means[name].notna().any()), "consensus")
    titles = {"regret": "Regret", "accuracy": "Accuracy", "consensus": "Disagreement"}
    with theme():
        figure = Picture(
            figsize=(13, max(4.3, 0.4 * len(run.labels))), layout=ConstrainedLayoutEngine(wspace=0.05, h_pad=0.08)
        )
        panels = {"loss": "Loss", middle: titles[middle], "traffic": "Traffic"}
        for (name, title), ax in zip(panels.items(), figure.subplots(1, 3, width_ratios=(5, 5, 3.6)), strict=True):
            with suppress(NotMeasuredError):
                plot(members, name, ax=ax)
            if legend := ax.get_legend():
                legend.remove()
            ax.set_title(title)
        request = Request(members, palette.positions([run]))
        remarks = {label: f" ({trouble})" for label, trouble in troubles.by_label(run).items()}
        handles: dict[str, Any] = {
            label + remarks.get(label, ""): Line2D([], [], **request.line(label)) for label in run.labels
        }
        if any(line.get_marker() == "^" and not line.get_clip_on() for ax in figure.axes for line in ax.lines):
            handles["ends above the scale"] = Line2D([], [], color=palette.MUTED, marker="^", linestyle="")
        legend_below(figure, handles)
    return figure
