"""Short messages for exceptions in the user's own code."""

import inspect
import re
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from desim import checks
from desim.errors import PACKAGE, AlgorithmError, DesimError, FileError, SettingError, is_users

_UNKNOWN_ARGUMENT = re.compile(r"(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument '(\w+)'$")


def describe(error: BaseException, suspended: Generator[Any, Any, Any] | None = None) -> str:
    """The cause, and the innermost line of the user's on the way to it, or where their generator waits."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg}\n  at {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    cause = str(error) if isinstance(error, DesimError) else f"{type(error).__name__}: {error}{_advice(error)}"
    frames = [*_waiting_frames(suspended), *traceback.walk_tb(error.__traceback__)]
    places = traceback.StackSummary.extract(iter(frames))
    users = [place for place in places if is_users(place.filename)]
    if not users and isinstance(error, DesimError):
        return cause
    place = (users or places)[-1]
    return f"{cause}\n  at {place.filename}, line {place.lineno}: {place.line}"


def _advice(error: BaseException) -> str:
    """For a misspelt argument to one of desim's names, such as `latency` for `latency_s`."""
    if found := _UNKNOWN_ARGUMENT.match(str(error)):
        name, argument = found.groups()
        for module in [module for title, module in list(sys.modules.items()) if title.startswith("desim.")]:
            if getattr(callee := vars(module).get(name), "__module__", None) == module.__name__ and callable(callee):
                return f". {checks.suggestion(argument, inspect.signature(callee).parameters)}"
    return ""


def _waiting_frames(generator: Any) -> list[tuple[FrameType, int]]:
    frames = []
    while getattr(generator, "gi_frame", None) is not None:
        frames.append((generator.gi_frame, generator.gi_frame.f_lineno))
        generator = generator.gi_yieldfrom
    return frames


def raised_by_user(error: BaseException) -> bool:
    """Whether the user's code, or a library that it called, raised this with none of desim in between."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users(frame.f_code.co_filename):
            return True
        if frame.f_code.co_filename.startswith(str(PACKAGE)):
            return False
    return False


@contextmanager
def shortened() -> Iterator[None]:
    """Turn what the user's code raises into a DesimError that names their line. The cause stays attached."""
    try:
        yield
    except Exception as error:
        kind = type(error) if type(error) in (SettingError, FileError, AlgorithmError) else DesimError
        raise kind(describe(error)) from error
