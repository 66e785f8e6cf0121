"""A message's way, whether it is sent, broadcast or relayed.

At its source it is prepared for each target. Then one transport carries it over each link, once or hop by hop.
At its target it is decoded and put in the mailbox.
"""

from collections.abc import Iterable, Sequence

from desim.client.message import Message
from desim.compute.sampling import Probe
from desim.engine.clock import Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.news import News
from desim.engine.rounds import Rounds
from desim.engine.wire.codec import EVERYONE, Codec
from desim.engine.wire.flights import Flights, Leg, Transport
from desim.engine.wire.lies import Liars
from desim.engine.wire.mailbox import Mailboxes
from desim.engine.wire.medium import SharedMedium
from desim.engine.wire.relay import Relays
from desim.engine.wire.routes import Routes
from desim.engine.wire.tcp import TcpFlows
from desim.engine.wire.transport import StoreAndForward
from desim.engine.wire.waits import Waits
from desim.seeds import stream
from desim.setup import Setup
from desim.trace.events import EventLog


class Path:
    def __init__(
        self,
        setup: Setup,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        rounds: Rounds,
        links: Links,
        waits: Waits,
        probe: Probe | None,
    ) -> None:
        self._setup, self._graph_of, self._waits, self._probe = setup, rounds.graph, waits, probe
        self.liars = Liars(setup, rounds) if setup.liars else None
        self._plain = setup.algorithm.compression is None and probe is None and self.liars is None
        self.mailboxes, self.routes = Mailboxes(clock, liveness, self._new_codec), Routes(clock, liveness, links)
        horizon_rounds = None if setup.algorithm.asynchronous else setup.horizon_rounds
        self._flights = Flights(clock, log, rounds, links, self.mailboxes, waits, horizon_rounds)
        parts = (setup.network, setup.seed, clock, liveness, links, self._flights)
        self._on_air = setup.network.medium_bps is not None
        kind = StoreAndForward if setup.network.transport is None else TcpFlows
        self._transport: Transport = SharedMedium(*parts, rounds) if self._on_air else kind(*parts)
        self._relays = Relays(
            clock, log, liveness, self.routes, self.mailboxes, waits, self._transmit, setup.patience_s, self.liars
        )
        self.sent_bytes = 0
        self.settled: News[[]] = News()  # It may be `busy` no more.
        for news in (self._flights.emptied, self._relays.retried):
            news.subscribe(self.settled.tell)

    @property
    def busy(self) -> bool:
        """Whether a message is in flight, or may be sent again."""
        return bool(self._flights.by_id or self._relays.unacknowledged)

    def send(self, message: Message, receivers: Sequence[int]) -> None:
        self._waits.close(message.src)
        versions = ((message, receivers),) if self._plain else self._prepared(message, receivers)
        if self._on_air and len(receivers) > 1:
            return self._radiate(message.src, [(dst, version) for version, group in versions for dst in group])
        for version, group in versions:
            self._transmit(message.src, group, version)

    def relay(self, message: Message, targets: Sequence[int], copies: int, retries: int) -> None:
        self._waits.close(message.src)
        for version, group in self._prepared(message, targets):
            for target in group:
                self._relays.send(version, target, self._graph_of[message.src], copies, retries, len(targets) > 1)

    def drop_all(self) -> None:
        if self._flights.by_id:
            self._transport.cut_off()
            self._flights.drop_all()

    def _prepared(self, message: Message, targets: Sequence[int]) -> Iterable[tuple[Message, Sequence[int]]]:
        """Each version of a message that leaves its source, and who gets it."""
        if self._probe is not None and self._probe.client == message.src:
            self._probe.sent.append(message)
        versions = [(message, targets)] if self.liars is None else self.liars.versions(message, targets)
        if (codec := self.mailboxes.of[message.src].codec) is None:
            return versions
        if self._on_air:
            return [(codec.encode(each, group[0] if len(group) == 1 else EVERYONE), group) for each, group in versions]
        return [(codec.encode(version, target), (target,)) for version, group in versions for target in group]

    def _transmit(self, src: int, receivers: Sequence[int], message: Message, leg: Leg | None = None) -> None:
        if not self._on_air or len(receivers) < 2:
            self.sent_bytes += message.bytes * len(receivers)
            self._transport.carry(src, message.bytes, self._flights.depart(src, receivers, message, leg))
        else:
            for copy in receivers:
                self._transmit(src, (copy,), message, leg)

    def _radiate(self, src: int, heard: Sequence[tuple[int, Message]]) -> None:
        """One transmission, even a liar's, in which each receiver hears a version of its own."""
        size_bytes = max(message.bytes for _, message in heard)
        self.sent_bytes += size_bytes
        self._transport.carry(src, size_bytes, self._flights.depart_together(src, size_bytes, heard))

    def _new_codec(self, node: int) -> Codec | None:
        setup, compression = self._setup, self._setup.algorithm.compression
        if compression is None:
            return None
        return Codec(compression, setup.objective.initial_model, stream(setup.seed, "compression", node))
