"""What desim raises and warns of."""

import inspect
import os
import sysconfig
import warnings
from pathlib import Path

PACKAGE = Path(__file__).parent
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class DesimError(Exception):
    """A fault in the user's settings, files or algorithm. Its message stands alone, with no traceback."""


class SettingError(DesimError, ValueError):
    """A setting that is out of range or contradicts another."""


class FileError(DesimError, ValueError):
    """A file or folder that is missing, damaged or ambiguous."""


class AlgorithmError(DesimError, RuntimeError):
    """An algorithm raised, broke the client's contract, or would never end."""


class Diverged(Exception):
    """A model or its loss has overflowed. That is a result, and no fault."""


class DesimWarning(UserWarning):
    """The run goes ahead, but its result may not mean what the user thinks."""


def warn(message: str) -> None:
    """Points at the innermost line of the user's own, however deep in desim the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and not is_users(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DesimWarning, stacklevel=level)


def is_users(filename: str) -> bool:
    if filename.startswith(str(PACKAGE / "bundled")):
        return True
    if filename.endswith(".pyx"):
        return False
    return not filename.startswith((f"{PACKAGE}{os.sep}", "<frozen", "<string>", *_LIBRARIES))
