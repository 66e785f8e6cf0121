"""The push-pull method (Pu, Shi, Xu and Nedić, 2021)."""

from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client


class PushPull(Algorithm):
    """Gradient tracking for one-way links: models are averaged by the receiver, gradients shared out by the sender.

    x ← Π(Σ_j A_ij (x_j − step · y_j)) and y ← Σ_j C_ij y_j + ∇l_i(new x) − ∇l_i(old x).
    """

    def run(self, client: Client) -> Program:
        x = client.initial_model
        y = g = yield client.gradient(x)
        for t in client.rounds():
            stepped = x - self.step(t) * y
            for j, share in client.shares.items():
                client.send(j, x=stepped, y=share * y)
            inbox = yield client.gather(missing="skip")
            x = client.constraint.project(inbox.mix("x", own=stepped))
            previous_g, g = g, (yield client.gradient(x))
            y = (1 - sum(client.shares.values())) * y + sum(message["y"] for message in inbox.fresh) + g - previous_g
            client.report(x)
