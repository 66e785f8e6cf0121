"""What desim makes of a network or data file, as plain values."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from desim.data import libsvm
from desim.data.columns import Roles
from desim.data.records import to_dataset
from desim.data.tables import kind_of, read_records
from desim.errors import SettingError
from desim.files.source import Source, read_source
from desim.readers.assembly import Choices, assemble
from desim.readers.formats import NotANetworkError, read_measured
from desim.readers.measured import Hints, Measured

Description = dict[str, Any]


def describe(
    paths: Sequence[Path], hints: Hints, roles: Roles, task: str | None, header: bool | None, sheet: str | None
) -> Description:
    """A file is data if the user says so, by its format or by an option for data, or if it is no network."""
    says_data = hints.format == "data" or roles != Roles() or task is not None or header is not None
    says_network = hints.format != "data" and hints != Hints(decimal=hints.decimal)
    if says_data and (says_network or len(paths) > 1):
        raise SettingError("these options mix a data file's with a network's, or name several data files")
    notes: list[str] = []
    sources = [read_source(path, sheet, notes) for path in paths]
    if not says_data and not libsvm.is_libsvm(sources[0].lines):
        try:
            return _describe_network(sources, hints, list(notes))
        except NotANetworkError:
            if says_network or len(paths) > 1:
                raise
    facts = _describe_data(sources[0], roles, task, header, hints.decimal, notes)
    if not says_data and any("as the target" in note for note in facts["notes"]):
        facts["notes"].append("it fits no network format, so it was read as data; --format says otherwise")
    return facts


def _describe_network(sources: Sequence[Source], hints: Hints, notes: list[str]) -> Description:
    measured = read_measured(sources, hints, notes)
    network = assemble(measured, Choices(), notes)
    facts = {"kind": measured.kind, "clients": network.clients, "sites": list(network.sites)}
    if measured.contacts is None:
        facts |= _link_facts(measured)
    else:
        src, dst, start_s, end_s, step_s = measured.contacts
        facts["links"] = len(set(zip(src.tolist(), dst.tolist(), strict=True)))
        facts["duration_s"] = float(np.where(np.isfinite(end_s), end_s, start_s).max())
        facts["step_s"] = step_s
    return facts | {"reading": measured.reading, "notes": list(dict.fromkeys(notes))}


def _link_facts(measured: Measured) -> Description:
    facts: Description = {
        "links": len(measured.links),
        "one_way_links": sum((dst, src) not in measured.links for src, dst in measured.links),
    }
    rows = [row for history in measured.links.values() for row in history.values()]
    for name in ("latency_s", "loss", "bandwidth_bps"):
        values = [value for row in rows if (value := getattr(row, name)) is not None and math.isfinite(value)]
        if values:
            spread = {"min": min(values), "median": median(values), "max": max(values)}
            facts[name] = {key: float(f"{value:.12g}") for key, value in spread.items()}
    return facts


def _describe_data(
    source: Source, roles: Roles, task: str | None, header: bool | None, decimal: str | None, notes: list[str]
) -> Description:
    records = read_records([source], roles, task, header, decimal, notes)
    ranges = {"min": float(np.nanmin(records.features)), "max": float(np.nanmax(records.features))}
    data = to_dataset(records, task=task, test_share=0, standardize=False, seed=0, notes=notes)
    facts: Description = {
        "kind": kind_of(source),
        "records": len(data.targets),
        "features": data.features.shape[1],
        "feature_values": ranges,
        "task": "classification" if data.classes else "regression",
    }
    if data.classes:
        facts["classes"] = dict(zip(data.classes, np.bincount(data.targets).tolist(), strict=True))
    else:
        facts["targets"] = {name: float(getattr(np, name)(data.targets)) for name in ("min", "median", "max")}
    if data.owners is not None:
        facts["owners"] = dict(Counter(map(str, np.sort(data.owners))))
    if records.columns:
        facts |= {"target": records.target_name, "columns": records.columns}
    return facts | {"notes": list(dict.fromkeys(notes))}
