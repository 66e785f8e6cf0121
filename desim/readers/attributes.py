"""The latency, loss and bandwidth of links, from an edge list's columns or a graph's edge attributes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import FileError, SettingError
from desim.readers import units
from desim.readers.measured import Hints, Measurement, some

# Light in glass covers two thirds of what it does in a vacuum.
FIBRE_KM_PER_S = 200_000.0
ROLES = ("src", "dst", "time", "latency", "loss", "bandwidth", "distance")
_KEYWORDS = {
    "latency": {"latency", "delay", "rtt", "ping", "owd", "roundtrip", "trip"},
    "loss": {"loss", "plr", "packetloss"},
    "bandwidth": {"bandwidth", "capacity", "throughput", "bw", "speed", "bitrate", "datarate"},
    "distance": {"distance", "dist", "length"},
}
# Among several columns of one kind. "raw" is the Topology Zoo's LinkSpeedRaw.
_TYPICAL = {"avg", "average", "mean", "median", "raw"}
_NOT_THE_VALUE = {"jitter", "std", "stddev", "stdev", "mdev", "sd", "variance", "units", "unit"}


def named_column(names: Sequence[str], role: str, hints: Hints) -> str | None:
    """The column that the user gave this role."""
    if role not in hints.columns:
        return None
    wanted = str(hints.columns[role])
    found = next((name for name in names if name.casefold() == wanted.casefold()), None)
    if found is None:
        raise SettingError(f"columns: there is no {wanted!r} for {role}. {checks.suggestion(wanted, names)}")
    return found


def any_measured(names: Sequence[str]) -> bool:
    return any(keywords.intersection(units.words(name)) for name in names for keywords in _KEYWORDS.values())


def find_column(names: Sequence[str], role: str, hints: Hints, where: str) -> str | None:
    if role in hints.columns:
        return named_column(names, role, hints)
    words = {name: set(units.words(name)) for name in names}
    found = [name for name in names if words[name] & _KEYWORDS[role] and not words[name] & _NOT_THE_VALUE]
    typical = [name for name in found if words[name] & _TYPICAL] or found
    if len(typical) > 1:
        raise FileError(
            f"{where}: {typical[0]!r} and {typical[1]!r} may both be the {role}. "
            f"Say which with columns={{{role!r}: {typical[0]!r}}}"
        )
    return typical[0] if typical else None


@dataclass
class Attributes:
    """Columns of text with a row for each link; `place` says where a row is."""

    columns: Mapping[str, Sequence[str]]
    rows: int
    where: str
    place: Callable[[int], str]
    hints: Hints
    decimal: str | None
    reading: dict[str, str]
    notes: list[str]

    def __post_init__(self) -> None:
        self._names = {role: find_column(list(self.columns), role, self.hints, self.where) for role in _KEYWORDS}
        if self._names["latency"]:
            self._names["distance"] = None
        self.reading |= {f"{role} from": name for role, name in self._names.items() if name}

    @property
    def has_latency(self) -> bool:
        return bool(self._names["latency"] or self._names["distance"])

    def note_unused(self) -> None:
        unused = [repr(name) for name in self.columns if name not in self._names.values()]
        if unused:
            self.notes.append(f"not used: {some(unused)}; columns= gives a column a role")

    def latency_s(self) -> Array:
        """One way, with NaN where it was not measured."""
        if name := self._names["latency"]:
            values, sizes = self._amounts(name, units.SECONDS)
            return units.one_way_seconds(
                values, sizes, name, self.hints, matrix=False, reading=self.reading, notes=self.notes
            )
        if self.hints.unit is not None or self.hints.round_trip is not None:
            raise SettingError(f"unit= and round_trip= describe latencies, and {self.where} has none")
        if name := self._names["distance"]:
            km = units.scaled(*self._amounts(name, units.KILOMETRES), lambda: self._distance_unit(name))
            self.reading["latencies"] = f"distance at {FIBRE_KM_PER_S:,.0f} km/s"
            return np.where((km > 0) & np.isfinite(km), km / FIBRE_KM_PER_S, np.nan)
        return np.full(self.rows, np.nan)

    def measurements(self, latency_s: Array) -> list[Measurement]:
        rows = zip(latency_s.tolist(), self._loss().tolist(), self._bandwidth_bps().tolist(), strict=True)
        return [Measurement(*(None if math.isnan(value) else value for value in row)) for row in rows]

    def _amounts(self, name: str, known: Mapping[str, float]) -> tuple[Array, Array]:
        return units.read_amounts(self.columns[name], known, self.decimal, lambda row: f"{self.place(row)}, {name}")

    def _distance_unit(self, name: str) -> float:
        unit = units.unit_in(name, units.KILOMETRES)
        if unit is None:
            self.notes.append(f"{name!r} was taken to be in km, and crossed at {FIBRE_KM_PER_S:,.0f} km/s")
        return unit or 1.0

    def _loss(self) -> Array:
        name = self._names["loss"]
        if name is None:
            return np.full(self.rows, np.nan)
        values, sizes = self._amounts(name, units.SHARE)
        percent = (sizes == 0.01).any()
        loss = units.scaled(values, sizes, lambda: units.unit_in(name, units.SHARE) or (0.01 if percent else 1.0))
        for row in np.flatnonzero((loss < 0) | (loss > 1))[:1]:
            raise FileError(
                f"{self.place(row)}: a loss of {self.columns[name][row]} is no probability. "
                "If it is a percentage, call the column loss_percent"
            )
        self._note_gaps(name, loss, "lose nothing")
        return loss

    def _bandwidth_bps(self) -> Array:
        name = self._names["bandwidth"]
        if name is None:
            return np.full(self.rows, np.nan)
        values, sizes = self._amounts(name, units.BITS_PER_S)
        values[values <= 0] = np.nan

        def default() -> float:
            unit = units.unit_in(name, units.BITS_PER_S)
            if unit is None:
                unit = 1.0 if np.nanmedian(values) > 1e5 else 1e6
                self.notes.append(
                    f"{name!r} was taken to be in {'bit/s' if unit == 1 else 'Mbit/s'}; "
                    "a name that ends in _bps, _mbps or _gbps settles it"
                )
            return unit

        self._note_gaps(name, values, "have no limit")
        return units.scaled(values, sizes, default)

    def _note_gaps(self, name: str, values: Array, outcome: str) -> None:
        if gaps := np.isnan(values).sum():
            self.notes.append(f"{gaps} links have no {name!r}, and {outcome} unless link= says so")
