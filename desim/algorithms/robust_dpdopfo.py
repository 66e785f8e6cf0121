"""DPDOPFO repaired: running sums make up for lost messages, and noise enters only where data does."""

from typing import Any, Unpack

import numpy as np

from desim import checks
from desim.algorithms.gradients import GradientSource
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Algorithm, Options, Program, Schedule, Step
from desim.client.client import Client


class RobustDPDOPFO(Algorithm):
    """DPDOPFO in which the next message to get through makes up for those that were lost.

    With a total `epsilon`, every message follows from clipped, noised gradients alone. `step` (α) and `momentum` (ρ,
    the weight of the newest gradient) default to schedules that suit the problem. The running sums are those of robust
    push-sum (Hadjicostis, Vaidya and Domínguez-García); no convergence proof is known for the combination.
    """

    needs_bounded_set = needs_recurring_links = True

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float = 1e-5,
        *,
        step: Step | None = None,
        momentum: Step | None = None,
        clip: float = 2.0,
        batch_size: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(delta=delta, **options)
        self.gradient = GradientSource(epsilon, clip, batch_size)
        if epsilon is None:
            warn_of_unused(RobustDPDOPFO, missing="epsilon", clip=clip, delta=delta)
        given = {"step": step, "momentum": momentum}
        self.schedules = {name: Schedule(name, s, checks.fraction) for name, s in given.items() if s is not None}

    def run(self, client: Client) -> Program:
        schedules = _default_schedules(client) | self.schedules
        x = client.initial_model
        # The sums balance only if no client forgets its part, so they are stored, and changed in place.
        v, y, sent, seen = client.storage.setdefault("tracker", (np.zeros_like(x), np.zeros_like(x), {}, {}))
        for t in client.rounds():
            g = yield self.gradient(client, x)
            change = schedules["momentum"](t) * (g - v)
            v += change
            y += change
            for j, share in client.shares.items():
                sent[j] = sent.get(j, 0) + share * y
                client.send(j, x=x, total=sent[j])
            y *= 1 - sum(client.shares.values())
            inbox = yield client.gather(missing="skip", max_age=0)
            for message in inbox.fresh:
                seen_round, seen_total = seen.get(message.src, (0, 0))
                if message.round > seen_round:
                    y += message["total"] - seen_total
                    seen[message.src] = message.round, message["total"]
            x_hat = inbox.mix("x", own=x)
            x = x_hat + schedules["step"](t) * (client.constraint.oracle(y) - x_hat)
            client.report(x)


def _default_schedules(client: Client) -> dict[str, Any]:
    """Averaging all past gradients suits only a fixed convex loss. Any other needs to forget."""
    if not client.loss_is_convex:
        return {"step": lambda t: 0.05 / (1 + t / 20), "momentum": lambda t: 0.1}
    if client.loss_changes:
        return {"step": lambda t: max(2 / (t + 20), 0.03), "momentum": lambda t: max(2 / (t + 1), 0.3)}
    return {"step": lambda t: 2 / (t + 20), "momentum": lambda t: 2 / (t + 1)}
