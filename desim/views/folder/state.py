"""A saved model, as torch wants it."""

from numbers import Integral
from typing import Any

import numpy as np

from desim import checks
from desim.errors import FileError, SettingError
from desim.trace import states
from desim.trace.folder import read_arrays
from desim.views.folder.run_folder import RunFolder


def state_dict(run: RunFolder, label: str, client: int | str) -> dict[str, Any]:
    position = run.info["algorithms"][run.labels.index(checks.choice("algorithm", label, run.labels))]["position"]
    if (layout := read_arrays(run, states.LAYOUT)) is None:
        raise SettingError(
            "this run has no state_dict: its problem is no ds.Neural, or desim wrote it in format 1. "
            f"The flat models are in run.models[{label!r}]"
        )
    if label not in run.models:
        raise SettingError(f"the run was stopped before {label!r} saved a model")
    models, rest = list(run.models[label]), read_arrays(run, states.rest_name(position)) or {}
    nodes = [*run.clients["site"], *(["server"] if "server" in rest else [])]
    models += [rest["server"]] if "server" in rest else []
    node = _number(client, nodes, label)
    try:
        statistics = [rest["statistics"][node]] if "statistics" in rest else []
        values = states.unpacked(layout, np.concatenate([models[node], *statistics]))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise FileError(f"{run.folder / states.LAYOUT} does not fit the models: {error}") from None
    import torch

    return {name: torch.tensor(value) for name, value in values.items()}


def _number(client: Any, nodes: list[str], label: str) -> int:
    if isinstance(client, Integral) and 0 <= int(client) < len(nodes):
        return int(client)
    if client == "server" and client not in nodes:
        raise SettingError(
            f'{label!r} has no server, or none with a whole model: it reported none, or batch_norm is "local"'
        )
    if isinstance(client, str):
        return nodes.index(checks.choice("client", client, nodes))
    raise SettingError(f"client must be a site's name, or a number from 0 to {len(nodes) - 1}, not {client!r}")
