"""The most privacy that any honest client had spent, which the metrics understate when they cover only a sample."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from desim.arrays import Array
from desim.privacy.release import Release
from desim.privacy.running import Account, Accountant
from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder
from desim.views.tables.scanning import of_kind

_RELEASE = ["mechanism", "noise_multiplier", "sampling_rate", "clip", "privacy_unit"]


def largest_epsilon(run: RunFolder, label: str, axis: str, places: Array, measured: Array) -> Array:
    """At each of the `places`, which are rounds or times as `axis` says. `measured` has the metrics' own values.

    At the run's end it is the summary's, which also pays for a round cut short and for a stop on accuracy.
    """
    summary = run.summary[run.summary["algorithm"] == label].dropna(subset="epsilon")
    if summary.empty:
        return measured
    entry, total = run.info["algorithms"][run.labels.index(label)], summary["epsilon"].iloc[0]
    if len(entry["evaluation"]["clients"]) < len(run.clients):
        measured = np.fmin(total, _of_all_clients(run, entry, axis, places))
    end = places.max(initial=0) if axis == "round" else summary["time_s"].iloc[0]
    return np.where(places >= end, total, measured)


def _of_all_clients(run: RunFolder, entry: dict[str, Any], axis: str, places: Array) -> Array:
    accountant = Accountant(entry["delta"], entry["adjacency"], run.info["settings"]["rounds"])
    order, most = np.argsort(places), np.zeros(len(places) + 1)
    accounts: dict[int, Account] = {}
    own = of_kind("release") & (pc.field("algorithm") == entry["label"])
    if liars := entry.get("liars"):
        own &= ~pc.field("client").isin(liars)
    terms = entry.get("privacy") or {}
    fields = [*_RELEASE, "mask_gain"] if "masks" in terms and terms["mask_breach"] is None else _RELEASE
    for batch in scan(run, "events", [axis, "client", "releases", *fields], own):
        slots = np.searchsorted(places[order], batch[axis].to_numpy()).tolist()
        columns = (batch[name].to_pylist() for name in ("client", "releases", *fields))
        for slot, client, count, *release in zip(slots, *columns, strict=True):
            accounts[client] = accountant.after(accounts.get(client), Release(*release), count)
            most[slot] = max(most[slot], accountant.epsilon(accounts[client]))
    return np.maximum.accumulate(most[:-1])[np.argsort(order)]
