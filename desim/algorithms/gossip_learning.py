"""Gossip learning (Ormándi, Hegedűs and Jelasity, 2013)."""

from typing import Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client


class GossipLearning(Algorithm):
    """Sends its model to one random neighbour and averages in whatever has arrived, waiting for nobody.

    A round is one local step. After each, a client rests for `rest_s`, or on a timetable until its next slot.
    """

    asynchronous = True

    def __init__(self, step: Step = 0.1, *, rest_s: float = 0.0, **options: Unpack[Options]) -> None:
        super().__init__(step, **options)
        self.rest_s = checks.non_negative("rest_s", rest_s)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        for t in client.rounds():
            g = yield client.gradient(x)
            x = client.constraint.project(x - self.step(t) * g)
            if neighbours := client.out_neighbours:
                client.send(neighbours[int(client.rng.random() * len(neighbours))], x=x)
            if self.rest_s:
                yield client.sleep(self.rest_s)
            while message := (yield client.receive(patience_s=0)):
                x = 0.5 * (x + message["x"])
            client.report(x)
