"""Checks of settings. Each returns the value, or raises a SettingError that names the setting."""

import difflib
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from desim.errors import SettingError

_Checked = TypeVar("_Checked")
_MOST_REPEATS = 10_000


def _real(name: str, value: Any, expected: str) -> float:
    is_real = type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool))  # ABCs are slow.
    if not is_real or math.isnan(value):
        raise SettingError(f"{name} must be {expected}, not {value!r}")
    return float(value)


def finite(name: str, value: Any) -> float:
    if math.isinf(number := _real(name, value, "a number")):
        raise SettingError(f"{name} must be finite, not {value!r}")
    return number


def probability(name: str, value: Any) -> float:
    expected = "a probability between 0 and 1"
    if not 0 <= _real(name, value, expected) <= 1:
        raise SettingError(f"{name} must be {expected}, not {value!r}")
    return float(value)


def fraction(name: str, value: Any, *, allow_one: bool = True) -> float:
    expected = f"above 0 and {'at most' if allow_one else 'below'} 1"
    if not 0 < _real(name, value, expected) <= 1 or (value == 1 and not allow_one):
        raise SettingError(f"{name} must be {expected}, not {value!r}")
    return float(value)


def positive(name: str, value: Any, *, allow_inf: bool = False) -> float:
    if _real(name, value, "a positive number") <= 0:
        raise SettingError(f"{name} must be positive, not {value!r}")
    return non_negative(name, value, allow_inf=allow_inf)


def non_negative(name: str, value: Any, *, allow_inf: bool = False) -> float:
    if type(value) in (float, int) and 0 <= value < math.inf:  # Every wait and step of a run comes through here.
        return float(value)
    if _real(name, value, "a number") < 0:
        raise SettingError(f"{name} must not be negative, but is {value!r}")
    if math.isinf(value) and not allow_inf:
        raise SettingError(f"{name} must be finite, not {value!r}")
    return float(value)


def count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise SettingError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def repeats(copies: Any, retries: Any) -> tuple[int, int]:
    """Of a relay. Each may become a message, with no code of the user's in between that could be stopped."""
    counts = count("copies", copies), count("retries", retries, 0)
    if max(counts) > _MOST_REPEATS:
        raise SettingError(f"copies and retries may be {_MOST_REPEATS:,} at most, not {max(counts)}")
    return counts


def between(name: str, value: Any, low: float, high: float) -> float:
    if not low <= positive(name, value) <= high:
        raise SettingError(f"{name} must be between {low:g} and {high:g}, not {value!r}")
    return float(value)


def gaussian_noise(name: str, value: Any) -> float:
    """A noise multiplier. Outside this range, accounting for it overflows."""
    return between(name, value, 1e-100, 1e12)


def flag(name: str, value: Any) -> bool:
    """Text is refused, since "no" and "false" would count as true."""
    if value is not None and not (isinstance(value, Real | np.bool_) and value in (0, 1)):
        raise SettingError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def listed(name: str, value: Any, example: str) -> tuple[Any, ...]:
    if not isinstance(value, Iterable):
        raise SettingError(f"{name} must be a list, such as {example}, not {value!r}")
    return tuple(value)


def measured(name: str, value: Any) -> float:
    """Any one number, also as an array or a tensor. NaN stands for none."""
    if type(value) is float:
        return value
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(number, Real):
        found = f"an array of shape {tuple(value.shape)}" if getattr(value, "shape", ()) else type(value).__name__
        raise SettingError(f"{name} must be one number, not {found}")
    return float(number)


def instance(name: str, value: Any, kind: Any, example: str) -> None:
    if not isinstance(value, kind):
        found = f"the class {value.__name__}: call it" if isinstance(value, type) else type(value).__name__
        raise SettingError(f"{name} must be {example}, not {found}")


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    known = list(options)
    if value not in known:
        raise SettingError(f"unknown {name} {value!r}. {suggestion(str(value), known)}")
    return str(value)


def suggestion(word: str, options: Iterable[str]) -> str:
    """A sentence or two that help with a mistyped name."""
    known = list(options)
    if not known:
        return "There are none."
    close = difflib.get_close_matches(word, known, n=1)
    listed = ", ".join(known[:20]) + (f" and {len(known) - 20} more" if len(known) > 20 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed}."


def fits_in_memory(what: str, needed_bytes: float) -> None:
    """Refuse at once what would otherwise end in the kernel's out-of-memory killer."""
    import psutil

    total_bytes = psutil.virtual_memory().total
    if needed_bytes > total_bytes:
        raise SettingError(
            f"{what} needs about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and this machine has {total_bytes / 1e9:,.1f} GB"
        )


def optional(check: Callable[[str, Any], _Checked], name: str, value: Any) -> _Checked | None:
    return None if value is None else check(name, value)
