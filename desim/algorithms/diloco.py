"""DiLoCo (Douillard et al., 2023)."""

from typing import Unpack

from desim.algorithms.all_reduce import AllReducing
from desim.client import optimizers
from desim.client.algorithm import Options, Program, Schedule, Step
from desim.client.client import Client
from desim.client.optimizers import SGD, AdamW, Optimizer, State

_INNER, _OUTER = AdamW(), SGD(momentum=0.9, nesterov=True)


class DiLoCo(AllReducing):
    """Clients take many AdamW steps each, and then all take one Nesterov step towards the mean of their models.

    Δ = x − mean_i y_i, where y_i is x after `local_steps` steps of the `optimizer` at client i. The `outer_optimizer`
    then takes Δ as its gradient, at `outer_step`. The ring averages the y_i and not the Δ_i, which is the same until a
    fault, and after one draws the clients together again. `step` is AdamW's, so it is smaller than that of plain SGD.
    """

    def __init__(
        self,
        step: Step = 0.01,
        *,
        local_steps: int = 10,
        optimizer: Optimizer = _INNER,
        outer_step: Step = 0.7,
        outer_optimizer: Optimizer = _OUTER,
        copies: int = 1,
        retries: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, local_steps, optimizer, copies, retries, **options)
        self.outer_step = Schedule("outer_step", outer_step)
        self.outer_optimizer = optimizers.checked("outer_optimizer", outer_optimizer)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        state: State = {}
        for _ in client.rounds():
            mean, was_behind = yield from self._trained_mean(client, x)
            if was_behind:  # The way from its old model to the mean is no round's change.
                x, state = mean, {}
            x = client.constraint.project(
                x - self.outer_optimizer.move(x, x - mean, self.outer_step(client.round), state)
            )
            client.report(x)
