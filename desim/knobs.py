"""Reads a knob's value from the command line."""

import ast
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from desim.errors import SettingError

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "int": (int, "a whole number"),
    "float": (float, "a number"),
    "bool": (lambda word: _TRUTH[word.lower()], "true or false"),
    "str": (str, "text"),
    "Path": (Path, "a path"),
}


def parse_knob(parameter: inspect.Parameter, text: str) -> Any:
    """By the annotation or else the default's type. For any other type, a Python literal or the text itself."""
    kinds = _kinds(parameter)
    if text.lower() == "none" and ("None" in kinds or parameter.default is None):
        return None
    known = [_READERS[kind] for kind in _READERS if kind in kinds]
    for read, _ in known:
        try:
            return read(text)
        except (KeyError, ValueError):
            continue
    if known:
        raise SettingError(
            f"the knob {parameter.name!r} takes {known[-1][1]}, not {text!r}{_hint(parameter.name, text)}"
        )
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _hint(name: str, text: str) -> str:
    if "=" in text:
        return ". Give each knob a --set of its own"
    if "," in text:
        return f". Decimals take a point; for several values, use desim sweep FILE {name}={text}"
    return ""


def _kinds(parameter: inspect.Parameter) -> set[str]:
    """Names of types, read as text, since an annotation may be a string that cannot be evaluated."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is parameter.empty:
        if type(default) is int:
            return {"int", "float"}  # A default of 0 does not show that 0.5 would be wrong.
        return {"Path" if isinstance(default, Path) else type(default).__name__}
    written = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    written = re.sub(r"(?:typing\.)?Optional\[(.*)\]", r"\1 | None", written)
    return {kind.strip().rpartition(".")[2] for kind in written.split("|")}
