"""Where sites are on the globe. Only the replay uses it: latencies come from the links."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from desim import checks
from desim.errors import SettingError

Coordinates = tuple[float, float]  # Degrees north and east.
NAMES = (("latitude", "lat"), ("longitude", "lon", "lng", "long"))


def on_globe(north: Any, east: Any) -> bool:
    """Some collections keep a drawing's x and y under the names of coordinates."""
    return isinstance(north, Real) and isinstance(east, Real) and math.fabs(north) <= 90 and math.fabs(east) <= 360


def of_node(attributes: Mapping[Any, Any]) -> Coordinates | None:
    """Those that a node of a networkx graph has."""
    named = {str(key).casefold(): value for key, value in attributes.items()}
    north, east = (next((named[key] for key in keys if key in named), math.nan) for keys in NAMES)
    return (float(north), float(east)) if on_globe(north, east) else None


def by_number(given: Any, number: Callable[[Any], int]) -> dict[int, Coordinates]:
    checks.instance("coordinates", given, Mapping | None, 'a dict, such as {"London": (51.5, -0.1)}')
    found = {}
    for site, place in (given or {}).items():
        degrees = tuple(place) if hasattr(place, "__iter__") else ()
        if len(degrees) != 2 or not on_globe(*degrees):
            raise SettingError(f"the coordinates of {site!r} must be (latitude, longitude) in degrees, not {place!r}")
        found[number(site)] = float(degrees[0]), float(degrees[1])
    return found
