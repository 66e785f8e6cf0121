"""The base class of algorithms."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, TypedDict

from desim import checks
from desim.client import merging
from desim.client.aggregators import Aggregator
from desim.client.client import Client
from desim.compression import Compression
from desim.errors import SettingError
from desim.network.network import Network
from desim.privacy.release import ADJACENCIES

Step = float | Callable[[int], float]
Program = Generator[Any, Any, Any]


class Options(TypedDict, total=False):
    """What every algorithm takes beside its own settings."""

    rounds: int | None
    patience_s: float | None
    round_s: float | None
    network: Network | None
    compression: Compression | None
    aggregator: Aggregator | None
    adjacency: str
    description: str | None


class Schedule:
    """A number or a function of the round, as a function of the round."""

    def __init__(self, name: str, given: Step, check: Callable[[str, Any], float] = checks.non_negative) -> None:
        self._name, self._check = name, check
        self._function = given if callable(given) else None
        self._constant = 0.0 if callable(given) else check(name, given)

    def __call__(self, round: int) -> float:
        if self._function is None:
            return self._constant
        return self._check(f"{self._name} in round {round}", self._function(round))

    def __repr__(self) -> str:
        if self._function is None:
            return repr(self._constant)
        return f"<by round: {', '.join(f'{self._function(round):.4g}' for round in (1, 2, 3))}, …>"


class Algorithm(ABC):
    """Subclass this and write `run`. All clients share the one instance, so keep a client's state in local variables.

    `rounds`, `patience_s`, `round_s` and `network` override the scenario's. `delta` and `adjacency` say how private
    releases are accounted for. `description` explains the algorithm's row in the summary. An `aggregator` takes the
    place of the mean in each `inbox.mix`.
    """

    # Class-level defaults, so that a subclass works without calling __init__.
    step: Callable[[int], float] = Schedule("step", 0.1)
    rounds: int | None = None
    patience_s: float | None = None
    round_s: float | None = None
    network: Network | None = None
    compression: Compression | None = None
    aggregator: Aggregator | None = None
    delta: float = 1e-5
    adjacency: str = "add_remove"
    description: str | None = None
    summary_notes: tuple[str, ...] = ()  # Sentences that follow its description.

    needs_bounded_set = False  # Refused without one.
    needs_doubly_stochastic = False  # Warned of without such weights.
    needs_recurring_links = False  # Warned of if links are rarely used twice.
    needs_fixed_graph = False  # Warned of if the graph changes.
    needs_two_way_links = False  # Warned of if a link has no opposite.
    needs_reliable_links = False  # Warned of if links lose messages.
    needs_exact_sums = False  # Then it refuses an aggregator.
    suits_sparse_messages = False  # Else warned of if they carry too little for models to be averaged.
    models_per_message: float = 1  # This and the next two are for the estimate of memory, and this for patience.
    models_per_link: float = 0  # What it keeps for each link ever used. If it needs recurring links, 2 by default.
    max_age: int | None = 2  # None if its gathers keep a neighbour's last message however old.
    mixes_by: str | tuple[str, ...] = "weights"  # Or "shares", or both, the model's first. For `Run.mixing`.
    running_sums: bool | None = False  # Whether its shares go through RunningSums, which make up for lost ones.
    asynchronous = False  # Each client counts rounds for itself, so no message is late or early.
    relay_copies = 0  # The `copies` with which it relays, if it does. The default patience allows for them.
    addresses_each = False  # Each neighbour gets a message of its own. On a shared medium, patience allows for that.
    cpu_limit_s = 30.0  # The processor time that `run` may take between two yields.
    stackable = False  # Whether one `run` can play all clients. A subclass that overrides a method says it anew.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declaring = next(kind for kind in cls.__mro__ if "stackable" in vars(kind))
        methods = [name for name, _ in inspect.getmembers(declaring, inspect.isfunction) if not name.startswith("__")]
        if any(getattr(cls, name) is not getattr(declaring, name) for name in methods):
            cls.stackable = False

    def __init__(
        self,
        step: Step | None = None,
        *,
        rounds: int | None = None,
        patience_s: float | None = None,
        round_s: float | None = None,
        network: Network | None = None,
        compression: Compression | None = None,
        aggregator: Aggregator | None = None,
        delta: float | None = None,
        adjacency: str | None = None,
        description: str | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = {n for kind in type(self).__mro__[:-1] for n in inspect.signature(kind.__init__).parameters}  # type: ignore[misc]
            settings = sorted(known - {"self", "options", "unknown", "args", "kwargs"})
            raise SettingError(f"{type(self).__name__} has no setting {name!r}. {checks.suggestion(name, settings)}")
        if step is not None:
            self.step = Schedule("step", step)
        if rounds is not None:
            self.rounds = checks.count("rounds", rounds)
        check_pacing(patience_s, round_s)
        if patience_s is not None or round_s is not None:
            self.patience_s, self.round_s = patience_s, round_s
        if network is not None:
            checks.instance("network", network, Network, "a ds.Network")
            self.network = network
        if compression is not None:
            checks.instance("compression", compression, Compression, "a ds.Compression, such as ds.TopK(0.1)")
            self.compression = compression
        if aggregator is not None:
            self.aggregator = merging.checked("aggregator", aggregator)
            if self.needs_exact_sums:
                raise SettingError(
                    f"{type(self).__name__} takes no aggregator: it rests on exact sums, which a robust rule does not "
                    "keep. Use ds.DGD, ds.PSGD, ds.PrivateDSGD, ds.FedAvg or ds.Swarm"
                )
        if delta is not None:
            self.delta = checks.fraction("delta", delta, allow_one=False)
        if adjacency is not None:
            self.adjacency = checks.choice("adjacency", adjacency, ADJACENCIES)
        if description is not None:
            checks.instance("description", description, str, "text")
            self.description = description

    @abstractmethod
    def run(self, client: Client) -> Program:
        """One client's life, as a generator that yields whatever takes simulated time.

        An algorithm that also defines `serve(self, server)` gets one more node for it, linked to and from each client.
        """

    def _stacking_obstacle(self, fixed_two_way: bool) -> str | None:
        """A clause on why a `stackable` algorithm does not stack with its settings, or on such a graph."""
        return None

    def __repr__(self) -> str:
        hidden = "description", "relay_copies", "summary_notes"
        shown = {
            name: getattr(value, "__name__", value)
            for name, value in vars(self).items()
            if value is not None and name not in hidden and not name.startswith("_")
        }
        texts = {name: str(value) for name, value in shown.items()}
        settings = [f"{name}={text if len(text) < 400 else '…'}" for name, text in texts.items()]
        return f"{type(self).__name__}({', '.join(settings)})"


def check_pacing(patience_s: float | None, round_s: float | None) -> None:
    if patience_s is not None and round_s is not None:
        raise SettingError("give patience_s (wait for neighbours) or round_s (a fixed timetable), not both")
    if patience_s is not None:
        checks.non_negative("patience_s", patience_s, allow_inf=True)
    if round_s is not None:
        checks.positive("round_s", round_s)
