"""Where the replay draws nodes that have a place: on the globe, or in the field that they move about."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from desim.views.folder.run_folder import RunFolder
from desim.views.tables.scanning import rows

HEMISPHERE = 180


def map_of(run: RunFolder, label: str, nodes: list[int], end_s: float) -> dict[str, Any] | None:
    """For each node its waypoints, in degrees or metres east and north, or None. None if no client has any."""
    where = (pc.field("algorithm") == label) & pc.field("client").isin(nodes)
    table = rows(run, "places", ["client", "time_s", "x_m", "y_m", "latitude", "longitude"], where)
    if not (table["client"] < len(run.clients)).any():
        return None
    moving = bool(table["x_m"].notna().any())
    if moving:
        table = table[table.groupby("client")["time_s"].shift(fill_value=0.0) <= end_s]
        table = table.assign(x=table["x_m"], y=table["y_m"])
    else:
        table = table.assign(x=_unwrapped(table["longitude"]), y=table["latitude"])
    paths = {
        node: {"t": list(own["time_s"].round(6)), "x": list(own["x"].round(5)), "y": list(own["y"].round(5))}
        for node, own in table.groupby("client")
    }
    return {"moving": moving, "paths": [paths.get(node) for node in nodes]}


def _unwrapped(longitudes: pd.Series) -> pd.Series:
    """The usual map, unless the sites lie close together across its edge."""
    usual, pacific = (longitudes + HEMISPHERE) % 360 - HEMISPHERE, longitudes % 360
    return pacific if np.ptp(pacific) < HEMISPHERE < np.ptp(usual) else usual
