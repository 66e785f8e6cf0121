"""Numbers and names as short text. A number stays within about eight characters, whatever its size."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

MISSING = "-"
_PREFIXES = ("", "k", "M", "G", "T", "P")


def number(value: Any) -> str:
    """Three significant digits, with an exponent only where plain digits would be long."""
    if pd.isna(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    if 999.5 <= abs(value) < 999_999.5:
        return f"{value:,.0f}"
    if 1e-3 <= abs(value) < 999.5:
        return f"{value:#.3g}".rstrip(".")
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def percent(value: Any) -> str:
    return MISSING if pd.isna(value) else f"{value:.1%}"


def count(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    return f"{value:,.0f}" if value < 1e6 else "".join(_prefixed(value))


def size(value_bytes: Any) -> str:
    """Decimal units: a kB is 1,000 bytes."""
    if pd.isna(value_bytes):
        return MISSING
    return f"{value_bytes:.0f} B" if value_bytes < 999.5 else "{} {}B".format(*_prefixed(value_bytes))


def duration(value_s: Any) -> str:
    if pd.isna(value_s):
        return MISSING
    if value_s < 9999.5:
        return f"{number(value_s)} s"
    return f"{number(value_s / 3600)} h" if value_s < 360_000 else f"{number(value_s / 86_400)} d"


def listing(words: list[str]) -> str:
    return " and ".join(words) if len(words) < 3 else f"{', '.join(words[:-1])} and {words[-1]}"


def short_names(names: Sequence[str], width: int) -> list[str]:
    """At most ``width`` characters each. A long name first loses the words that it shares with other names."""
    words = [re.findall(r"[^\s(),]+", name) for name in names]
    uses = Counter(word for own in words for word in set(own))

    def shortened(name: str, own: list[str]) -> str:
        if len(name) <= width:
            return name
        telling = [word for word in own if uses[word] == 1] or own
        while len(telling) > 1 and len(" ".join(telling)) > width:
            telling.pop()
        name = " ".join(telling) or name
        return name if len(name) <= width else f"{name[: width // 2]}…{name[len(name) - (width - 1) // 2 :]}"

    return list(map(shortened, names, words))


def _prefixed(value: float) -> tuple[str, str]:
    for power, prefix in enumerate(_PREFIXES):
        if value < 999.5 * 1000**power:
            return number(value / 1000**power), prefix
    return number(value), ""
