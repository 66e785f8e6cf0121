"""The warning for privacy settings that do nothing, because no noise was asked for."""

import inspect
from typing import Any

from desim.errors import warn


def warn_of_unused(method: type, *, missing: str, **settings: Any) -> None:
    """Name those of `settings` that differ from `method`'s defaults, and the `missing` one that they need."""
    parameters = inspect.signature(method).parameters
    changed = [name for name, value in settings.items() if value != parameters[name].default]
    if changed:
        warn(f"without {missing}, {method.__name__} neither clips nor adds noise, and ignores {', '.join(changed)}")
