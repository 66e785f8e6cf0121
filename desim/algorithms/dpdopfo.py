"""Algorithm 1 of "Projection-Free Decentralized Federated Learning with Privacy Guarantees in Complex Systems"."""

import math
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.unused import warn_of_unused
from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Algorithm, Options, Program, Schedule, Step
from desim.client.client import Client
from desim.client.optimizers import Optimizer
from desim.client.requests import Request
from desim.errors import SettingError


class DPDOPFO(Algorithm):
    """Tracks the network's mean gradient with neighbours, and steps towards the feasible point that it favours.

    With `exchanges=2` it is exactly as published. By default s travels with the next round's z, in one message, and so
    is mixed over the next round's graph.
    With `round_epsilon` (ε0), both sent vectors get Laplace noise of scale step·√d·diameter/ε0.
    The ablations are `tracking=False`, and a `projection_step` for a projected gradient step in place of the oracle.
    With `local_epochs`, the summed gradients of that much local descent at `local_step` stand for the gradient.
    """

    stackable = True
    needs_bounded_set = needs_doubly_stochastic = True
    models_per_message, max_age = 2, None
    adjacency = "replace_one"  # As the paper defines it.

    def __init__(
        self,
        step: Step = 0.05,
        round_epsilon: float | None = None,
        *,
        delta: float = 1e-5,
        exchanges: int = 1,
        tracking: bool = True,
        projection_step: Step | None = None,
        local_epochs: float | None = None,
        local_step: float = 0.01,
        optimizer: Optimizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(delta=delta, **options)
        self.step = Schedule("step", step, checks.fraction)
        self.round_epsilon = checks.optional(checks.positive, "round_epsilon", round_epsilon)
        if round_epsilon is None:
            warn_of_unused(DPDOPFO, missing="round_epsilon", delta=delta)
        if checks.count("exchanges", exchanges) > 2:
            raise SettingError(f"exchanges must be 1 or 2, not {exchanges}")
        self.exchanges, self.tracking = exchanges, checks.flag("tracking", tracking)
        self.projection_step = None if projection_step is None else Schedule("projection_step", projection_step)
        self.local_epochs = checks.optional(checks.positive, "local_epochs", local_epochs)
        self.local_step = checks.positive("local_step", local_step)
        self.optimizer = optimizer and optimizers.checked("optimizer", optimizer)
        if optimizer is not None and local_epochs is None:
            raise SettingError("DPDOPFO's optimizer is for local training: give local_epochs too")

    def run(self, client: Client) -> Program:
        z = client.initial_model
        s, mixed_s, previous_g = np.zeros_like(z), None, None
        apart, together = self.tracking and self.exchanges == 2, self.tracking and self.exchanges == 1
        for t in client.rounds():
            if self.round_epsilon is not None:
                client.claim_release(self.round_epsilon)
            # On a timetable, the first of two exchanges must leave time for the second.
            patience_s = client.round_s / 2 if apart and client.round_s else None
            inbox = yield self._exchange(client, {"x": z, "s": s} if together else {"x": z}, patience_s)
            z_hat = inbox.mix("x")
            if together and previous_g is not None:
                mixed_s = inbox.mix("s")
            g = yield from self._gradient(client, z_hat)
            s, previous_g = g if mixed_s is None else mixed_s + g - previous_g, g
            if apart:
                mixed_s = (yield self._exchange(client, {"s": s})).mix("s")
            if self.projection_step is None:
                z = z_hat + self.step(t) * (client.constraint.oracle(s) - z_hat)
            else:
                z = client.constraint.project(z_hat - self.projection_step(t) * s)
            client.report(z)

    def _exchange(self, client: Client, values: dict[str, Array], patience_s: float | None = None) -> Request:
        if self.round_epsilon is not None:
            step, size = self.step(client.round), len(next(iter(values.values())))
            scale = step * math.sqrt(size) * client.constraint.diameter / self.round_epsilon  # Lemma 1
            values = {name: v + client.rng.laplace(0, scale, size).astype(v.dtype) for name, v in values.items()}
        client.broadcast(**values)
        return client.gather(patience_s, missing="reuse", max_age=self.max_age)

    def _gradient(self, client: Client, z: Array) -> Program:
        if self.local_epochs is None:
            return (yield client.gradient(z))
        trained = yield client.train(z, self.local_step, epochs=self.local_epochs, optimizer=self.optimizer)
        return (z - trained) / self.local_step
