"""The text by which a user's own part is saved with a run."""

import numpy as np

_LONGEST_VALUE = 200


class Described:
    """Its repr states its settings and holds no address, so that runs of one scenario are recognised as such."""

    def __repr__(self) -> str:
        settings = [f"{name}={_text(value)}" for name, value in vars(self).items() if not name.startswith("_")]
        return f"{type(self).__name__}({', '.join(settings)})"


def _text(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"an array of shape {value.shape}"
    text = getattr(value, "__name__", None) or repr(value)
    return type(value).__name__ if len(text) > _LONGEST_VALUE or " at 0x" in text else text
