"""Federated averaging (McMahan et al., 2017)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from desim import checks
from desim.algorithms.leaders import LocalTraining, merged_by_records
from desim.algorithms.server_led import ServerLed
from desim.algorithms.server_step import ServerStep
from desim.algorithms.unused import warn_of_unused
from desim.arrays import Array
from desim.client.algorithm import Options, Program, Step
from desim.client.client import Client
from desim.client.message import Message
from desim.client.optimizers import Optimizer, State
from desim.errors import SettingError


class FedAvg(ServerLed):
    """Clients train locally, and a central server averages their models.

    Each round a random `fraction` of the clients trains. The server weights those that meet its deadline by their
    records, and sends the result to the next round's sample; a client that misses it sits that round out.
    With `online`, the sample is drawn among the clients that are up. With `count`, a round closes once that many
    uploads are in. With `over_select`, such as 1.3, that many times as many clients are invited as are wanted (the
    `count`, or the `fraction`), and the round closes once the wanted number is in.
    `proximal` gives FedProx, and a `server_optimizer` FedAvgM or FedAdam. The privacy settings are those of
    RotatingDPFedAvg.
    """

    stackable = True

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_epochs: float = 1,
        fraction: float = 1.0,
        online: bool = False,
        count: int | None = None,
        over_select: float | None = None,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        clip: float = 1.0,
        clipping: str = "example",
        private: str | Callable[[Client], bool] = "all",
        delta: float = 1e-5,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
        server_step: Step = 1.0,
        server_optimizer: Optimizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, fraction, ServerStep(server_step, server_optimizer), delta=delta, **options)
        self.online = checks.flag("online", online)
        self.count = checks.optional(checks.count, "count", count)
        self.over_select = checks.optional(checks.positive, "over_select", over_select)
        if over_select is not None and over_select < 1:
            raise SettingError(f"over_select is a factor of at least 1, such as 1.3 for 30% more, not {over_select!r}")
        if over_select is not None and (count is None) == (fraction == 1):
            raise SettingError("over_select needs the number of clients that a round wants: either count or fraction")
        self.training = LocalTraining(
            local_epochs, noise_multiplier, clip, clipping, private, epsilon, optimizer, proximal
        )
        if noise_multiplier is None and epsilon is None:
            warn_of_unused(
                FedAvg,
                missing="epsilon or noise_multiplier",
                clip=clip,
                clipping=clipping,
                private=private,
                delta=delta,
            )

    def _work(self, client: Client, invitation: Mapping[str, Any], t: int, state: State) -> Program:
        return {"x": (yield self.training(client, invitation["x"], self.step(t)))}

    def _mean(self, server: Client, uploads: Sequence[Message], x: Array) -> Array:
        return merged_by_records(server, uploads, self.aggregator, x)

    def _stacking_obstacle(self, fixed_two_way: bool) -> str | None:
        return super()._stacking_obstacle(fixed_two_way) if self.training.private == "all" else "only some are private"

    def _training_time_s(self, node: Client) -> float:
        return node.training_time_s(epochs=self.training.epochs)
