"""A reported model, and what is measured of it."""

from dataclasses import dataclass, field

import numpy as np

from desim.arrays import Array
from desim.privacy.running import Account


@dataclass(slots=True)
class Report:
    """A row of the metrics, in the making. `values` goes by column, and lacks what was not measured."""

    client: int
    round: int
    time_s: float
    model: Array
    account: tuple[Account | None, str] | None = None  # Accounting is slow, so ε waits until the row is written.
    values: dict[str, float] = field(default_factory=dict)
    told: dict[str, float] | None = None  # The measures that the node itself reported in this round.
    statistics: Array | None = None  # BatchNorm's.

    @property
    def state(self) -> Array:
        """All that decides its scores."""
        return self.model if self.statistics is None else np.concatenate([self.model, self.statistics])
