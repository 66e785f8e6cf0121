"""What a column of a network file means, from the user or from whole words of its name."""

import re
from collections.abc import Sequence

from desim import checks
from desim.errors import FileError, SettingError
from desim.readers.measured import Hints
from desim.readers.units import CLOCK, words

_THING = "(node|site|host|id|name|region|city|client|device|peer|person|ip)*"
_ENDS = {
    "src": re.compile(f"{_THING}(src|source|from|origin|sender|a|u|i|1){_THING}"),
    "dst": re.compile(f"{_THING}(dst|dest|destination|target|to|receiver|b|v|j|2){_THING}"),
}
_TIME = {"t", "time", "timestamp"}
_TIMES = {"time": _TIME, "start": {"start", "begin", "onset"}, "end": {"end", "stop", "finish", "terminus"}}
_MEASURED = {
    "latency": {"latency", "delay", "rtt", "ping", "owd", "roundtrip", "trip"},
    "loss": {"loss", "plr", "packetloss"},
    "bandwidth": {"bandwidth", "capacity", "throughput", "bw", "speed", "bitrate", "datarate"},
    "distance": {"distance", "dist", "length"},
}
ROLES = (*_ENDS, *_TIMES, *_MEASURED)
# Among several columns of one kind. "raw" is the Topology Zoo's LinkSpeedRaw.
_TYPICAL = {"avg", "average", "mean", "median", "raw"}
_NOT_THE_VALUE = {"jitter", "std", "stddev", "stdev", "mdev", "sd", "variance", "units", "unit", "count", "id", "seq"}
_NOT_THE_VALUE |= {"var", "variation", "deviation", "db", "ppm", "pps", "queue"}


def _given(names: Sequence[str], role: str, hints: Hints) -> str | None:
    if role not in hints.columns:
        return None
    wanted = str(hints.columns[role])
    found = next((name for name in names if name.casefold() == wanted.casefold()), None)
    if found is None:
        raise SettingError(f"columns: there is no {wanted!r} for {role}. {checks.suggestion(wanted, names)}")
    return found


def find_ends(names: Sequence[str], hints: Hints) -> list[str]:
    """The columns of a link's two ends, or none."""
    sources, targets = (
        [given] if (given := _given(names, role, hints)) else [x for x in names if pattern.fullmatch("".join(words(x)))]
        for role, pattern in _ENDS.items()
    )
    # source_city goes with dest_city, although dest_id may come first.
    targets.sort(key=lambda name: bool(sources) and _things(name) != _things(sources[0]))
    return [sources[0], targets[0]] if sources and targets and sources[0] != targets[0] else []


def _things(name: str) -> set[str]:
    return {word for word in words(name) if re.fullmatch(_THING, word)}


def find_time(names: Sequence[str], hints: Hints, role: str = "time") -> str | None:
    """Also the "start" or the "end" of a contact."""
    free = {name: {*words(name)} for name in names if name not in hints.columns.values()}
    plain = (name for name, own in free.items() if own & _TIMES[role] and own <= {*_TIMES[role], *_TIME, *CLOCK})
    return _given(names, role, hints) or next(plain, None)


def measures_no_latency(title: str) -> bool:
    """Of a matrix's corner, such as `Bandwidth (Mbit/s)` or `km`."""
    said = {*words(title)}
    other = {"km", "miles", "mbit", "gbit", "mbyte"}.union(*_MEASURED.values()) - _MEASURED["latency"]
    return bool(said & other) and not said & {*_MEASURED["latency"], *CLOCK}


def any_measured(names: Sequence[str]) -> bool:
    return any(keywords.intersection(words(name)) for name in names for keywords in _MEASURED.values())


def find_measured(names: Sequence[str], hints: Hints, where: str) -> dict[str, str]:
    """The column of each measured role that has one. A distance serves only where there is no latency."""
    found = {role: name for role in _MEASURED if (name := _given(names, role, hints))}
    free = {name: own for name in names if name not in found.values() and not (own := {*words(name)}) & _NOT_THE_VALUE}
    for role, keywords in _MEASURED.items():
        # In ping_loss and trip_distance, the first word says only how it was measured.
        others = _MEASURED["loss"] | _MEASURED["distance"] if role == "latency" else set()
        fitting = [name for name, own in free.items() if own & keywords and (own & {*CLOCK} or not own & others)]
        typical = [name for name in fitting if free[name] & _TYPICAL] or fitting
        if role not in found and typical:
            found[role] = typical[0]
            if len(typical) > 1:
                raise FileError(
                    f"{where}: {typical[0]!r} and {typical[1]!r} may both be the {role}. "
                    f"Say which with columns={{{role!r}: {typical[0]!r}}}"
                )
    return {role: name for role, name in found.items() if role != "distance" or "latency" not in found}
