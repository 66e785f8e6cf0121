"""The messages that have reached a node, and the alarm that wakes it for more."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from desim.client.message import Message
from desim.client.requests import Receive
from desim.engine.clock import DEADLINE, Clock, Signal
from desim.engine.liveness import Liveness
from desim.engine.wire.codec import Codec

_NOT_GATHERING = -1
_SHUT = 2**62  # The closed stamp of a node that has finished: every message is late, and none is kept.


class Mailbox:
    __slots__ = (  # noqa: RUF023
        "_clock", "closed_stamp", "unread", "newest", "receiving", "_awaited_stamp", "awaited", "_spare",
        "_waking", "_deadline_s", "_alarm_s", "codec",
    )  # fmt: skip

    def __init__(self, clock: Clock, codec: Codec | None) -> None:
        self._clock, self.codec = clock, codec
        self.closed_stamp = -1  # Messages up to this stamp are late.
        self.unread: list[Message] = []
        self.newest: defaultdict[int, dict[int, Message]] = defaultdict(dict)  # By exchange in the round, and sender.
        self.receiving: Receive | None = None
        self._awaited_stamp = _NOT_GATHERING
        self.awaited: set[int] = set()
        self._spare = 0  # How many of the awaited need not come.
        self._waking: Signal | None = None
        self._deadline_s = math.inf
        self._alarm_s = math.inf

    @property
    def waits_forever(self) -> bool:
        return self._waking is not None and self._deadline_s == math.inf

    @property
    def lacks(self) -> bool:
        """Whether the last exchange that was expected is still short of messages."""
        return len(self.awaited) > self._spare

    def asks_for(self, message: Message) -> bool:
        """A message of an earlier round is not late if a wait under way picks it, as for a hand-over."""
        try:
            return self.receiving is not None and self.receiving.where is not None and self.receiving.where(message)
        except Exception:  # The values may still be compressed. A true fault shows again in the wait, which names it.
            return False

    def put(self, message: Message) -> None:
        if self.closed_stamp == _SHUT:
            return
        self.unread.append(message if self.codec is None else self.codec.decode(message))
        if message.stamp == self._awaited_stamp:
            self.awaited.discard(message.src)
            if len(self.awaited) <= self._spare:
                self.wake()
        elif self.receiving is not None:
            self.wake()

    def take(self, where: Callable[[Message], bool] | None, round: int) -> Message | None:
        """The oldest message that `where` accepts. Those that it passes over stay, unless they are before `round`."""
        position = 0
        while position < len(self.unread):
            message = self.unread[position]
            if where is None or where(message):
                return self.unread.pop(position)
            if message.round < round:
                del self.unread[position]
            else:
                position += 1
        return None

    def expect(self, stamp: int, senders: Iterable[int], count: int | None) -> bool:
        """Wake when each sender's message with this stamp is in, or `count` of them. False if that is so already."""
        awaited = self.awaited = set(senders)
        self._spare = 0 if count is None else max(0, len(awaited) - count)
        for message in self.unread:
            if message.stamp == stamp:
                awaited.discard(message.src)
        if len(awaited) <= self._spare:
            return False
        self._awaited_stamp = stamp
        return True

    def close(self, stamp: int) -> list[Message]:
        """End the wait for an exchange, and hand over all that is unread."""
        self.closed_stamp, self._awaited_stamp = stamp, _NOT_GATHERING
        unread, self.unread = self.unread, []
        return unread

    def wake(self) -> None:
        if self._waking is not None:
            self._clock.fire(self._waking)
            self._waking = None

    def wait(self, signal: Signal, deadline_s: float) -> Signal:
        """Until `wake` or the deadline. One alarm serves many waits, so unmet deadlines do not pile up."""
        self._waking, self._deadline_s = signal, deadline_s
        if deadline_s < self._alarm_s:
            self._set_alarm()
        return signal

    def _set_alarm(self) -> None:
        self._alarm_s = self._deadline_s
        self._clock.call_at(self._alarm_s, DEADLINE, self._ring, self._alarm_s)

    def _ring(self, alarm_s: float) -> None:
        if alarm_s != self._alarm_s:
            return  # An earlier alarm took this one's place.
        self._alarm_s = math.inf
        if self._waking is None or self._deadline_s == math.inf:
            return
        if self._deadline_s <= self._clock.now:
            self.wake()
        else:
            self._set_alarm()


class Mailboxes:
    """One `of` each node, with its end of compressed links. A crash empties the mailbox, and the codec stays."""

    def __init__(self, clock: Clock, liveness: Liveness, new_codec: Callable[[int], Codec | None]) -> None:
        self._clock = clock
        self.of = [Mailbox(clock, new_codec(node)) for node in range(len(liveness.down))]
        self.gathered = False  # Whether any node has gathered yet.
        liveness.wiped.subscribe(self._replace)
        liveness.retired.subscribe(lambda node: self.of[node].close(_SHUT))

    def _replace(self, node: int) -> None:
        self.of[node] = Mailbox(self._clock, self.of[node].codec)
