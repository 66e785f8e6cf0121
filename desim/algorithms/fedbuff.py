"""FedBuff (Nguyen et al., 2022)."""

import math
from typing import Unpack

from desim import checks
from desim.algorithms.leaders import await_opening, await_result
from desim.algorithms.server_step import ServerStep
from desim.client import optimizers
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client
from desim.client.optimizers import Optimizer, State

_LARGEST_DEFAULT_BUFFER = 10


class FedBuff(Algorithm):
    """Clients train at their own pace, and a server applies their changes whenever a buffer of them is full.

    x ← x − server_step · Σ Δ_i / (buffer · √(1 + τ_i)), where Δ_i is what client i's training took off a model that is
    now τ_i rounds old. A round is one such step, and each upload is answered with the server's model. The `buffer` is
    by default half of the clients, and at most 10. A server that hears nothing for a deadline applies what it has.
    """

    asynchronous = needs_exact_sums = True

    def __init__(
        self,
        step: Step = 0.1,
        *,
        buffer: int | None = None,
        local_epochs: float = 1,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
        server_step: Step = 1.0,
        server_optimizer: Optimizer | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, **options)
        self.buffer = checks.optional(checks.count, "buffer", buffer)
        self.local_epochs = checks.positive("local_epochs", local_epochs)
        self.optimizer = optimizers.checked("optimizer", optimizer)
        self.proximal = checks.non_negative("proximal", proximal)
        self.server_step = ServerStep(server_step, server_optimizer)

    def run(self, client: Client) -> Program:
        x, version = client.initial_model, client.storage.get("version", 1)
        for t in client.rounds():
            yield from await_opening(client)
            while client.latest_round <= t:  # A quick client uploads several times in one of the server's rounds.
                trained = yield client.train(
                    x, self.step(t), epochs=self.local_epochs, optimizer=self.optimizer, proximal=self.proximal
                )
                client.send("server", change=x - trained, version=version)
                answer = yield from await_result(
                    client, lambda message: True, math.inf, 2 * client.patience_s, client.clients
                )
                while answer:
                    if answer["version"] >= version:
                        x, version = answer["x"], answer["version"]
                    answer = yield client.receive(0)
            if client.latest_round > client.last_round > t + 1 and version <= client.last_round:
                return client.report(x)  # The server has gone for good, so the remaining rounds never were.
            client.skip_to(client.latest_round - 1)
            client.storage["version"] = version
            client.report(x)

    def serve(self, server: Client) -> Program:
        x, buffer = server.initial_model, self.buffer or min(_LARGEST_DEFAULT_BUFFER, max(1, server.clients // 2))
        state: State = {}
        silence_s = server.training_time_s(epochs=self.local_epochs) + 2 * server.patience_s
        for t in server.rounds():
            total, count = 0, 0
            while count < buffer and (upload := (yield server.receive(silence_s))):
                total, count = total + upload["change"] / math.sqrt(1 + max(0, t - upload["version"])), count + 1
                if count < buffer:
                    server.send(upload.src, x=x, version=t)
            if count:
                x = server.constraint.project(self.server_step.towards(x, x - total / buffer, t, state))
            if t == server.last_round:
                server.broadcast(x=x, version=t + 1)
            elif upload:
                server.send(upload.src, x=x, version=t + 1)
            server.report(x)
