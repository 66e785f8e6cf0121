"""The fault of clients that lie."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from desim import blame, checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.network.attacks import ATTACKS, Attack, View
from desim.network.effects import Effect, Lie, Site, Stage
from desim.network.faults import Fault


@dataclass(frozen=True, repr=False)
class Byzantine(Fault):
    """The `clients` run the algorithm as all do, but what they send to honest nodes in this time is a lie.

    `attack` is "sign_flip", "label_flip", "noise", "alie", "ipm" or "dissensus", which `strength` scales, or a function
    `attack(value)` or `attack(value, view)` that gives what to send in place of each array. With `tamper`, they also
    rewrite the messages that they relay for others. No result counts these clients, at any time.
    """

    clients: Site | Sequence[Site]
    attack: str | Callable[..., Any]
    start_s: float = 0.0
    end_s: float = math.inf
    _: KW_ONLY
    strength: float | None = None
    tamper: bool = False

    def __post_init__(self) -> None:
        self._check_spell("start_s", "end_s")
        self._freeze_sites("clients")
        checks.optional(checks.positive, "Byzantine's strength", self.strength)
        checks.flag("tamper", self.tamper)
        if not callable(self.attack):
            checks.choice("attack", self.attack, ATTACKS)
        elif _required_arguments(self.attack) > 2:
            raise SettingError("an attack is a function attack(value) or attack(value, view)")
        if self.strength is not None and (callable(self.attack) or self.flips_labels):
            raise SettingError(f"the attack {self._name} has no strength to set")
        if self.flips_labels and "server" in self.named_sites():
            raise SettingError("the server has no labels to flip: give it another attack")
        if self.tamper and self.flips_labels:
            raise SettingError("label_flip rewrites no message, so it cannot tamper with those that it relays")

    @property
    def flips_labels(self) -> bool:
        return self.attack == "label_flip"

    def named_sites(self) -> Sequence[Site]:
        return self.clients if isinstance(self.clients, tuple) else ()

    def effects(self, stage: Stage) -> Iterable[Effect]:
        if callable(self.attack):
            attack = Attack("function", self._guarded(self.attack), self.tamper)
        elif (built_in := ATTACKS[self.attack]) is None:
            attack = Attack(self.attack, None, False)
        else:
            attack = Attack(self.attack, lambda value, view: built_in(value, view, self.strength), self.tamper)
        nodes = dict.fromkeys(stage.present(self.named_sites()))
        return [Lie(node, attack, [(self.start_s, self.end_s)]) for node in nodes]

    def _guarded(self, function: Callable[..., Any]) -> Callable[[Array, View], Array]:
        takes_view = _required_arguments(function) == 2

        def forge(value: Array, view: View) -> Array:
            try:  # It gets a copy, since it may work in place.
                lie = np.asarray(function(value.copy(), view) if takes_view else function(value.copy()))
            except Exception as error:
                raise SettingError(f"the attack {self._name} failed: {blame.describe(error)}") from None
            if lie.dtype.kind not in "fiub" or lie.shape not in ((), value.shape):
                found = f"one of shape {lie.shape}" if lie.dtype.kind in "fiub" else f"{lie.tolist()!r:.60}"
                raise SettingError(
                    f"the attack {self._name} must return a number or, for {view.name!r}, "
                    f"an array of shape {value.shape}, not {found}"
                )
            return lie

        return forge

    @property
    def _name(self) -> str:
        """A function's own text holds an address."""
        if callable(self.attack):
            return getattr(self.attack, "__name__", type(self.attack).__name__)
        return repr(self.attack)

    def __repr__(self) -> str:
        settings = vars(self) | {"attack": self._name}
        return f"Byzantine({', '.join(f'{name}={value}' for name, value in settings.items())})"


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # NumPy's own functions have no signature.
        return 1
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
