"""Each client's own time, and its place within the instant."""

import numpy as np

from desim.arrays import Array
from desim.stacked.limits import NotExact

# The event engine's order within an instant. Messages that were under way arrive first. Then come the clients that
# those woke, those whose computations end, and those whose deadlines pass. A message that takes no time arrives in the
# phase in which it was sent.
UNDER_WAY, WOKEN, COMPUTED, DEADLINE = range(4)
TIE = "a message that takes no time arrives just as its receiver moves on, so the order of single events decides"


class Clocks:
    """The arrays are replaced and never changed, so others may keep them."""

    def __init__(self, clients: int) -> None:
        self.time_s, self.phase = np.zeros(clients), np.full(clients, WOKEN, np.int8)

    def advance(self, time_s: Array, phase: int) -> None:
        """To times that are no earlier. Within an instant, no client goes back to an earlier phase."""
        self.phase = np.where(time_s > self.time_s, np.int8(phase), np.maximum(self.phase, np.int8(phase)))
        self.time_s = time_s

    def sleep_until(self, time_s: float) -> None:
        """Those that are there already do not wait."""
        self.phase = np.where(self.time_s < time_s, np.int8(DEADLINE), self.phase)
        self.time_s = np.maximum(self.time_s, time_s)


def has_arrived(arrived_s: Array, phase: Array, now_s: Array, now_phase: Array) -> Array:
    """Whether each message is in when its receiver acts."""
    together = arrived_s == now_s
    if not together.any():
        return arrived_s < now_s
    if (together & (phase == now_phase)).any():
        raise NotExact(TIE)
    return (arrived_s < now_s) | (together & (phase < now_phase))
