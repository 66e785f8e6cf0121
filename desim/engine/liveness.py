"""Who is up, and who has finished. Nothing else counts this."""

from desim.engine.clock import Clock
from desim.engine.news import News


class Liveness:
    """Lists go by node, and only this class writes to them."""

    def __init__(self, clock: Clock, nodes: int) -> None:
        self._clock = clock
        self.down = [0] * nodes  # How many faults hold it down.
        self.finished = [False] * nodes
        self.down_s = [0.0] * nodes  # The time that it has been down, up to its last return.
        self._down_since_s = [0.0] * nodes
        self.unfinished = self.running = nodes  # Running nodes are unfinished and up.
        self.changes = 0
        self.last_finish_s = 0.0
        self.went_down: News[[int]] = News()
        self.came_up: News[[int]] = News()
        self.came_back: News[[int]] = News()  # Not told of a node that has finished.
        self.wiped: News[[int]] = News()  # It crashes or is about to finish: forget all that is volatile.
        self.crashed: News[[int]] = News()  # It is down, and not just paused. Told of a finished node too.
        self.retired: News[[int]] = News()

    def go_down(self, node: int, *, keeps_state: bool, for_good: bool) -> None:
        self.changes += 1
        self.down[node] += 1
        if self.down[node] == 1:
            self._down_since_s[node] = self._clock.now
            self.running -= not self.finished[node]
            self.went_down.tell(node)
        if for_good or not keeps_state:
            self.crashed.tell(node)
        if for_good:
            self.retire(node)
        elif not keeps_state and not self.finished[node]:
            self.wiped.tell(node)

    def come_up(self, node: int) -> None:
        self.changes += 1
        self.down[node] -= 1
        if not self.down[node]:
            self.came_up.tell(node)
        if self.is_running(node):
            self.down_s[node] += self._clock.now - self._down_since_s[node]
            self.running += 1
            self.came_back.tell(node)

    def retire(self, node: int) -> None:
        """It has run its last round, or never will."""
        if not self.finished[node]:
            self.wiped.tell(node)
            self.finished[node] = True
            self.unfinished -= 1
            self.running -= not self.down[node]
            self.last_finish_s = self._clock.now
            self.retired.tell(node)

    def up_s(self, node: int) -> float:
        """The time for which an unfinished node has been up."""
        return (self._down_since_s[node] if self.down[node] else self._clock.now) - self.down_s[node]

    def is_running(self, node: int) -> bool:
        return not (self.down[node] or self.finished[node])
