"""All clients as one, for the one generator that plays them all."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.client.client import Client
from desim.client.host import Facts
from desim.client.link_values import LinkValues
from desim.client.requests import Request
from desim.client.running_sums import RunningSums
from desim.client.shares import PlainShares
from desim.client.turn import Turn
from desim.compression import Patch
from desim.constraints import rows
from desim.constraints.base import Constraint, Unconstrained
from desim.errors import Diverged
from desim.seeds import stream
from desim.stacked.columns import Columns
from desim.stacked.host import StackedHost
from desim.stacked.letters import Letters
from desim.stacked.limits import Unsupported
from desim.stacked.link_values import StackedLinkValues
from desim.stacked.links import Links
from desim.stacked.sharing import StackedShares, StackedSums
from desim.stacked.values import Stacked, by_rows, joined, stacked
from desim.trace.names import check_measure_name


class StackedClient(Client):
    """What differs between clients is a `Stacked` value. What it cannot do, its host refuses."""

    _host: Any
    _counterparts: Mapping[type, type] = {
        RunningSums: StackedSums,
        PlainShares: StackedShares,
        LinkValues: StackedLinkValues,
    }

    def __init__(self, facts: Facts, host: StackedHost, turn: Turn) -> None:
        super().__init__(facts, host, turn)  # type: ignore[arg-type]
        self.id = Stacked(np.arange(self.clients), plain=True)  # type: ignore[assignment]
        self.records = Stacked(facts.objective.records, plain=True)  # type: ignore[assignment]
        self.constraint = _Sets(facts.objective.constraint)  # type: ignore[assignment]

    @cached_property
    def rng(self) -> Any:
        return _Generators([stream(self._facts.seed, "algorithm", client) for client in range(self.clients)])

    @property
    def links(self) -> Links:
        return self._host.links

    def report(self, x: Any, **measures: Any) -> None:
        told = {}
        for name, value in measures.items():
            check_measure_name(name)
            value = stacked(value, self.clients)
            checks.measured(name, value.of(0))
            told[name] = value.rows.astype(float).ravel()
        self._declare(self._finite_copy(x), told)

    def _finite_copy(self, x: Any) -> Any:
        given = self._checked_model(x)
        if given.held is not None:
            if not given.held.has_finite_norms():
                raise Diverged
            return given.copy()
        models = (given.rows if given is x else given.rows[:1]).astype(self._start.dtype)
        if not np.isfinite(np.vdot(models, models)) and not np.isfinite(np.vecdot(models, models)).all():
            raise Diverged
        return Stacked(models if given is x else np.broadcast_to(models, given.rows.shape))

    def broadcast(self, **values: Any) -> None:
        self._turn.broadcasts += 1
        self.send_by_link(values, {})

    def aggregate(self, *given: Any, **named: Any) -> Any:
        raise Unsupported("it uses client.aggregate")

    def send_by_link(self, values: Mapping[str, Any], by_link: Columns) -> None:
        """To every out-neighbour, the same `values` and its own link's row of the others."""
        patches = {name: value for name, value in values.items() if type(value) is Patch}
        if any(patch.positions is not None or patch.additive for patch in patches.values()):
            raise Unsupported("its messages are compressed")
        arrays = dict(values) | {name: patch.values for name, patch in patches.items()}
        copies = {name: self._sendable(name, value).copy() for name, value in arrays.items()}
        first = {name: value.specimen for name, value in copies.items()}
        first |= {name: patch._replace(values=first[name]) for name, patch in patches.items()}
        first |= {name: np.zeros(v.shape[1:], v.dtype) if v.ndim > 1 else 0.0 for name, v in by_link.items()}
        message = self._turn.seal(first)  # One client's, for its stamp and size.
        letters = Letters(message.stamp, self.clients, copies, by_link, self.links.keys, bool(by_link or patches))
        self._host.send_to_all(letters, message.bytes)

    def send(self, dst: Any, /, **values: Any) -> None:
        """Only to a server. That reads the values before the clients go on, so they need no copy."""
        if type(dst) is not int or dst != self.clients:
            raise Unsupported("it deals with its neighbours one by one")
        sent = {name: self._sendable(name, value) for name, value in values.items()}
        for value in sent.values():
            value.rows.setflags(write=False)
        self._host.upload(self._turn.seal({name: value.of(0) for name, value in sent.items()}), sent)

    def receive(self, patience_s: Any = math.inf, **options: Any) -> Request:
        request: Any = super().receive(0, **options)
        request.patience_s = patience_s.rows if type(patience_s) is Stacked else patience_s
        return request

    def _sendable(self, name: str, value: Any) -> Stacked:
        if not isinstance(value, Stacked | np.ndarray | np.number | int | float):
            raise Unsupported(f"its messages hold {name!r}, which is neither an array nor a number")
        return stacked(value, self.clients)

    def _checked_model(self, x: Any) -> Any:
        x = stacked(x, self.clients)
        super()._checked_model(x.outline[0])
        return x

    def _operand(self, x: Array) -> Array:
        return self._checked_model(x)


class _Sets:
    """The feasible set, for stacked values."""

    def __init__(self, constraint: Constraint) -> None:
        self._constraint = constraint

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For isinstance."""
        return type(self._constraint)

    def project(self, x: Any) -> Any:
        if (
            type(x) is not Stacked or type(self._constraint) is Unconstrained
        ):  # That reads no rows, so none leave a GPU.
            return self._constraint.project(x)
        return Stacked(rows.project(self._constraint, x.rows))

    def oracle(self, direction: Any) -> Any:
        if type(direction) is not Stacked:
            return self._constraint.oracle(direction)
        return Stacked(rows.oracle(self._constraint, direction.rows))

    def violation(self, x: Any) -> Any:
        return by_rows(self._constraint.violation, x) if type(x) is Stacked else self._constraint.violation(x)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._constraint, name)


class _Generators:
    """Each client's own random stream."""

    def __init__(self, generators: list[np.random.Generator]) -> None:
        self._generators, self._numbers = generators, Stacked(np.arange(len(generators)), plain=True)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in ("shuffle", "spawn", "bit_generator"):
            raise Unsupported(f"it uses client.rng.{name}")
        method = getattr(np.random.Generator, name)

        def draw(*arguments: Any, **options: Any) -> Any:
            if all(type(each) in (int, float) for each in (*arguments, *options.values())):
                return joined([method(rng, *arguments, **options) for rng in self._generators])
            return by_rows(
                lambda i, *a, **o: method(self._generators[i], *a, **o), self._numbers, *arguments, **options
            )

        return draw
