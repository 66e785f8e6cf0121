"""Several local steps a round, with an optimiser, which the gossip methods offer alike."""

from typing import Unpack

from desim import checks
from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client
from desim.client.optimizers import Optimizer, State
from desim.client.requests import Request


class LocalOptions(Options, total=False):
    local_steps: int
    optimizer: Optimizer | None


class LocalSteps(Algorithm):
    """In its equations, step · ∇l_i(x) stands for the whole move of `local_steps` steps of the `optimizer`."""

    local_steps = 1
    optimizer: Optimizer = optimizers.PLAIN

    def __init__(
        self,
        step: Step | None = None,
        *,
        local_steps: int | None = None,
        optimizer: Optimizer | None = None,
        delta: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        if local_steps is not None:
            self.local_steps = checks.count("local_steps", local_steps)
        if optimizer is not None:
            self.optimizer = optimizers.checked("optimizer", optimizer)

    def _move(
        self, client: Client, x: Array, t: int, state: State, *, onto: Array | None = None, weight: float = 1
    ) -> Program:
        """The sum of a round's local steps, the first from `x`. The optimiser's `state` is a local variable of `run`.

        A move leads to `onto` − move / `weight`, by default x − move, and the next step starts there. Steps from
        anywhere else would overshoot, and enough of them diverge at any step size.
        """
        step = self.step(t)
        move = self.optimizer.move(x, (yield self._gradient(client, x)), step, state)
        for _ in range(1, self.local_steps):
            y = (x if onto is None else onto) - move / weight
            move = move + self.optimizer.move(y, (yield self._gradient(client, y)), step, state)
        return move

    def _gradient(self, client: Client, x: Array) -> Request:
        return client.gradient(x)
