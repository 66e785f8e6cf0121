"""Torch modules and data for the tests of neural problems."""

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import desim as ds
from desim.problems.base import Batch

SITES = ("a", "b", "c")
IMAGE = (2, 13, 11)


def random_data(shape=IMAGE, classes=4, records=240):
    rng = np.random.default_rng(1)
    features = rng.random((records, *shape), dtype=np.float32)
    features[:, ..., :4] = 0  # A blank margin, as in MNIST, makes ties in pooling.
    targets = rng.integers(classes, size=records) if classes else rng.normal(size=records)
    names = tuple(map(str, range(classes))) if classes else None
    return ds.Dataset("random", features, targets, features[:70], targets[:70], names)


def token_data():
    """Counting modulo 7 from a random start, with some targets left out."""
    rng = np.random.default_rng(1)
    tokens = (rng.integers(7, size=(540, 1)) + np.arange(6)) % 7
    targets = tokens[:, 1:].copy()
    targets[:, 3:][rng.random((540, 2)) < np.linspace(0, 1, 540)[:, None]] = -100
    return ds.dataset(tokens[:240, :-1], targets[:240], test=(tokens[240:, :-1], targets[240:]))


def holding(make, model):
    module = make()
    vector_to_parameters(torch.tensor(model), module.parameters())
    return module


def autograd(module, loss):
    return parameters_to_vector(part.contiguous() for part in torch.autograd.grad(loss, list(module.parameters())))


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 3, (3, 2)), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(3, 5, (2, 3), padding=(1, 2), bias=False), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(45, 6, bias=False), nn.ReLU(), nn.Linear(6, 4)),
    )


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(286, 7), nn.Tanh(), nn.Linear(7, 4))


def strided():
    return nn.Sequential(nn.Conv2d(2, 4, 3, stride=2), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(120, 4))


class Branching(nn.Module):
    """vmap cannot follow a branch on a value."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(286, 4)

    def forward(self, x):
        return self.layer(x.flatten(1)) * (2 if x.min() >= 0 else 1)


class Recurrent(nn.Module):
    """An LSTM whose output layer is tied to its embedding."""

    def __init__(self, tokens=7, batch_first=True):
        super().__init__()
        self.embedding, self.head = nn.Embedding(tokens, 8), nn.Linear(8, tokens)
        self.lstm = nn.LSTM(8, 8, batch_first=batch_first)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])


MODULES = [convolutional, dense, strided, Branching]


def setting(make, data, **options):
    """An objective, a different model for each client, and ragged batches with their records."""
    objective = ds.Neural(make, data, ds.IID(), **options).build(SITES, 0)
    rng = np.random.default_rng(2)
    models = objective.initial_model + rng.normal(0, 0.1, (3, len(objective.initial_model))).astype(np.float32)
    batches = [Batch(client, 1, rng.permutation(80)[:size], 0) for client, size in enumerate((70, 1, 9))]
    owned = ds.IID().divide(data, SITES, 0)
    rows = [owned[batch.client][batch.rows] for batch in batches]
    return objective, models, batches, [(torch.tensor(data.features[r]), torch.tensor(data.targets[r])) for r in rows]
