"""Stochastic gradient push (Nedić and Olshevsky, 2016; Assran, Loizou, Ballas and Rabbat, 2019)."""

from desim.algorithms.local_steps import LocalSteps
from desim.algorithms.sharing import SharingAlgorithm
from desim.client.algorithm import Program
from desim.client.client import Client
from desim.client.optimizers import State
from desim.errors import SettingError


class GradientPush(SharingAlgorithm, LocalSteps):
    """Gradient descent with push-sum averaging, whose weight undoes the bias of one-way links.

    Each client shares out its weight w and the mass w·x − step · ∇l_i(x). Then x ← Π(mass / w).
    With `running_sums`, neither is lost with a message or in a crash.
    """

    stackable = True

    def run(self, client: Client) -> Program:
        if self.running_sums and self.compression is not None and self.compression.entries_sent < 1:
            raise SettingError("sparse running sums let the mass lag behind its weight: use ds.Quantise, or ds.CHOCO")
        x = client.initial_model
        state: State = {}
        held = self._holding(client, mass=x, weight=1.0)
        for t in client.rounds():
            move = yield from self._move(client, x, t, state, weight=held["weight"])
            held["mass"] = held["weight"] * x - move
            held.send()
            held.collect((yield client.gather(missing="skip")))
            x = client.constraint.project(held["mass"] / held["weight"])
            client.report(x)
