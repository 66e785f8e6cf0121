"""Notices when a user's code draws from a random generator other than `client.rng`.

A step schedule or an optimiser is called once for all clients, so they would all get the same "noise". A problem is
called for the clients in another order than on the event engine.
"""

import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from desim.errors import is_users
from desim.network.network import Network
from desim.stacked.limits import NotExact


class HiddenDraws:
    """Watches the generators that the `roots` refer to."""

    def __init__(self, *roots: Any) -> None:
        self._states = [(each, _state(each)) for each in _generators(roots)]

    def check(self) -> None:
        if any(pickle.dumps(_state(each)) != pickle.dumps(state) for each, state in self._states):
            raise NotExact("it draws from a random generator that all clients share, and not from client.rng")

    def undo(self) -> None:
        """So that the event engine draws what it would have drawn."""
        for each, state in self._states:
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = state
            elif _is_torchs(each):
                each.set_state(sys.modules["torch"].from_numpy(state))
            else:
                (each.setstate if hasattr(each, "setstate") else each.set_state)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if _is_torchs(generator):
        return generator.get_state().numpy()  # Equal tensors do not pickle alike.
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def _is_torchs(value: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Generator)


def _generators(roots: Iterable[Any]) -> Iterator[Any]:
    waiting, seen, has_users_code = list(roots), {}, False
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if (
            isinstance(value, np.random.Generator | np.random.RandomState)
            or type(value) is random.Random
            or _is_torchs(value)
        ):
            yield value
        elif type(value) is FunctionType:
            if is_users(value.__code__.co_filename):
                has_users_code = True
                waiting += _used_by(value)
        elif not isinstance(value, ModuleType | Network):
            waiting += _members(value)
    if has_users_code:
        yield from (np.random, random)  # Each module is a generator too.
        if (torch := sys.modules.get("torch")) is not None:
            yield from (torch.default_generator, *torch.cuda.default_generators)


def _used_by(function: FunctionType) -> Iterator[Any]:
    names = list(_names_in(function.__code__))
    values = [*map(function.__globals__.get, names), function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not yet assigned.
            values.append(cell.cell_contents)
    modules = set()
    while values:
        if not isinstance(value := values.pop(), ModuleType):
            yield value
        elif value not in modules:  # Of a module, only what the function names, as in helpers.rng.
            modules.add(value)
            values += map(vars(value).get, names)


def _names_in(code: CodeType) -> Iterator[str]:
    """With those of the lambdas and generator expressions within it."""
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if not hasattr(value, "__dict__") or (isinstance(value, type) and value.__module__.startswith("desim.")):
        return ()
    return [*vars(value).values(), *(value.__bases__ if isinstance(value, type) else [type(value)])]
