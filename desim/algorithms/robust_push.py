"""Push-sum over running sums, which keeps masks whole when messages are lost."""

from collections.abc import Callable
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.gradients import GradientSource
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Algorithm, Options, Program, Schedule, Step
from desim.client.client import Client
from desim.client.running_sums import RunningSums
from desim.errors import SettingError
from desim.privacy.masks import Masks

_LEAST_WEIGHT = 1e-12  # A client that hears nobody runs out of weight, and z / w would overflow.


class RobustPush(Algorithm):
    """Gradient descent with push-sum averaging, from which a lost message takes nothing.

    z −= step · g; z and the weight w are shared out through running sums; x = Π(z / w). Only x is projected, so `masks`
    stay whole in z until they cancel. With a total `epsilon`, g is clipped and noised. By default the step falls from
    0.6 to 0 over the run, so that the last masks, which have no time to cancel, weigh little.

    With `skip_down`, clients that are down get no shares, which takes a scheduler's word for who is up. Without it,
    a dead client drains the weight, and steps grow without bound.
    """

    stackable = True
    needs_recurring_links = addresses_each = running_sums = needs_exact_sums = True
    mixes_by = "shares"
    step: Callable[[int], float] = Schedule("step", 0.6)  # Stands for the default, which needs the number of rounds.

    def __init__(
        self,
        step: Step | None = None,
        epsilon: float | None = None,
        *,
        delta: float = 1e-5,
        clip: float = 2.0,
        batch_size: int | None = None,
        masks: Masks | None = None,
        skip_down: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        self.gradient = GradientSource(epsilon, clip, batch_size, masks=masks)
        self.skip_down = checks.flag("skip_down", skip_down)
        if epsilon is None:
            warn_of_unused(RobustPush, missing="epsilon", clip=clip, delta=delta)
        if self.compression is not None and self.compression.entries_sent < 1:
            raise SettingError("sparse running sums let z lag behind its weight: use ds.Quantise, or ds.CHOCO")

    def run(self, client: Client) -> Program:
        x = client.initial_model
        sums = RunningSums(client, z=x, w=1.0)
        for t in client.rounds():
            g = yield self.gradient(client, x)
            fading = 1 - t / (client.last_round + 1) if self.step is RobustPush.step else 1
            sums["z"] -= fading * self.step(t) * g
            sums.send_among(client.members() if self.skip_down else None)
            sums.collect((yield client.gather(missing="skip", max_age=0)))
            drained = sums["w"] <= _LEAST_WEIGHT  # Then x stays, and the 1 that is added only prevents an overflow.
            x = np.where(drained, x, client.constraint.project(sums["z"] / (sums["w"] + drained)))
            client.report(x)
