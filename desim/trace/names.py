"""The names that users give to measures of their own, which become columns."""

from functools import lru_cache

from desim.errors import SettingError
from desim.trace import schema

_IN_VIEWS = ("run", "variant", "seed", "error", "clients", "gap", "average_regret", "megabytes")
_TAKEN = {*schema.METRICS.names, *schema.SUMMARY.names, *schema.CURVE.names, *_IN_VIEWS}


@lru_cache(maxsize=256)  # Every report comes through here.
def check_measure_name(name: str) -> None:
    if not isinstance(name, str) or not name[:1].isalnum():
        raise SettingError(f"a measure's name is text that starts with a letter or digit, not {name!r}")
    if name.lower() in _TAKEN or name.startswith("knob_"):  # DuckDB does not tell Loss from loss.
        raise SettingError(f"{name!r} is the name of one of desim's columns: call your measure, say, 'my_{name}'")
