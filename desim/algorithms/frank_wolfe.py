"""Frank–Wolfe (1956), with the consensus steps of Wai, Lafond, Scaglione and Moulines (2017)."""

from typing import Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Program, Schedule, Step
from desim.client.client import Client


def _classical_step(t: int) -> float:
    return 2 / (t + 2)


class FrankWolfe(Algorithm):
    """Averages models and then gradients with neighbours, and steps towards the best feasible point.

    Two exchanges a round, and no tracking. With one client, or a complete graph, it is the classical method.
    """

    stackable = True
    needs_bounded_set = needs_doubly_stochastic = True
    models_per_message = 2  # Over its two exchanges.

    def __init__(self, step: Step = _classical_step, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.step = Schedule("step", step, checks.fraction)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather(client.patience_s / 2)  # On a timetable, this leaves time for the second.
            x_hat = inbox.mix("x")
            client.broadcast(g=(yield client.gradient(x_hat)))
            inbox = yield client.gather()
            x = x_hat + self.step(t) * (client.constraint.oracle(inbox.mix("g")) - x_hat)
            client.report(x)
