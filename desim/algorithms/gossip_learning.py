"""Gossip learning (Ormándi, Hegedűs and Jelasity, 2013)."""

from typing import Unpack

from desim import checks
from desim.algorithms.local_steps import LocalOptions, LocalSteps
from desim.arrays import Array
from desim.client.algorithm import Program, Step
from desim.client.client import Client
from desim.client.optimizers import State


class GossipLearning(LocalSteps):
    """Sends its model to one random neighbour and averages in whatever has arrived, waiting for nobody.

    A round is `local_steps` steps. After each, a client rests for `rest_s`, or on a timetable until its next slot.
    One message cannot be judged alone, so an `aggregator` merges the last model that came from each sender.
    """

    asynchronous = True

    def __init__(self, step: Step = 0.1, *, rest_s: float = 0.0, **options: Unpack[LocalOptions]) -> None:
        super().__init__(step, **options)
        self.rest_s = checks.non_negative("rest_s", rest_s)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        state: State = {}
        heard: dict[int, Array] = {}
        for t in client.rounds():
            move = yield from self._move(client, x, t, state)
            x = client.constraint.project(x - move)
            if neighbours := client.out_neighbours:
                client.send(neighbours[int(client.rng.random() * len(neighbours))], x=x)
            if self.rest_s:
                yield client.sleep(self.rest_s)
            while message := (yield client.receive(patience_s=0)):
                if self.aggregator is None:
                    x = 0.5 * (x + message["x"])
                else:
                    heard[message.src] = message["x"]
                    x = client.aggregate(self.aggregator, [*heard.values(), x], own=x)
            client.report(x)
