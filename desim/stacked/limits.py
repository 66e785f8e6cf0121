"""What the stacked engine raises where it cannot go on."""

from desim.errors import AlgorithmError, SettingError

DIVERGES = "it diverges, and where a run then stops depends on the order of single events"
HALF = "it adds up messages in half precision"
SHARED = (
    "it changes in place an array that all clients share on the stacked engine, or of which each took another part. "
    "Start from np.zeros_like(x) or x.copy(), or write a = a + b"
)


class NotExact(Exception):
    """The run has come to something that only the event engine plays exactly. The message says what, as a clause."""


class Unsupported(NotExact):
    """The algorithm does something that no run of the stacked engine can, whatever its seed."""


class NotStackable(SettingError):
    """The stacked engine was asked for, and cannot play the run."""

    def __init__(self, label: str, obstacle: str) -> None:
        super().__init__(label, obstacle)
        self.label, self.obstacle = label, obstacle

    def __str__(self) -> str:
        return f'algorithm {self.label!r} cannot run on the stacked engine, since {self.obstacle}. Use engine="auto"'


class OneClientsValue(AlgorithmError):
    def __init__(self, use: str) -> None:
        super().__init__(
            f"it {use}, but on the stacked engine that is every client's value at once. Choose with np.where, "
            'np.minimum or np.maximum instead, or remove `stackable = True`, or run it with engine="event"'
        )
