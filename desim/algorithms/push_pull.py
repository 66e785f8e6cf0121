"""The push-pull method (Pu, Shi, Xu and Nedić, 2021)."""

from desim.algorithms.sharing import SharingAlgorithm
from desim.client.algorithm import Program
from desim.client.client import Client


class PushPull(SharingAlgorithm):
    """Gradient tracking for one-way links: models are averaged by the receiver, gradients shared out by the sender.

    x ← Π(Σ_j A_ij (x_j − step · y_j)) and y ← Σ_j C_ij y_j + ∇l_i(new x) − ∇l_i(old x).
    With `running_sums`, no part of y is lost with a message or in a crash.
    """

    stackable = True
    models_per_message = 2
    mixes_by = ("weights", "shares")

    def run(self, client: Client) -> Program:
        x = client.initial_model
        first_g = yield client.gradient(x)
        held = self._holding(client, y=first_g)
        # Σy = Σg, so the last gradient must live exactly as long as y does.
        last = client.storage if self.running_sums else {}
        last.setdefault("g", first_g)
        for t in client.rounds():
            stepped = x - self.step(t) * held["y"]
            held.send(x=stepped)
            inbox = yield client.gather(missing="skip")
            held.collect(inbox)
            x = client.constraint.project(inbox.mix("x", own=stepped))
            g = yield client.gradient(x)
            held["y"] = held["y"] + g - last["g"]
            last["g"] = g
            client.report(x)
