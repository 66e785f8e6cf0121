"""How a stream's congestion window grows and shrinks, in packets. It follows RFC 9438 and 5681, as Linux reads them."""

import math

from desim.network.tcp import INITIAL_PACKETS

STRIDE_GROWTH = 1.25  # Growth over several round trips is taken to be straight, so they may bring only this much.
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

    def grow(self, rounds: int, round_s: float, ceiling: float) -> int:
        """Congestion avoidance, for so many round trips or as few as make a stride. Returns their number."""
        before = self.packets
        largest = STRIDE_GROWTH * before if STRIDE_GROWTH * before < ceiling else ceiling
        if self.cubic and not self._age_s:
            self._plateau, self._friendly = max(self._peak, before), before
            self._plateau_s = ((self._plateau - before) / _CUBIC_SCALE) ** (1 / 3)
        while True:
            after = before + rounds
            if self.cubic:
                after = self._plateau + _CUBIC_SCALE * (self._age_s + (rounds + 1) * round_s - self._plateau_s) ** 3
                if after < (friendly := self._friendly + rounds * _RENO_FRIENDLY_GAIN):
                    after = friendly
            if after <= largest or rounds == 1:
                break
            rounds = rounds // 3 or 1
        if after > before:
            self.packets = after if after <= largest else min(after, 1.5 * before, ceiling)
        self._age_s += rounds * round_s
        self._friendly += rounds * _RENO_FRIENDLY_GAIN
        return rounds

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
