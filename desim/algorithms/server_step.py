"""A server's own optimiser, which takes the clients' mean change as its gradient (Reddi et al., 2021)."""

from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Schedule, Step
from desim.client.optimizers import Optimizer, State


class ServerStep:
    def __init__(self, step: Step, optimizer: Optimizer | None) -> None:
        self._step, self._optimizer = Schedule("server_step", step), optimizers.checked("server_optimizer", optimizer)

    def towards(self, x: Array, target: Array, t: int, state: State) -> Array:
        step = self._step(t)
        if step == 1 and self._optimizer == optimizers.PLAIN:
            return target
        return x - self._optimizer.move(x, x - target, step, state)

    def __repr__(self) -> str:
        return f"{self._step} with {self._optimizer}"
