"""The handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI)."""

from collections.abc import Sequence

import numpy as np

from desim import checks
from desim.data.dataset import Dataset
from desim.errors import SettingError


def digits(classes: Sequence[int] | None = None) -> Dataset:
    """1,797 images of 8 × 8 pixels in [0, 1], flattened; every fifth is a test record. `classes` keeps some digits."""
    from sklearn.datasets import load_digits

    kept = list(range(10)) if classes is None else list(checks.listed("classes", classes, "[3, 8]"))
    if len(set(kept)) != len(kept) or len(kept) < 2 or not set(kept) <= set(range(10)):
        raise SettingError(f"classes must be two or more different digits from 0 to 9, not {classes!r}")
    pixels, digit = load_digits(return_X_y=True)
    wanted = np.isin(digit, kept)
    features, targets = pixels[wanted] / 16, np.array([kept.index(value) for value in digit[wanted]])
    test = np.arange(len(targets)) % 5 == 4
    return Dataset("digits", features[~test], targets[~test], features[test], targets[test], tuple(map(str, kept)))
