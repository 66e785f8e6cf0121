"""What users write themselves, for the random scenarios."""

from itertools import cycle

import numpy as np

import desim as ds


class Scripted(ds.Algorithm):
    """Its seed decides what each round does, and in which order."""

    stackable = True

    def __init__(self, seed, **options):
        super().__init__(**options)
        self.seed = seed

    def run(self, client):
        rng, x = np.random.default_rng(self.seed), client.initial_model  # All clients draw the same script.
        habits = rng.permutation(["mix", "mix", "share", "compute", "compute", "sleep", "report"])[: rng.integers(2, 8)]
        habits, skipped = [*habits, "compute"][:: rng.choice([1, -1])], rng.choice([0, 0.3])
        reuse = rng.choice(["reuse", "skip"]), rng.choice([1, 3, None])
        rules = [(rng.choice([None, 0.0, 0.07]), *reuse) for _ in range(3)]
        work, sums = rng.integers(6), ds.RunningSums(client, y=x, w=1.0)
        last = client.last_round - rng.choice([0, 0, 0, 2])
        for t in client.rounds():
            if work == 2:
                x = x - 0.02 * (yield client.private_gradient(x, noise_multiplier=2.0, masks=ds.Masks()))
            for habit, rule in zip(habits, cycle(rules)):
                if rng.random() < skipped:
                    continue
                if habit == "mix":
                    client.broadcast(x=x, y=client.id + t)
                    if rng.random() < 0.3:
                        x = yield from self._descend(client, x, work)
                    inbox = yield client.gather(*rule)
                    x = inbox.mix("x", own=x) + 1e-3 * inbox.mix("y")
                elif habit == "share":
                    sums["y"] += 0.1 * x
                    sums.send(x=x, y=t)
                    sums.collect((yield client.gather(*rule)))
                    x = x + 0.01 * sums["y"] / (1 + sums["w"])
                elif habit == "compute":
                    x = yield from self._descend(client, x, work)
                elif habit == "sleep":
                    yield client.sleep(rng.choice([0, 0.05]))
                else:
                    client.report(x, **{f"told{rng.integers(2)}": client.time_s + client.rng.random()})
            if rng.random() >= skipped:
                client.report(client.constraint.project(x))
            if t >= last:
                return

    def _descend(self, client, x, work):
        if work == 0:
            return (yield client.train(x, 0.05, batches=2, optimizer=Sign(), proximal=0.1))
        if work == 1:
            return (yield client.private_train(x, 0.05, noise_multiplier=2.0))
        if work == 2:
            return x - 0.02 * (yield client.private_gradient(x, noise_multiplier=2.0))
        g = yield client.gradient(x, batch_size=2 if work == 3 else None)
        return x - 0.1 * g / (1 + (yield client.loss(x)) if work == 4 else np.maximum(1, np.linalg.norm(g)))


class Sign(ds.SGD):
    def move(self, x, gradient, step, state):
        state["mean"] = 0.5 * state.get("mean", 0) + gradient
        return step * np.tanh(state["mean"] / (1 + np.abs(gradient).max()))


class Tilted(ds.Problem):
    convex = True

    def __init__(self, centres, constraint):
        self.centres, self.constraint, self.dimension = centres, constraint, centres.shape[1]

    def loss(self, client, x):
        return np.sum((x - self.centres[client]) ** 2) * (1 + client % 2) / 4

    def gradient(self, client, x):
        x -= self.centres[client]
        return x * (1 + client % 2) / 2

    def accuracy(self, x):
        return 1 / (1 + x @ x)


class Shifted(ds.L2Ball):
    def project(self, x):
        return 0.1 + super().project(x - 0.1)

    def oracle(self, direction):
        return 0.1 + super().oracle(direction)


class Steps(ds.Distribution):
    """Its values tie with each other and with deadlines."""

    def quantile(self, share):
        return np.ceil(4 * share + 1e-9) / 20
