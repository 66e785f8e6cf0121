"""Records in memory."""

from dataclasses import dataclass

import numpy as np

from desim.arrays import Array

PADDING = -100  # A position of a sequence that has no target, as in torch.


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training and test records; the test set may be empty.

    Features have one record a row, in any shape (images are channels × height × width). With `classes`, targets are
    int64 positions in it; without, they are real numbers to regress on. A record has one target, or a sequence.
    `owners` names each training record's client.
    `breaches` has a sentence for each step of preparation that read all records. With any, no run is proved private.
    """

    name: str
    features: Array
    targets: Array
    test_features: Array
    test_targets: Array
    classes: tuple[str, ...] | None = None
    owners: Array | None = None
    breaches: tuple[str, ...] = ()

    @property
    def sort_keys(self) -> Array:
        """What makes training records alike: their target or, for sequences, their place in the data."""
        return self.targets if self.targets.ndim == 1 else np.arange(len(self.targets))

    def __repr__(self) -> str:
        task = f"{len(self.classes)} classes" if self.classes else "regression"
        return f"Dataset({self.name}: {len(self.targets)} training and {len(self.test_targets)} test records, {task})"
