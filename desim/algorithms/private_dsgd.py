"""Decentralized SGD on the private gradients of DP-SGD (Abadi et al., 2016)."""

from typing import Unpack

from desim import checks
from desim.algorithms.epsilon_first import EpsilonFirst
from desim.algorithms.gradients import GradientSource
from desim.algorithms.local_steps import LocalOptions, LocalSteps
from desim.arrays import Array
from desim.client.algorithm import Program, Step
from desim.client.client import Client
from desim.client.optimizers import State
from desim.client.requests import Request
from desim.privacy.masks import Masks, check_usable


class PrivateDSGD(EpsilonFirst, LocalSteps):
    """Takes a clipped, noised gradient step, then averages models with neighbours.

    x ← Π(Σ_j A_ij (x_j − step · g_j)), with the noise calibrated to a total `epsilon`.
    """

    stackable = True
    needs_doubly_stochastic = True

    def __init__(
        self,
        epsilon: float,
        delta: float = 1e-5,
        *,
        step: Step = 0.1,
        clip: float = 2.0,
        batch_size: int | None = None,
        mechanism: str = "gaussian",
        masks: Masks | None = None,
        **options: Unpack[LocalOptions],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        self.gradient = GradientSource(checks.positive("epsilon", epsilon), clip, batch_size, mechanism, masks)
        check_usable(masks, mechanism, self.local_steps)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        state: State = {}
        for t in client.rounds():
            move = yield from self._move(client, x, t, state)
            client.broadcast(x=x - move)
            inbox = yield client.gather(missing="skip")
            x = client.constraint.project(inbox.mix("x"))
            client.report(x)

    def _gradient(self, client: Client, x: Array) -> Request:
        return self.gradient(client, x, self.local_steps)
