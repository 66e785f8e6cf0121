"""A ring all-reduce (Patarasuk and Yuan, 2009), message by message."""

from typing import Any, Unpack

import numpy as np

from desim import checks
from desim.algorithms.leaders import await_opening, relay_time_s
from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client
from desim.client.message import Message
from desim.client.optimizers import Optimizer
from desim.client.stand_in import piece


class AllReducing(Algorithm):
    """Trains locally, and then averages the models exactly. The ring joins the clients that are up, by number.

    The model is cut into a piece for each. A piece goes round once to be summed and once more to be handed out, so a
    client sends 2(n − 1) pieces. A lost piece goes no further: those that its mean does not reach keep their own.
    A client that missed the last round adds nothing to the sums, since its old model would set all the others back.
    """

    needs_exact_sums = True

    def __init__(
        self,
        step: Step,
        local_steps: int,
        optimizer: Optimizer | None,
        copies: int,
        retries: int,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, **options)
        self.local_steps, self.optimizer = (
            checks.count("local_steps", local_steps),
            optimizers.checked("optimizer", optimizer),
        )
        self.copies, self.retries = checks.repeats(copies, retries)
        self.needs_reliable_links = copies == 1 and not retries

    def _trained_mean(self, client: Client, x: Array) -> Program:
        """The mean, and whether the client has only caught up by it."""
        client.skip_to(client.latest_round)
        yield from await_opening(client)
        ring = client.members()
        laps_s = relay_time_s(client, max(2, 2 * client.hops([*ring, ring[0]])), self.retries)
        patience_s = client.training_time_s(batches=self.local_steps) + laps_s
        if client.id not in ring:  # It was down when the ring was formed.
            yield client.receive(2 * patience_s, where=lambda message: False, until_next_round=True)
            return x, True
        x = yield client.train(x, self.step(client.round), batches=self.local_steps, optimizer=self.optimizer)
        is_behind = client.storage.get("averaged", 0) < client.round - 1
        mean = yield from self._mean(client, x, ring, patience_s, is_behind)
        client.storage["averaged"] = client.round
        return mean, is_behind

    def _mean(self, client: Client, x: Array, ring: tuple[int, ...], patience_s: float, is_behind: bool) -> Program:
        size, place, t = len(ring), ring.index(client.id), client.round
        mean, statistics, last_hop = x.copy(), client.statistics, 2 * (size - 1)
        pieces = list(zip(np.array_split(mean, size), np.array_split(statistics, size), strict=True))

        def is_piece(message: Message) -> bool:
            return message.round == t

        def forward(hop: int, of_model: Array, of_statistics: Array, behind: int) -> None:
            if hop <= last_hop:
                values: dict[str, Any] = {str(hop): piece(of_model, size)}  # Compression keeps state by name.
                if behind and hop < size:
                    values["behind"] = behind
                if statistics.size:
                    values["statistics"] = of_statistics.tobytes()  # Bytes are not compressed.
                client.relay(ring[(place + 1) % size], copies=self.copies, retries=self.retries, **values)

        forward(1, *pieces[place], int(is_behind))
        deadline_s, before = client.time_s + patience_s, (ring[place - 1],)
        for _ in range(last_hop):
            message = yield client.receive(
                max(0, deadline_s - client.time_s), where=is_piece, until_next_round=True, awaited=before
            )
            if message is None and client.latest_round > t:  # All pieces have passed someone, so one lap is left.
                deadline_s = min(deadline_s, client.time_s + patience_s / 2)
                message = yield client.receive(max(0, deadline_s - client.time_s), where=is_piece, awaited=before)
            if message is None:
                break
            hop = int(next(iter(message.values)))
            own = pieces[(place - hop) % size]
            parts = [message[str(hop)], np.frombuffer(message.values.get("statistics", b""), statistics.dtype)]
            behind = message.values.get("behind", 0)  # Of the `hop` clients so far. If all are, it holds the first's.
            if hop < size and not is_behind:
                parts = [mine + theirs * (behind < hop) for mine, theirs in zip(own, parts, strict=True)]
            behind += is_behind
            if hop == size - 1:
                parts = [total / max(1, size - behind) for total in parts]
            if hop >= size - 1:
                own[0][:], own[1][:] = parts
            forward(hop + 1, parts[0], parts[1], behind)
        client.statistics = statistics
        return mean
