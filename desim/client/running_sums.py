"""Sharing values out over lossy links, so that nothing of them is lost."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from desim import checks
from desim.client.client import Client
from desim.client.inbox import Inbox
from desim.client.message import RUNNING_SUM, Message
from desim.errors import AlgorithmError

Values = dict[str, Any]


class LinkSums:
    """All that one client keeps for each link: the sums that it has sent, and those that it has counted."""

    def __init__(self) -> None:
        self.sent: dict[int, Values] = {}
        self.seen: dict[int, tuple[int, Values]] = {}

    def add(self, dst: int, shares: Values) -> Values:
        """The sums of all that was ever meant for `dst`, these shares included."""
        before = self.sent.get(dst, {})
        sums = self.sent[dst] = {name: before.get(name, 0) + share for name, share in shares.items()}
        return sums

    def count(self, src: int, stamp: int, sums: Values) -> Values:
        """What the sums from `src` have gained since they were last counted. Nothing, if newer ones were."""
        seen_stamp, seen = self.seen.get(src, (-1, {}))
        if stamp < seen_stamp:
            return {}
        self.seen[src] = stamp, sums
        return {name: total - seen.get(name, 0) for name, total in sums.items()}


class RunningSums:
    """Named arrays or numbers that clients share out by `client.shares`, and of which lost messages lose nothing.

    Each message carries the sum of all shares ever meant for its link, so the next to arrive makes up for those that
    did not (robust push-sum: Hadjicostis, Vaidya and Domínguez-García). Read and change the client's own part as
    `sums["y"]`. All is kept in `client.storage`, so after a crash it goes on from there, and not from `start`.
    """

    _new_links: Callable[[], Any] = LinkSums

    def __new__(cls, client: Any = None, /, *others: Any, **start: Any) -> "RunningSums":
        return super().__new__(getattr(client, "_counterparts", {}).get(cls, cls))

    def __init__(self, client: Client, /, **start: Any) -> None:
        checks.instance("RunningSums' first argument", client, Client, "the client")
        if not start:
            raise AlgorithmError("RunningSums needs a starting value for each name, as in RunningSums(client, w=1.0)")
        self._client, self._wire_names = client, {name: RUNNING_SUM + name for name in start}
        own = {name: self._as_floats(name, value) for name, value in start.items()}
        key = RUNNING_SUM + ", ".join(sorted(start))
        self._own, self._links = client.storage.setdefault(key, (own, self._new_links()))

    def __getitem__(self, name: str) -> Any:
        return self._own[self._known(name)]

    def __setitem__(self, name: str, value: Any) -> None:
        if value is not self[name]:  # As it is after `+=` on an array.
            if np.shape(value) != np.shape(self[name]):
                raise AlgorithmError(f"{name!r} began with shape {np.shape(self[name])}, not {np.shape(value)}")
            self._own[name] = self._as_floats(name, value)

    def send(self, /, **others: Any) -> None:
        """Give each out-neighbour its share, and keep the rest. The `others` go in the same message, as they are."""
        self.send_among(None, **others)

    def send_among(self, members: Sequence[int] | None, /, **others: Any) -> None:
        """Like `send`, but keep the shares of those who are not among `members`, as `client.members()` gives them."""
        shares, own = self._client.shares, self._own
        if members is not None and len(members) < self._client.clients:
            shares = {dst: share for dst, share in shares.items() if dst in members}
        for dst, share in shares.items():
            sums = self._links.add(dst, {name: share * value for name, value in own.items()})
            self._client.send(dst, **others, **{self._wire_names[name]: total for name, total in sums.items()})
        kept = 1 - sum(shares.values())
        for name in own:
            own[name] = kept * own[name]

    def collect(self, arrived: Inbox | Message | None) -> None:
        """Add what has arrived, given the result of a `gather` or a `receive`. Late messages count too."""
        for message in _messages(arrived):
            sums = {name: message[wire] for name, wire in self._wire_names.items() if wire in message}
            if sums:
                for name, gain in self._links.count(message.src, message.stamp, sums).items():
                    self._own[name] = self._own[name] + gain

    def _known(self, name: str) -> str:
        if name not in self._own:
            raise AlgorithmError(f"these running sums have no {name!r}, only {list(self._own)}")
        return name

    def _as_floats(self, name: str, value: Any) -> Any:
        """A copy, since the client's own part may be changed in place."""
        array = np.array(value)
        if array.dtype.kind not in "fiub":
            raise AlgorithmError(f"running sums hold arrays and numbers, but {name!r} is a {type(value).__name__}")
        if array.ndim == 0:
            return float(array)
        return array if array.dtype.kind == "f" else array.astype(float)


def _messages(arrived: Inbox | Message | None) -> Iterable[Message]:
    if isinstance(arrived, Inbox):
        return arrived.fresh
    if isinstance(arrived, Message):
        return (arrived,)
    if arrived is not None:
        raise AlgorithmError(f"collect takes what `yield client.gather()` gives, not a {type(arrived).__name__}")
    return ()
