"""How a stream's congestion window grows and shrinks, in packets. It follows RFC 9438 and 5681, as Linux reads them."""

import math

from desim.network.tcp import INITIAL_PACKETS

_CUBIC_SCALE = 0.4
_CUBIC_CUT, _RENO_CUT = 0.7, 0.5
_RENO_FRIENDLY_GAIN = 3 * (1 - _CUBIC_CUT) / (1 + _CUBIC_CUT)


class Window:
    __slots__ = ("_age_s", "_friendly", "_peak", "_plateau", "_plateau_s", "cubic", "cut", "packets", "threshold")

    def __init__(self, congestion: str) -> None:
        self.cubic = congestion == "cubic"
        self.cut = _CUBIC_CUT if self.cubic else _RENO_CUT
        self.packets: float = INITIAL_PACKETS
        self.threshold = math.inf  # Slow start ends here.
        self._peak = 0.0  # Where the last loss struck.
        self._age_s = self._plateau = self._plateau_s = self._friendly = 0.0

    def after(self, rounds: int, round_s: float) -> float:
        """What it would be after so many round trips of congestion avoidance."""
        if not self.cubic:
            return self.packets + rounds
        if not self._age_s:
            self._plateau, self._friendly = max(self._peak, self.packets), self.packets
            self._plateau_s = ((self._plateau - self.packets) / _CUBIC_SCALE) ** (1 / 3)
        curve = self._plateau + _CUBIC_SCALE * (self._age_s + (rounds + 1) * round_s - self._plateau_s) ** 3
        return max(curve, self._friendly + rounds * _RENO_FRIENDLY_GAIN, self.packets)

    def advance(self, packets: float, rounds: int, round_s: float) -> None:
        self.packets = packets
        self._age_s += rounds * round_s
        self._friendly += rounds * _RENO_FRIENDLY_GAIN

    def lose(self) -> None:
        packets = int(self.packets)
        self._peak = packets * (1 + self.cut) / 2 if packets < self._peak else packets  # Fast convergence.
        self.packets = self.threshold = max(int(packets * self.cut), 2)
        self._age_s = 0.0

    def time_out(self) -> None:
        self.lose()
        self.packets, self._peak = 1, 0.0

    def rest(self, timeouts: float) -> None:
        """It halves for each retransmission time-out's length of idleness, down to its initial size."""
        if self.packets > INITIAL_PACKETS:
            self.threshold = max(self.threshold, 0.75 * self.packets)
            self.packets = max(self.packets * 0.5 ** int(timeouts), INITIAL_PACKETS)
