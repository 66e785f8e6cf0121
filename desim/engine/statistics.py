"""BatchNorm's running statistics: each node's own, and how they travel beside the models.

They are no part of the flat model, where a tracker, an optimiser, a projection or a compressor could make a variance
negative. Here they change only by a pass over records, or by a weighted mean. Training never reads them, so they
decide a model's scores and nothing else.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array
from desim.client.algorithm import Program
from desim.client.inbox import Inbox
from desim.client.message import Message
from desim.compression import Patch
from desim.compute.jobs import Job
from desim.engine.life import Life
from desim.engine.liveness import Liveness
from desim.errors import SettingError
from desim.problems.base import MIXES_RECORDS, Objective

STRANDED = (
    "No message held a whole model, so each client kept its own BatchNorm statistics. "
    'Average client.statistics too, or give ds.Neural batch_norm="local".'
)
_NONE = np.empty(0, np.float32)
_LEAKS = (
    "BatchNorm's statistics would be sent without noise, which voids this algorithm's privacy. "
    'Give ds.Neural batch_norm="local", or use GroupNorm'
)


class _Pair(NamedTuple):
    models: list[Any]
    statistics: Array

    def holds(self, model: Any) -> bool:
        return any(type(model) is type(own) is np.ndarray and np.array_equal(model, own) for own in self.models)


class Statistics:
    """The server's number is that of the clients."""

    def __init__(self, objective: Objective, start: Array, nodes: int, liveness: Liveness) -> None:
        self.are_sent, self._shape = not objective.keeps_statistics_local, objective.initial_model.shape
        self._server, self._records = len(objective.records), [*objective.records.tolist(), 0]
        self.reported = [start] * nodes  # They survive a crash, as the reported model does.
        self._held = [start] * nodes
        self._computed = [False] * nodes  # Since it last took in messages.
        self._heard: list[dict[int, _Pair]] = [{} for _ in range(nodes)]  # By sender, and not yet taken in.
        self._merged = [_Pair([objective.initial_model], start)] * nodes  # The last that each had from messages.
        self.stranded = self.are_sent  # Until some have left their client.
        liveness.wiped.subscribe(self._forget)

    def check_private(self) -> None:
        if self.are_sent:
            raise SettingError(_LEAKS)

    def lend(self, node: int, job: Job) -> None:
        """A job gets a copy, since it may be computed after its client has crashed."""
        if job.each_gradient is not None:
            raise SettingError(MIXES_RECORDS)
        if job.final is not None:
            self.check_private()
        self.going_with(node, [job.x])
        job.statistics = self._held[node].copy()

    def keep(self, node: int, job: Job) -> None:
        if job.statistics is not None:
            self._held[node], self._computed[node] = job.statistics, True

    def report(self, node: int, model: Array) -> Array:
        self.reported[node] = self.going_with(node, [model])
        return self.reported[node]

    def held(self, node: int) -> Array:
        return self._held[node].copy() if self.are_sent else _NONE

    def replace(self, node: int, statistics: Array) -> None:
        if self.are_sent:
            self._held[node], self.stranded = statistics, False

    def attach(self, message: Message) -> None:
        """To a message that holds a whole model, or anything of that size."""
        if self.are_sent and (models := self._models_in(message)):
            message.statistics, self.stranded = self.going_with(message.src, models), False
            message.bytes += message.statistics.nbytes

    def reading(self, play: Callable[[Life, Any], Program], life: Life, request: Any) -> Program:
        """Plays a request for messages, and notes the statistics in its answer."""
        node, answer = life.node, (yield from play(life, request))
        messages = answer.messages.values() if isinstance(answer, Inbox) else [] if answer is None else [answer]
        carried = {message.src: (message, message.statistics) for message in messages if message.statistics is not None}
        if isinstance(answer, Inbox) and carried and self._server not in (node, *carried):
            weights = [weight for src, weight in answer.weights.items() if src in carried]
            parts = [statistics for _, statistics in carried.values()]
            self._held[node] = _mean([self._held[node], *parts], [1 - sum(weights), *weights])
        else:
            for src, (message, statistics) in carried.items():
                self._heard[node][src] = _Pair(self._models_in(message), statistics)
        return answer

    def going_with(self, node: int, models: list[Any]) -> Array:
        """A model that was taken over keeps its statistics. One made from messages gets their mean by records.

        Either way the node has then taken in what it heard, and goes on from those statistics.
        """
        heard = self._heard[node]
        sources = [src for src, pair in heard.items() if src == self._server or any(map(pair.holds, models))]
        if sources:
            self._merged[node] = heard[sources[-1]]
        elif all(map(self._merged[node].holds, models)):
            return self._merged[node].statistics
        elif heard:
            parts = {src: heard[src].statistics for src in sorted(heard)}
            if self._computed[node]:
                parts[node] = self._held[node]
            mean = _mean(parts.values(), [self._records[src] for src in parts])
            self._merged[node] = _Pair([copy(model) for model in models], mean)
        else:
            return self._held[node]
        self._held[node], self._heard[node], self._computed[node] = self._merged[node].statistics, {}, False
        return self._held[node]

    def _models_in(self, message: Message) -> list[Any]:
        values = message.values.values()
        return [value for value in values if getattr(value, "shape", None) == self._shape or isinstance(value, Patch)]

    def _forget(self, node: int) -> None:
        self._held[node], self._heard[node], self._computed[node] = self.reported[node], {}, False


def _mean(parts: Iterable[Array], weights: Sequence[float]) -> Array:
    return np.average(list(parts), axis=0, weights=np.maximum(weights, 0)).astype(np.float32)
