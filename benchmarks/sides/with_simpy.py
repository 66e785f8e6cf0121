"""SimPy as its tutorials use it, with no learning at all; and SimPy with nothing to do."""

import math
import random
import time
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import simpy
import work


def textbook(rounds: int, lean: bool = False) -> dict:
    """Like desim, it waits with a deadline and writes its trace to Parquet. The lean form does neither."""
    env, rng, rows = simpy.Environment(), random.Random(0), []
    inboxes = [simpy.Store(env) for _ in range(work.MESSAGING_CLIENTS)]

    def carry(src, dst, round):
        rows.append({"time_s": env.now, "kind": "send", "round": round, "src": src, "dst": dst, "bytes": 64})
        yield env.timeout(rng.lognormvariate(math.log(work.LATENCY_MEDIAN_S), work.LATENCY_SIGMA))
        rows.append({"time_s": env.now, "kind": "deliver", "round": round, "src": src, "dst": dst, "bytes": 64})
        yield inboxes[dst].put((src, round))

    def client(me):
        peers = work.neighbours(me, work.MESSAGING_CLIENTS)
        for round in range(1, rounds + 1):
            for peer in peers:
                env.process(carry(me, peer, round))
            deadline = None if lean else env.timeout(work.PATIENCE_S)
            for _ in peers:
                yield inboxes[me].get() if lean else inboxes[me].get() | deadline
            yield env.timeout(work.COMPUTE_S)
            rows.append({"time_s": env.now, "kind": "compute", "round": round, "client": me})

    for me in range(work.MESSAGING_CLIENTS):
        env.process(client(me))
    pa.array([0])  # Its first call imports pandas, if that is installed.
    began = time.perf_counter()
    env.run()
    if not lean:
        pq.write_table(pa.Table.from_pylist(rows), "events.parquet")
    seconds = time.perf_counter() - began
    return {"count": sum(row["kind"] == "deliver" for row in rows), "seconds": seconds}


def bare(rounds: int) -> dict:
    """Five time-outs a client and round: one for each message and one for the computation."""
    env, rng = simpy.Environment(), random.Random(0)

    def client():
        for _ in range(5 * rounds):
            yield env.timeout(rng.random())

    for _ in range(work.MESSAGING_CLIENTS):
        env.process(client())
    began = time.perf_counter()
    env.run()
    return {"count": 5 * rounds * work.MESSAGING_CLIENTS, "seconds": time.perf_counter() - began}


if __name__ == "__main__":
    work.serve(textbook=textbook, lean=partial(textbook, lean=True), bare=bare)
