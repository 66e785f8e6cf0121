"""What desim raises and warns of."""

import warnings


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
    warnings.warn(message, DesimWarning, stacklevel=3)
