"""Which rows of the graphs table an algorithm ran on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from desim.views.folder.run_folder import RunFolder


@dataclass(frozen=True)
class Graphs:
    where: pc.Expression
    period: int | None
    slot_s: float | None

    @classmethod
    def of(cls, run: RunFolder, label: str) -> Graphs:
        own = run.info["algorithms"][run.labels.index(label)].get("network")
        facts = own or run.info["network"]
        where = pc.field("algorithm") == label if own else pc.field("algorithm").is_null()
        return cls(where, facts.get("graph_period"), facts.get("graph_slot_s"))

    def stored_round(self, rounds: np.ndarray) -> np.ndarray:
        """The value of ``round`` in the table for each round or, where links follow the clock, each slot."""
        return (rounds - 1) % self.period + 1 if self.period else rounds
