"""DGD on the small CNN as a plain torch loop over clients, with no clock, trace or evaluation."""

import time

import torch
import work
from torch import nn


def small_cnn() -> nn.Module:
    """The same layers as ds.cnn() has for 28 × 28 images."""
    first, second = ([nn.Conv2d(*depths, 5), nn.ReLU(), nn.MaxPool2d(2)] for depths in [(1, 8), (8, 16)])
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(256, 10))


def loop(rounds: int) -> dict:
    clients = work.CNN_CLIENTS
    networks = [small_cnn() for _ in range(clients)]
    batches = [tuple(map(torch.from_numpy, work.batch_of(client, clients))) for client in range(clients)]

    def play_round() -> None:
        models = torch.stack([nn.utils.parameters_to_vector(each.parameters()).detach() for each in networks])
        for client, (network, (pixels, labels)) in enumerate(zip(networks, batches, strict=True)):
            loss = nn.functional.cross_entropy(network(pixels.view(-1, 1, 28, 28)), labels)
            gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(network.parameters())))
            mixed = models[[client, *work.neighbours(client, clients)]].mean(dim=0)
            nn.utils.vector_to_parameters(mixed - work.STEP * gradient, network.parameters())

    play_round()
    began = time.perf_counter()
    for _ in range(rounds):
        play_round()
    return {"count": clients * rounds, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    work.serve(loop=loop)
