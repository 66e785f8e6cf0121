"""A run's traffic and time, as money and energy at the user's own prices."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from desim import checks
from desim.errors import SettingError
from desim.views.folder.run_folder import RunFolder
from desim.views.tables.scanning import Measures, aggregate, node_names, of_kind
from desim.views.tables.timing import time_use
from desim.views.tables.traffic import TRANSMISSIONS

Price = float | Mapping[Any, float]
OTHERS = "*"
_GB, _HOUR_S = 1e9, 3600
_KEYS = ["algorithm", "client"]


class _Prices:
    """One number, or one by site or, `for_links`, by (src, dst)."""

    def __init__(self, name: str, given: Price, names: dict[int, str], *, for_links: bool = False) -> None:
        self._name, self._names = name, names
        self._numbers = {site: number for number, site in names.items()}
        self._values: dict[Any, float] = {}
        for key, value in (given if isinstance(given, Mapping) else {OTHERS: given}).items():
            if isinstance(key, tuple) and not (for_links and len(key) == 2):
                raise SettingError(f"{name} goes by site{' or (src, dst)' * for_links}, not by {key!r}")
            place = tuple(map(self._number, key)) if isinstance(key, tuple) else self._number(key)
            self._values[place] = checks.non_negative(name if key == OTHERS else f"{name} of {key!r}", value)

    def _number(self, site: Any) -> int | str:
        if site == OTHERS or (isinstance(site, Integral) and int(site) in self._names):
            return site
        return self._numbers[checks.choice(f"site in {self._name}", str(site), self._numbers)]

    def of(self, src: int, dst: int | None = None) -> float:
        for key in ((src, dst), (OTHERS, dst), (src, OTHERS), src, OTHERS):
            if key in self._values:
                return self._values[key]
        raise SettingError(f"{self._name} has no value for {self._names[src]!r}. Add it, or {OTHERS!r} for all others")


def cost(run: RunFolder, by: str, prices: dict[str, Price]) -> pd.DataFrame:
    checks.choice("grouping", by, ("algorithm", "client"))
    names = node_names(run)
    rates = {name: _Prices(name, given, names, for_links=name.endswith("gb")) for name, given in prices.items()}
    if prices["per_joule"] and not any(prices[name] for name in ("compute_w", "idle_w", "joules_per_gb")):
        raise SettingError("per_joule prices energy, so say what uses it: compute_w, idle_w or joules_per_gb")

    by_link = any(isinstance(key, tuple) for given in prices.values() if isinstance(given, Mapping) for key in given)
    links = _sent(run, by_link=by_link)
    traffic = links[[*_KEYS]].copy()
    for column, name in (("traffic_cost", "per_gb"), ("traffic_j", "joules_per_gb")):
        traffic[column] = links["bytes"] / _GB * list(map(rates[name].of, links["client"], links["dst"]))

    nodes = _usage(run, links)
    sent = traffic.groupby(_KEYS).sum().reindex(pd.MultiIndex.from_frame(nodes[_KEYS]), fill_value=0)
    sent, up_s = sent.reset_index(drop=True), nodes["up_s"]
    each = {name: nodes["client"].map(rate.of) for name, rate in rates.items() if not name.endswith("gb")}
    energy_j = each["compute_w"] * nodes["computing_s"] + each["idle_w"] * nodes["waiting_s"] + sent["traffic_j"]
    table = nodes[[*_KEYS, "site"]].assign(
        bytes=nodes["bytes"],
        up_s=up_s,
        energy_j=energy_j,
        traffic_cost=sent["traffic_cost"],
        time_cost=each["per_hour"] * up_s / _HOUR_S,
        energy_cost=each["per_joule"] * energy_j,
    )
    table["cost"] = table["traffic_cost"] + table["time_cost"] + table["energy_cost"]
    if by == "client":
        return table
    return table.drop(columns=["client", "site"]).groupby("algorithm", sort=False, as_index=False).sum()


def usage(run: RunFolder) -> pd.DataFrame:
    """What is paid for: each node's use of time, with its `up_s` and the `bytes` that left it."""
    return _usage(run, _sent(run, by_link=False))


def _usage(run: RunFolder, links: pd.DataFrame) -> pd.DataFrame:
    senders = links.groupby(_KEYS)
    nodes = time_use(run, servers=True, needed_until_s=senders["last_s"].max())
    sent_bytes = senders["bytes"].sum().reindex(pd.MultiIndex.from_frame(nodes[_KEYS]), fill_value=0)
    return nodes.assign(bytes=sent_bytes.to_numpy(), up_s=nodes["total_s"] - nodes["down_s"])


def _sent(run: RunFolder, *, by_link: bool) -> pd.DataFrame:
    """Links can be as many as messages, so `dst` is None unless it is asked for."""
    measures: Measures = {name: (name, "sum") for name in ("bytes", "retransmitted_bytes", "unsent_bytes")}
    measures["last_s"] = ("time_s", "max")
    keys = ["algorithm", "src", *["dst"] * by_link, "kind"]
    links = aggregate(run, "events", keys, measures, of_kind(*TRANSMISSIONS)).rename(columns={"src": "client"})
    again, unsent = (links[name].astype(float).fillna(0) for name in ("retransmitted_bytes", "unsent_bytes"))
    sent_bytes = links["bytes"].where(links["kind"] == "send", again - unsent).astype("int64")
    return links.assign(bytes=sent_bytes, dst=links.get("dst"))
