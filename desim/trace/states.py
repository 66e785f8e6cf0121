"""What turns a saved model back into a network's state_dict. It is arrays and JSON, and no pickle."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from desim.arrays import Array

LAYOUT = "models/module.npz"


def rest_name(position: int) -> str:
    """The file of an algorithm's `statistics`, a row for each node, and of its `server`'s model."""
    return f"models/{position}.npz"


def packed(layout: Mapping[str, Any]) -> dict[str, Array]:
    """A fixed value is stored under its position in the list of entries."""
    entries, fixed = [], {}
    for position, (name, value) in enumerate(layout.items()):
        if isinstance(value, tuple):
            entries.append({"name": name, **dict(zip(("start", "shape", "dtype"), value, strict=True))})
        else:
            entries.append({"name": name})
            fixed[str(position)] = value
    return {"entries": np.array(json.dumps(entries)), **fixed}


def unpacked(stored: Mapping[str, Array], state: Array) -> dict[str, Array]:
    """`state` is a model, followed by its statistics."""
    values = {}
    for position, entry in enumerate(json.loads(stored["entries"].item())):
        if "start" in entry:
            part = state[entry["start"] :][: math.prod(entry["shape"])]
            part = part if entry["dtype"].startswith("float") else part.round()  # A count is averaged like the rest.
            values[entry["name"]] = part.astype(entry["dtype"]).reshape(entry["shape"])
        else:
            values[entry["name"]] = stored[str(position)]
    return values
