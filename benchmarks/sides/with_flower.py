"""FedAvg in Flower's simulation engine, with a Ray actor for each core and NumPy clients. No evaluation."""

import os
import time

import numpy as np
import work
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client_app = ClientApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    pixels, labels = work.batch_of(int(context.node_config["partition-id"]), work.SOFTMAX_CLIENTS)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    scores = pixels @ weights
    errors = np.exp(scores - scores.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(len(labels)), labels] -= 1
    trained = ArrayRecord([weights - pixels.T @ (work.STEP / len(labels) * errors)])
    reply = RecordDict({"arrays": trained, "metrics": MetricRecord({"num-examples": len(labels)})})
    return Message(reply, reply_to=message)


def fedavg(rounds: int) -> dict:
    clients, server_app, round_ends, models = work.SOFTMAX_CLIENTS, ServerApp(), {}, []

    def note_time(round: int, arrays: ArrayRecord) -> None:
        round_ends[round] = time.perf_counter()

    @server_app.main()
    def lead(grid: Grid, context: Context) -> None:
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
        start = ArrayRecord([np.zeros((784, 10), np.float32)])
        result = strategy.start(grid, start, num_rounds=rounds + 1, evaluate_fn=note_time)
        models.append(result.arrays.to_numpy_ndarrays()[0].ravel().tolist())

    ray = {"num_cpus": os.cpu_count(), "include_dashboard": False}
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
    run_simulation(server_app, client_app, num_supernodes=clients, backend_config=backend)
    # Round 1 starts the actors and loads their data.
    return {"count": clients * rounds, "seconds": round_ends[rounds + 1] - round_ends[1], "models": models}


if __name__ == "__main__":
    work.serve(fedavg=fedavg)
