"""CHOCO-SGD (Koloskova, Stich and Jaggi, 2019)."""

import operator
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.local_steps import LocalOptions, LocalSteps
from desim.arrays import Array
from desim.client.algorithm import Program, Step
from desim.client.client import Client
from desim.client.inbox import Inbox
from desim.client.link_values import LinkValues
from desim.client.optimizers import State
from desim.compression import Patch

_PROBED_NUMBERS = 1000


class CHOCO(LocalSteps):
    """Gossip that is made for `compression`: clients compress only the change to a public copy x̂ of their model.

    x ← x − step · ∇l_i(x); send Q(x − x̂), which all add to their x̂ of this client; and
    x ← Π(x + γ Σ_j A_ij (x̂_j − x̂_i)). The `consensus_step` γ is by default 1.2 times the share of a random vector's
    squared norm that Q keeps, at most 1, and less where sparse messages would oscillate.
    """

    stackable = True
    needs_doubly_stochastic = needs_fixed_graph = suits_sparse_messages = True
    models_per_link = 1

    def __init__(
        self, step: Step = 0.1, *, consensus_step: float | None = None, **options: Unpack[LocalOptions]
    ) -> None:
        super().__init__(step, **options)
        self.consensus_step = checks.optional(checks.fraction, "consensus_step", consensus_step)

    def run(self, client: Client) -> Program:
        x, storage = client.initial_model, client.storage  # The neighbours' copies would not follow a fresh start.
        state: State = {}
        copies, start = storage.setdefault("copies", LinkValues(client)), storage.setdefault("start", x)
        gamma = self.consensus_step or self._safe_consensus_step(client, len(x))
        for t in client.rounds():
            x = x - (yield from self._move(client, x, t, state))
            change = self._change(client, x, storage.get("copy", start))
            client.broadcast(change=change)
            inbox = yield client.gather(missing="skip")
            own = storage["copy"] = change.applied_to(storage.get("copy", start))
            copies.patch(inbox, "change", start)
            x = client.constraint.project(x + gamma * self._pull(client, copies, own, inbox))
            client.report(x)

    def _pull(self, client: Client, copies: LinkValues, own: Array, inbox: Inbox) -> Array | float:
        if self.aggregator is None:
            return copies.weighted_sum(inbox, operator.sub, own)
        weights = inbox.weights
        values, shares = [*(copies.of[j] for j in weights), own], [*weights.values(), 1 - sum(weights.values())]
        return client.aggregate(self.aggregator, values, own=own, weights=shares) - own

    def _stacking_obstacle(self, fixed_two_way: bool) -> str | None:
        return None if fixed_two_way else "it keeps a copy for each link, and the links change or go one way"

    def _safe_consensus_step(self, client: Client, size: int) -> float:
        """Close to the largest under which plain averaging still converges."""
        if self.compression is None:
            return 1.0
        rng = client.shared_rng(0)
        vectors = rng.standard_normal((1 + _PROBED_NUMBERS // size, size))
        errors = [self.compression.towards(x, 0 * x, rng).applied_to(0 * x) - x for x in vectors]
        gamma = float(np.clip(1.2 * (1 - np.square(errors).sum() / np.square(vectors).sum()), 0.01, 1))
        if (fraction := self.compression.entries_sent) == 1:
            return gamma
        # A stale entry pulls for about 1 / fraction rounds, with all the neighbours' weight, and must not overshoot.
        # One entry a message can settle into a fixed cycle, which is the worst case. The 1.8 is measured.
        fraction, weight = max(fraction, 1 / size), 1 - 1 / (1 + max(2, client.max_degree))
        return min(gamma, 1.8 * fraction / weight**2 if round(fraction * size) > 1 else 0.9 * fraction / weight)

    def _change(self, client: Client, x: Array, copy: Array) -> Patch:
        if self.compression is None:
            return Patch(x, None, x.nbytes)
        return self.compression.towards(x, copy, client.rng)
