"""The result of a gather."""

from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.aggregators import Aggregator
from desim.client.merging import Merging, checked
from desim.client.message import Message
from desim.errors import AlgorithmError

STACKED_NUMBERS = 2**14  # Above this, copying the values into one matrix costs more than it saves.


class Inbox:
    """`messages` maps each neighbour that counts in this round to its message, fresh or reused, and `weights` to its
    weight. `missing` lists the neighbours whose message of this round did not come. `fresh` holds every message that
    has become usable since the last gather, late ones from former neighbours included, by sender and round.
    """

    __slots__ = ("_merging", "_own", "_weights", "fresh", "messages", "missing")

    def __init__(
        self,
        own: Message | None,
        messages: dict[int, Message],
        weights: Array,
        missing: list[int],
        fresh: list[Message],
        merging: Merging,
    ) -> None:
        self._merging = merging
        self._own, self.messages, self.missing, self.fresh = own, messages, missing, fresh
        self._weights = weights  # In the order of `messages`, and then the client's own.

    @property
    def weights(self) -> dict[int, float]:
        return dict(zip(self.messages, self._weights.tolist(), strict=False))

    def mix(self, name: str, own: Any = None, *, aggregator: Aggregator | None = None) -> Any:
        """The weighted mean of the neighbours' value `name` and the client's `own`, by default the one it last sent.

        A skipped neighbour's weight stays with the client. An `aggregator`, by default the algorithm's, takes the
        mean's place.
        """
        if type(name) is not str:
            raise AlgorithmError('mix takes the name that a value was sent under, as in inbox.mix("x")')
        if own is None:
            if self._own is None or name not in self._own.values:
                raise AlgorithmError(f"mix({name!r}) needs the client's own value: broadcast it first, or pass own=")
            own = self._own.values[name]
        values = []
        for message in self.messages.values():
            values.append(message.values[name] if name in message.values else message[name])  # The latter explains.
        values.append(own)
        if (rule := self._merging.rule if aggregator is None else checked("mix's aggregator", aggregator)) is not None:
            return self._merging.merge(rule, values, self._weights, own)
        if (
            type(own) is np.ndarray
            and own.dtype == self._weights.dtype
            and own.ndim == 1
            and len(own) < STACKED_NUMBERS
        ):
            return self._weights.dot(np.concatenate(values).reshape(len(values), len(own)))
        weights = self._weights.tolist()
        total = weights[0] * values[0]
        for weight, value in zip(weights[1:], values[1:], strict=True):
            total += weight * value
        return total
