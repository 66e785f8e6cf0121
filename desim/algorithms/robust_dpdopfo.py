"""DPDOPFO repaired: running sums make up for lost messages, and noise enters only where data does."""

from collections.abc import Callable
from typing import NamedTuple, Unpack

import numpy as np

from desim import checks
from desim.algorithms.epsilon_first import EpsilonFirst
from desim.algorithms.gradients import GradientSource
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Options, Program, Schedule, Step
from desim.client.client import Client
from desim.client.running_sums import RunningSums
from desim.errors import SettingError
from desim.privacy.masks import Masks


class _Rates(NamedTuple):
    step: Callable[[int], float]
    momentum: Callable[[int], float]
    heal: Callable[[int], float]


def _averaging(floor: float = 0.0) -> Callable[[int], float]:
    return lambda t: max(2 / (t + 1), floor)


# Averaging all past gradients suits only a fixed convex loss. Any other needs to forget.
_FIXED = _Rates(Schedule("step", lambda t: 2 / (t + 20)), _averaging(), _averaging())
_CHANGING = _Rates(lambda t: max(2 / (t + 20), 0.03), _averaging(0.3), _averaging(0.03))
_NEURAL = _Rates(lambda t: 0.05 / (1 + t / 20), lambda t: 0.1, _averaging(0.03))


class RobustDPDOPFO(EpsilonFirst):
    """DPDOPFO in which the next message to get through makes up for those that were lost.

    With a total `epsilon`, every message follows from clipped, noised gradients alone. `step` (α), `momentum` (ρ, the
    weight of the newest gradient) and `heal` (β, how fast the tracker forgets what no message will repair) default to
    schedules that suit the problem. By default it keeps `running_sums` unless links rarely recur, and then mixes the
    trackers that arrive. No convergence proof is known for the combination.
    """

    stackable = True
    needs_bounded_set = addresses_each = True
    models_per_message = models_per_link = 2
    step: Callable[[int], float] = _FIXED.step  # Stands for the default: `run` takes the one for its problem.

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float = 1e-5,
        *,
        step: Step | None = None,
        momentum: Step | None = None,
        heal: Step | None = None,
        running_sums: bool | None = None,
        clip: float = 2.0,
        batch_size: int | None = None,
        masks: Masks | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(delta=delta, **options)
        self.gradient = GradientSource(epsilon, clip, batch_size, masks=masks)
        if epsilon is None:
            warn_of_unused(RobustDPDOPFO, missing="epsilon", clip=clip, delta=delta)
        if step is not None:
            self.step = Schedule("step", step, checks.fraction)
        self.momentum = None if momentum is None else Schedule("momentum", momentum, checks.fraction)
        self.heal = None if heal is None else Schedule("heal", heal, checks.probability)
        running_sums = checks.optional(checks.flag, "running_sums", running_sums)
        # Without healing, only the sums keep the tracker's errors from adding up.
        self.running_sums = True if running_sums is None and heal == 0 else running_sums
        if self.aggregator is not None and self.running_sums is not False:
            raise SettingError("running sums would pass lies by the aggregator: give RobustDPDOPFO running_sums=False")
        if self.running_sums:
            self.needs_recurring_links = True
        elif self.running_sums is not None:
            self.models_per_link = 0

    def run(self, client: Client) -> Program:
        step, momentum, heal = self._rates(client)
        x = client.initial_model
        # The tracker balances only if no client forgets its part, so v and y are stored.
        v = client.storage.setdefault("v", np.zeros_like(x))
        sums = RunningSums(client, y=np.zeros_like(x))
        keeps_sums = client.links_recur if self.running_sums is None else self.running_sums
        for t in client.rounds():
            g = yield self.gradient(client, x)
            change = momentum(t) * (g - v)
            v += change
            y = sums["y"]
            y += change
            if rate := heal(t):
                y += rate * (v - y)
            if keeps_sums:
                sums.send(x=x)
                inbox = yield client.gather(missing="skip", max_age=0)
                sums.collect(inbox)
            else:
                client.broadcast(x=x, y=y)
                inbox = yield client.gather(missing="skip", max_age=0)
                y[:] = inbox.mix("y", own=y)
            x_hat = inbox.mix("x", own=x)
            x = x_hat + step(t) * (client.constraint.oracle(sums["y"]) - x_hat)
            client.report(x)

    def _rates(self, client: Client) -> _Rates:
        default = _NEURAL if not client.loss_is_convex else _CHANGING if client.loss_changes else _FIXED
        step = default.step if self.step is _FIXED.step else self.step
        return _Rates(step, self.momentum or default.momentum, self.heal or default.heal)
