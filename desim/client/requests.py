"""What an algorithm yields. A request is plain data: it does nothing until an engine interprets it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from desim.arrays import Array
from desim.client.message import Message
from desim.client.optimizers import Optimizer, State
from desim.privacy.masks import Masks

CLIPPINGS = ("example", "difference", "model")


class Request:
    """Something that takes simulated time."""

    __slots__ = ()


@dataclass(slots=True)
class Gather(Request):
    """The message with this `stamp` from each of `senders`, by default the in-neighbours, or from `count` of them.

    Without `patience_s`, the run's pacing ends the wait.
    """

    stamp: int
    patience_s: float | None
    reuse: bool
    max_age: float
    senders: list[int] | None = None  # In ascending order.
    count: int | None = None


@dataclass(slots=True)
class Receive(Request):
    patience_s: float
    where: Callable[[Message], bool] | None
    until_next_round: bool
    awaited: Collection[int] = ()


@dataclass(slots=True)
class Online(Request):
    """The clients that are up, once there is one."""


@dataclass(slots=True)
class Sleep(Request):
    duration_s: float


@dataclass(slots=True)
class Noise:
    """A clip, and either the noise in clips or the total `epsilon` of `per_round` such requests a round."""

    clip: float
    multiplier: float | None
    epsilon: float | None = None
    mechanism: str = "gaussian"
    clipping: str = "example"
    per_round: int = 1
    rounds: int | None = None  # In which it is spent, if not in all.
    masks: Masks | None = None


@dataclass(slots=True)
class Gradient(Request):
    x: Array
    batch_size: int | None
    noise: Noise | None = None


@dataclass(slots=True)
class Loss(Request):
    x: Array


@dataclass(slots=True)
class Descent:
    """An optimiser with the client's state for it, and the pull towards the start that is added to each gradient."""

    optimizer: Optimizer
    state: State
    proximal: float


@dataclass(slots=True)
class Train(Request):
    """Descent from `x` for `batches` minibatches or, without those, for `epochs`."""

    x: Array
    step: float
    epochs: float
    batches: int | None
    noise: Noise | None = None
    descent: Descent | None = None  # Without one, plain gradient descent.
