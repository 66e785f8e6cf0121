"""Why and when a run stopped."""

from desim.engine.clock import Clock
from desim.engine.liveness import Liveness


class Ending:
    def __init__(self, clock: Clock, liveness: Liveness) -> None:
        self._clock, self._liveness = clock, liveness
        self.cause: str | None = None
        self.failure: BaseException | None = None
        self._stop_s = 0.0

    @property
    def time_s(self) -> float:
        """When the last node finished, or was cut short."""
        return max(self._stop_s, self._liveness.last_finish_s)

    def stop(self, cause: str) -> None:
        """The first cause stands, unless a divergence comes to light."""
        self._clock.playing = False
        if self.cause is None or cause == "divergence":
            cut_short = self._liveness.unfinished > 0
            self._stop_s = self._clock.now if cut_short else self._stop_s
            self.cause = cause if cut_short or cause == "divergence" else "rounds"

    def fail(self, failure: BaseException) -> None:
        self.stop("failure")
        self.failure = failure
