"""The links and the senders that held the others up."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from desim.views import formatting, palette
from desim.views.plots.bars import DARK, LIGHT, MID
from desim.views.plots.style import Request, text
from desim.views.tables import waits as tables
from desim.views.tables.missing import NotMeasuredError
from desim.views.tables.scanning import node_names

LINKS, SENDERS = 5, 3
COLOURS = dict(zip(tables.PART_NAMES, ("#c9a86a", LIGHT, MID, DARK, "#a23b3b"), strict=True))


def waits(request: Request) -> Axes:
    tables.check_recorded(request.run)
    table, cut_short = tables.first_waits(request.run)
    labels = request.present(table[table["waited_s"] > 0])
    if not labels:
        raise NotMeasuredError("nobody waited for a message")
    names = node_names(request.run)
    short = dict(zip(names, formatting.short_names(list(names.values()), 14), strict=True))
    axes, handles = request.panels(len(labels), (7.2 if len(labels) == 1 else 5.0, 3.6)), {}
    for label, ax in zip(labels, axes, strict=True):
        own = table[(table["algorithm"] == label) & (table["waited_s"] > 0)]
        links, senders = own.head(LINKS), tables.by_client(own).head(SENDERS)
        ticks = [f"{short[src]} → {short[dst]}" for src, dst in zip(links["src"], links["dst"], strict=True)]
        ticks += [f"all from {short[client]}" for client in senders["client"]]
        places = [*range(len(links)), *(len(links) + 0.6 + np.arange(len(senders)))]
        left = np.zeros(len(places))
        for part, colour in COLOURS.items():
            seconds = np.concatenate([links[part], senders[part]])
            bars = ax.barh(places, seconds, 0.7, left=left, color=colour)
            left = left + seconds
            if seconds.any():
                handles[part] = bars
        ax.bar_label(bars, [f"{each / own['waited_s'].sum():.0%}" for each in left], padding=4, color=palette.MUTED)
        ax.set_yticks(places, map(text, ticks), color=palette.INK)
        ax.set(xlim=(0, 1.18 * left.max()), ylim=(places[-1] + 0.6, -0.6), xlabel="Waiting caused (s)")
        ax.set_title(text(label, 30) + f"\nits first {tables.MOST_FOLLOWED:,} waits" * (label in cut_short))
        ax.grid(axis="y", visible=False)
        ax.locator_params(axis="x", nbins=4)
    request.legend(axes[0], {name: handles[part] for part, name in tables.PART_NAMES.items() if part in handles})
    return axes[0]
