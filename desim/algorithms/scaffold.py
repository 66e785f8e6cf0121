"""SCAFFOLD (Karimireddy et al., 2020), with its second rule for the control variates."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from desim import checks
from desim.algorithms.server_led import ServerLed
from desim.algorithms.server_step import ServerStep
from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Options, Program, Step
from desim.client.client import Client
from desim.client.message import Message
from desim.client.optimizers import Optimizer, State


class SCAFFOLD(ServerLed):
    """Federated averaging in which control variates keep local steps from drifting towards each client's own optimum.

    `local_steps` times, y ← y − step · (∇l_i(y) − c_i + c). Then c_i ← the mean of those gradients, and the server
    steps towards the mean y. Its c is the mean over all clients of the last c_i that it got. Clients send c_i and not
    its change, so that a lost upload leaves no lasting error.
    """

    stackable = needs_exact_sums = True
    models_per_message, models_per_link = 2, 0.5  # The server keeps each client's c_i.

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_steps: int = 4,
        fraction: float = 1.0,
        optimizer: Optimizer | None = None,
        server_step: Step = 1.0,
        server_optimizer: Optimizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, fraction, ServerStep(server_step, server_optimizer), **options)
        self.local_steps = checks.count("local_steps", local_steps)
        self.optimizer = optimizers.checked("optimizer", optimizer)

    def _work(self, client: Client, invitation: Mapping[str, Any], t: int, state: State) -> Program:
        y, total = invitation["x"], 0
        correction = invitation.get("control", 0) - client.storage.get("control", 0)
        for _ in range(self.local_steps):
            g = yield client.gradient(y)
            y, total = y - self.optimizer.move(y, g + correction, self.step(t), state), total + g
        control = client.storage["control"] = total / self.local_steps
        return {"x": y, "control": control}

    def _mean(self, server: Client, uploads: Sequence[Message], x: Array) -> Array:
        controls = server.storage.setdefault("controls", {})
        for upload in uploads:
            change = (upload["control"] - controls.get(upload.src, 0)) / server.clients
            server.storage["control"], controls[upload.src] = (
                server.storage.get("control", 0) + change,
                upload["control"],
            )
        return np.mean([upload["x"] for upload in uploads], axis=0)

    def _extras(self, server: Client) -> dict[str, Any]:
        return {"control": server.storage.get("control", 0)}

    def _training_time_s(self, node: Client) -> float:
        return node.training_time_s(batches=self.local_steps)
