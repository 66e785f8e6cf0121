"""Arrays that define a set: checked on the way in, and shown briefly in a run's saved settings."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from desim.arrays import Array
from desim.errors import SettingError


def finite_array(name: str, values: ArrayLike) -> Array:
    """A read-only copy, in double precision."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must be a number or a rectangular array of numbers: {error}") from None
    if not array.size or not np.isfinite(array).all():
        raise SettingError(f"{name} must hold finite numbers, and at least one")
    array.flags.writeable = False
    return array


def shown(array: Array) -> str:
    if array.size <= 12:
        return repr(array.tolist())
    return f"<{'×'.join(map(str, array.shape))} numbers, sha256 {hashlib.sha256(array.tobytes()).hexdigest()[:12]}>"
