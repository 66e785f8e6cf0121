"""The latency, loss and bandwidth of links, from an edge list's columns or a graph's edge attributes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from desim.arrays import Array
from desim.errors import FileError, SettingError
from desim.files import numbers
from desim.files.names import some
from desim.readers import roles, units
from desim.readers.measured import Hints, Measurement

# Light in glass covers two thirds of what it does in a vacuum.
_FIBRE_KM_PER_S = 200_000.0
# Two routers in one place still have some cable between them.
_SHORTEST_KM = 1.0
_UNIT = {"unit", "units"}


@dataclass
class Attributes:
    """Columns of text with a row for each link; `place` says where a row is."""

    columns: Mapping[str, Sequence[str]]
    rows: int
    where: str
    place: Callable[[int], str]
    hints: Hints
    reading: dict[str, str]
    notes: list[str]

    def __post_init__(self) -> None:
        self._names = roles.find_measured(list(self.columns), self.hints, self.where)
        self._used = set(self._names.values())
        self.has_latency = "latency" in self._names or "distance" in self._names
        self.reading |= {f"{role} from": name for role, name in self._names.items()}

    def note_unused(self) -> None:
        if unused := [repr(name) for name in self.columns if name not in self._used]:
            self.notes.append(f"not used: {some(unused)}; columns= gives a column a role")

    def latency_s(self, mapped_km: Array | float = math.nan) -> Array:
        """One way, with NaN where it was not measured. `mapped_km` lies between each link's ends on the globe."""
        latency_s = np.full(self.rows, np.nan)
        if name := self._names.get("latency"):
            values, sizes = self._amounts(name, units.SECONDS)
            latency_s = units.one_way_seconds(values, sizes, name, self.hints, self.reading, self.notes)
        elif self.hints.unit is not None or self.hints.round_trip is not None:
            raise SettingError(f"unit= and round_trip= describe latencies, and {self.where} has none")
        elif name := self._names.get("distance"):
            km = self._scaled(name, units.KILOMETRES, lambda _: "km")
            km[(km == 0) & np.isnan(mapped_km)] = _SHORTEST_KM
            self.reading["latencies"] = f"distance at {_FIBRE_KM_PER_S:,.0f} km/s"
            latency_s = np.where((km > 0) & np.isfinite(km), km / _FIBRE_KM_PER_S, np.nan)
        if mapped := (np.isnan(latency_s) & ~np.isnan(mapped_km)).sum():
            how = f"coordinates, at {_FIBRE_KM_PER_S:,.0f} km/s"
            self.reading.setdefault("latencies", how)
            self.notes.append(f"{mapped} edges take their latency from their ends' {how}")
        return np.where(np.isnan(latency_s), np.maximum(mapped_km, _SHORTEST_KM) / _FIBRE_KM_PER_S, latency_s)

    def measurements(self, latency_s: Array) -> list[Measurement]:
        loss = bandwidth_bps = np.full(self.rows, np.nan)
        if name := self._names.get("loss"):
            loss = self._loss(name)
            self._note_gaps(name, loss, "lose nothing")
        if name := self._names.get("bandwidth"):
            units.check_rate(name, self.where)
            bandwidth_bps = self._scaled(name, units.BITS_PER_S, lambda typical: "bit/s" if typical > 1e5 else "Mbit/s")
            bandwidth_bps[bandwidth_bps <= 0] = np.nan
            self._note_gaps(name, bandwidth_bps, "have no limit")
        rows = np.column_stack([latency_s, loss, bandwidth_bps])
        return [Measurement(*row) for row in np.where(np.isnan(rows), np.array(None), rows).tolist()]

    def _amounts(self, name: str, known: units.Units) -> tuple[Array, Array]:
        """The unit may have a field of its own: LinkSpeedUnits for LinkSpeed, or plain `unit`."""
        cells, own = self.columns[name], set(units.words(name))
        for field, given in self.columns.items():
            subject = set(units.words(field))
            about_any = subject <= _UNIT and not units.unit_in(name, known) and units.unit_in(max(given), known)
            about_this = subject - _UNIT == own - known.keys() or about_any
            if subject & _UNIT and about_this:
                cells = [
                    f"{x} {unit}".strip() if numbers.is_number(x) else x for x, unit in zip(cells, given, strict=True)
                ]
                self._used.add(field)
        return units.read_amounts(cells, known, self.hints.decimal, lambda row: f"{self.place(row)}, {name}")

    def _scaled(self, name: str, known: units.Units, guess: Callable[[float], str]) -> Array:
        values, sizes = self._amounts(name, known)

        def default() -> float:
            unit = "bit/s" if name.casefold() == "linkspeedraw" else name  # As the Topology Zoo defines it.
            if not units.unit_in(unit, known):
                unit = guess(np.median(values[values > 0]) if (values > 0).any() else 0)
                self.notes.append(f"{name!r} was taken to be in {unit}; a unit in its name settles it")
            return units.unit_in(unit, known) or 1.0

        return units.scaled(values, sizes, default)

    def _loss(self, name: str) -> Array:
        values, sizes = self._amounts(name, units.SHARE)
        named, percent = units.unit_in(name, units.SHARE), (sizes == 0.01).any()
        loss = units.scaled(values, sizes, lambda: named or (0.01 if percent else 1.0))
        if percent and not named and (np.isnan(sizes) & (values > 0)).any():
            self.notes.append(f"some of {name!r} have a % sign, so all were taken as percentages")
        for row in np.flatnonzero((loss < 0) | (loss > 1))[:1]:
            raise FileError(
                f"{self.place(row)}: a loss of {self.columns[name][row]} is no probability. "
                "If it is a percentage, call the column loss_percent"
            )
        return loss

    def _note_gaps(self, name: str, values: Array, outcome: str) -> None:
        if gaps := np.isnan(values).sum():
            self.notes.append(f"{gaps} links have no {name!r}, and {outcome} unless link= says so")
