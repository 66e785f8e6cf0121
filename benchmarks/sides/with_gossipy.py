"""Gossip learning in gossipy: push to one random neighbour, who merges and trains on one batch. No evaluation."""

# ruff: noqa: E402
import sys
import time
import types

import numpy as np
import torch
import work

sys.modules["torchvision"] = types.ModuleType("torchvision")  # gossipy imports it only for its data downloads.

from gossipy.core import AntiEntropyProtocol, CreateModelMode, StaticP2PNetwork
from gossipy.data import DataDispatcher
from gossipy.data.handler import ClassificationDataHandler
from gossipy.model.handler import TorchModelHandler
from gossipy.model.nn import LogisticRegression
from gossipy.node import GossipNode
from gossipy.simul import GossipSimulator


def gossip(rounds: int) -> dict:
    clients = work.SOFTMAX_CLIENTS
    pixels, labels = map(torch.from_numpy, work.images(clients))
    data = DataDispatcher(ClassificationDataHandler(pixels, labels, test_size=0), n=clients, eval_on_user=False)
    adjacency = np.zeros((clients, clients))
    for client in range(clients):
        adjacency[client, work.neighbours(client, clients)] = 1
    learner = TorchModelHandler(
        LogisticRegression(784, 10),
        torch.optim.SGD,
        {"lr": work.STEP},
        torch.nn.functional.cross_entropy,
        batch_size=work.BATCH,
        create_model_mode=CreateModelMode.MERGE_UPDATE,
    )
    # One tick a round is gossipy's fastest setting, since it visits every node at every tick.
    nodes = GossipNode.generate(data, StaticP2PNetwork(clients, adjacency), learner, round_len=1, sync=True)
    simulator = GossipSimulator(nodes, data, delta=1, protocol=AntiEntropyProtocol.PUSH)
    simulator.init_nodes()
    simulator.start(1)
    began = time.perf_counter()
    simulator.start(rounds)
    return {"count": clients * rounds, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    work.serve(gossip=gossip)
