"""Colours that figures and the replay share. They stay apart under the common colour-vision deficiencies."""

from __future__ import annotations

from desim.views.folder.run_folder import RunFolder

# Okabe and Ito's palette without its yellow, which a projector washes out, then three of Paul Tol's.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333", "#882255", "#999933", "#332288")
INK, MUTED, GRID = "#1b2430", "#5b6675", "#e3e7ec"


def positions(runs: list[RunFolder]) -> dict[str, int]:
    """A distinct number for each label: its position in the scenario, so that --only keeps its colour."""
    taken: dict[str, int] = {}
    for run in runs:
        for entry in run.info["algorithms"]:
            if entry["label"] not in taken:
                clash = entry["position"] in taken.values()
                taken[entry["label"]] = max(taken.values()) + 1 if clash else entry["position"]
    return taken


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]
