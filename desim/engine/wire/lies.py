"""Who lies now, what they have seen of the honest messages, and the forged versions of their own.

A lie takes the true message's place, with its size and its timing. Its numbers are made up when they are first read,
so that it can use all the honest messages of its exchange, and still nobody waits at a barrier.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.message import EXCHANGES_PER_ROUND, Message
from desim.compression import Patch
from desim.engine.rounds import Rounds
from desim.engine.wire.codec import Packed
from desim.network.attacks import Attack, View
from desim.seeds import stream
from desim.setup import Setup

_NO_LIE = (
    "No lie reached an honest node, so the run does not test the attack. "
    "Check the Byzantine fault's start_s and end_s, and the liars' links."
)
_ONLY_THE_MEAN = (
    "Every lie was the mean of the honest values, so the run does not test the attack. With few liars, ALIE's formula "
    'gives a strength of 0: set one, as in ds.Byzantine(clients, "alie", strength=1.5).'
)
_Key = tuple[str, tuple[int, ...]]  # A value's name and shape.
_Exchange = dict[int, dict[_Key, Array] | None]  # What each node sent to one receiver, and what that sent. None: a lie.


class _Forged(Message):
    __slots__ = ("_forge", "_true")

    def __init__(self, true: Message, forge: Callable[[], dict[str, Any]]) -> None:
        self._true, self._forge = true, forge

    def __getattr__(self, name: str) -> Any:
        """Python comes here for a slot that is unset. All but the values are as in the true message."""
        if name != "values":
            return getattr(self._true, name)
        self.values = self._forge()
        del self._forge  # It holds the honest messages.
        return self.values

    def __contains__(self, name: str) -> bool:
        return name in self._true


class Liars:
    """They collude, and so tell each other the truth."""

    def __init__(self, setup: Setup, rounds: Rounds) -> None:
        self._liars, self._rounds, self._start = frozenset(setup.liars), rounds, setup.objective.initial_model
        self._asynchronous, self._horizon_rounds = setup.algorithm.asynchronous, setup.horizon_rounds
        # A lie that is compressed is made as it is sent, and without rounds it is read as it comes.
        self._is_made_early = self._asynchronous or setup.algorithm.compression is not None
        self._rng = cache(partial(stream, setup.seed, "lies"))
        self._attacks: dict[int, list[Attack]] = {}  # The last one holds.
        self._exchanges: defaultdict[int, dict[int, _Exchange]] = defaultdict(dict)  # By receiver and stamp.
        self._last_sent: defaultdict[int, dict[_Key, Array]] = defaultdict(dict)
        self._futility: str | None = _NO_LIE  # Why the liars have been no test so far.

    def health(self) -> dict[str, str]:
        return {} if self._futility is None else {"attack": self._futility}

    def switch(self, node: int, attack: Attack, begins: bool) -> Attack | None:
        """Returns the attack that holds from now on."""
        attacks = self._attacks.setdefault(node, [])
        attacks.append(attack) if begins else attacks.remove(attack)
        return self._attack(node)

    def versions(self, message: Message, targets: Sequence[int]) -> list[tuple[Message, Sequence[int]]]:
        """Each version of a message that leaves its source, and who gets it."""
        src, attack = message.src, self._attack(message.src)
        honest = [node for node in (*targets, src) if node not in self._liars]
        said = None if attack else self._whole_values(message)
        for node in honest:
            self._exchange(node, message)[src] = said
        if attack is None:
            return [(message, targets)]
        if attack.forge is None:
            self._futility = None
            return [(message, targets)]
        return [(self._forged(message, src, target, attack), (target,)) for target in targets]

    def forwarded(self, message: Message, node: int, target: int) -> Message:
        """What `node` passes on of a relayed message. One lie is enough: a second sign flip would undo the first."""
        attack = self._attack(node)
        if attack is None or not attack.tampers or type(message) is _Forged or self._attack(message.src):
            return message
        return self._forged(message, node, target, attack)

    def _attack(self, node: int) -> Attack | None:
        return attacks[-1] if (attacks := self._attacks.get(node)) else None

    def _whole_values(self, message: Message) -> dict[_Key, Array]:
        """A sparse patch stands for the copy that its receivers keep."""
        said, last_sent = {}, self._last_sent[message.src]
        for name, value in _forgeable(message.values).items():
            if isinstance(value, Patch) and value.positions is not None:
                whole = value.applied_to(last_sent.get((name, self._start.shape), self._start))
            else:
                whole = np.asarray(value.values if isinstance(value, Patch) else value)
            said[name, whole.shape] = whole
        last_sent.update(said)
        return said

    def _stamp(self, receiver: int, message: Message) -> int:
        return self._rounds.of[receiver] * EXCHANGES_PER_ROUND if self._asynchronous else message.stamp

    def _exchange(self, receiver: int, message: Message) -> _Exchange:
        exchanges, stamp, round = self._exchanges[receiver], self._stamp(receiver, message), self._rounds.of[receiver]
        if stamp not in exchanges:
            if stamp // EXCHANGES_PER_ROUND > round + self._horizon_rounds:
                return {}
            for past in [each for each in exchanges if each // EXCHANGES_PER_ROUND < round - 1]:
                del exchanges[past]
            exchanges[stamp] = {}
        return exchanges[stamp]

    def _forged(self, message: Message, liar: int, target: int, attack: Attack) -> Message:
        if target in self._liars:
            return message
        exchange = self._exchange(target, message)
        before = self._stamp(target, message) - EXCHANGES_PER_ROUND
        earlier = self._exchanges[target].get(before, {}) if self._is_made_early else {}

        def forge() -> dict[str, Any]:
            seen = earlier | exchange | {liar: None}
            lie = partial(self._lie, attack, seen, message.round, liar, target)
            return message.values | {name: lie(name, value) for name, value in _forgeable(message.values).items()}

        return _Forged(message, forge)

    def _lie(self, attack: Attack, seen: _Exchange, round: int, src: int, dst: int, name: str, value: Any) -> Any:
        """In the form of the true value."""
        assert attack.forge is not None
        patch = value.patch if isinstance(value, Packed) else value if isinstance(value, Patch) else None
        true = np.asarray(value if patch is None else patch.values)
        positions = None if patch is None else patch.positions
        key = name, value.shape if isinstance(value, Packed) else true.shape if positions is None else self._start.shape

        def part(whole: Array) -> Array:
            return whole.reshape(true.shape) if positions is None else whole.ravel()[positions]

        honest = {node: part(said[key]) for node, said in sorted(seen.items()) if said and key in said} or {src: true}
        liars = [node for node, said in seen.items() if said is None]
        weight = self._weights(dst, [*honest, *liars])
        theirs = part(self._last_sent[dst][key]) if dst not in honest and key in self._last_sent[dst] else None
        weights, liars_weight = np.array([weight[node] for node in honest]), sum(weight[node] for node in liars)
        known = len(liars), liars_weight, weights, list(honest.values()), honest.get(dst, theirs)
        view = View(name, round, src, dst, self._rng(src), *known)
        lie = np.full_like(true, attack.forge(true, view))
        lie.setflags(write=False)
        if self._futility is not None:
            is_idle = attack.kind == "alie" and np.array_equal(lie, view.honest.mean(axis=0))
            self._futility = _ONLY_THE_MEAN if is_idle else None
        if patch is None:
            return lie if isinstance(value, np.ndarray) else type(value)(lie)
        patch = patch._replace(values=lie)
        return value._replace(patch=patch) if isinstance(value, Packed) else patch

    def _weights(self, receiver: int, nodes: list[int]) -> dict[int, float]:
        """Those of the graph, or equal ones if some of the nodes are no neighbours."""
        senders, weights, _, _ = self._rounds.neighbourhood[receiver]
        given = dict(zip([*senders, receiver], weights.tolist(), strict=True))
        return given if given.keys() >= set(nodes) else dict.fromkeys(nodes, 1 / len(nodes))


def _forgeable(values: dict[str, Any]) -> dict[str, Any]:
    """Arrays of floats or, without any, plain floats. The rest keeps a protocol's books: a count, weight or time."""
    arrays = {
        name: value
        for name, value in values.items()
        if isinstance(value, Patch | Packed) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
    }
    return arrays or {name: value for name, value in values.items() if isinstance(value, float | np.floating)}
