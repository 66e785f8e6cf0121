"""Every client's value at once, which behaves as one client's.

A plain matrix would not do: `np.linalg.norm(x)` or `len(x)` would quietly take in all the clients.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from desim.arrays import Array
from desim.errors import AlgorithmError
from desim.stacked.limits import OneClientsValue

_NUMBERS = (bool, int, float)
_OPERATORS = {np.add, np.subtract, np.multiply, np.true_divide, np.floor_divide, np.remainder, np.power, np.negative}
_OPERATORS |= {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_BASIC_INDICES = (int, np.integer, slice, type(None), type(...))
_REDUCTIONS = {np.sum, np.mean, np.max, np.min, np.argmax, np.argmin, np.any, np.all}
_ELEMENTWISE = {np.where, np.clip}
_LIKE = {np.zeros_like, np.ones_like, np.empty_like, np.copy}


class Stacked(NDArrayOperatorsMixin):
    """`rows` has a leading axis of clients, which nothing else shows.

    A `plain` one stands for Python's own numbers, which take on the precision of the arrays that they meet.
    """

    __slots__ = ("plain", "rows")

    def __init__(self, rows: Array, plain: bool = False) -> None:
        self.rows, self.plain = rows, plain

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[1:]

    @property
    def ndim(self) -> int:
        return self.rows.ndim - 1

    @property
    def size(self) -> int:
        return self.rows.size // len(self.rows)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes // len(self.rows)

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    @property
    def T(self) -> "Stacked":
        return Stacked(self.rows.transpose(0, *range(self.ndim, 0, -1)))

    def of(self, client: int) -> Any:
        return self.rows[client].item() if self.plain else self.rows[client]

    def copy(self) -> "Stacked":
        return Stacked(self.rows.copy(), self.plain)

    def astype(self, dtype: Any, copy: bool = True) -> "Stacked":
        return Stacked(self.rows.astype(dtype, copy=copy))

    def reshape(self, *shape: Any) -> "Stacked":
        return Stacked(self.rows.reshape(len(self.rows), *self.rows[0].reshape(*shape).shape))

    def ravel(self) -> "Stacked":
        return self.reshape(-1)

    def __getattr__(self, name: str) -> Any:
        """Any other method of an array."""
        if name.startswith("_") or not callable(method := getattr(np.ndarray, name, None)):
            raise AttributeError(f"a stacked value has no attribute {name!r}")
        if (function := getattr(np, name, None)) in _REDUCTIONS:
            return lambda *arguments, **options: function(self, *arguments, **options)
        return lambda *arguments, **options: by_rows(method, Stacked(self.rows), *arguments, **options)

    def __len__(self) -> int:
        return len(self.rows[0])

    def __iter__(self) -> Iterator["Stacked"]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if (index := _row_index(key)) is None:
            return by_rows(lambda row, own_key: row[own_key], self, key)
        part = self.rows[index]
        return Stacked(part if part.ndim > 1 else part.copy())  # One entry is a number, and no view.

    def __setitem__(self, key: Any, value: Any) -> None:
        if (index := _row_index(key)) is None:
            by_rows(np.ndarray.__setitem__, self, key, value)
        else:
            self.rows[index] = _aligned(value, self.rows[index].ndim - 1)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", (None,))[0]
        if out is not None and type(out) is not Stacked:
            raise AlgorithmError(
                "it changes in place an array that all clients share on the stacked engine. "
                "Start from np.zeros_like(x) or x.copy(), or write a = a + b"
            )
        if out is not None and not out.ndim:  # `w += 1` gives a new number.
            out = None
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            function = getattr(ufunc, method)
            return by_rows(function, *inputs, **options, **({} if out is None else {"out": out}))
        operands, plain = _operands(inputs)
        if out is None:
            return Stacked(ufunc(*operands), plain and ufunc in _OPERATORS)
        ufunc(*operands, out=out.rows)
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if len(arguments) == 1 and not options and arguments[0] is self:
            if function in _LIKE:
                return Stacked(function(self.rows))
            if function in _REDUCTIONS or function is np.linalg.norm:
                return Stacked(function(self.rows.reshape(len(self.rows), -1), axis=1))
        if function in (np.shape, np.ndim, np.size):
            return function(self.rows[0], *arguments[1:], **options)
        if function in _ELEMENTWISE and len(arguments) == 3 and not options and all(a is not None for a in arguments):
            return Stacked(function(*_operands(arguments)[0]))
        return by_rows(function, *arguments, **options)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise OneClientsValue("makes a plain array of a client's value, as np.array or an index into an array does")

    def __bool__(self) -> NoReturn:
        raise OneClientsValue("branches on a client's value")

    def __float__(self) -> NoReturn:
        raise OneClientsValue("takes a client's value as one number")

    __int__ = __index__ = __float__

    def __hash__(self) -> NoReturn:
        raise OneClientsValue("looks a client's value up")

    def __repr__(self) -> str:
        return f"<a value of shape {self.shape} for each of {len(self.rows):,} clients>"


def stacked(value: Any, clients: int) -> Stacked:
    """A value that may be the same for all clients."""
    if type(value) is Stacked:
        return value
    if isinstance(value, list | tuple) and _clients_in(value):
        return by_rows(np.array, value)
    array = np.asarray(value)
    return Stacked(np.broadcast_to(array, (clients, *array.shape)), type(value) in _NUMBERS)


def by_rows(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call it for each client in turn: slow, and right whatever it does."""
    clients = range(_clients_in((arguments, options)))
    return joined([function(*_of(arguments, client), **_of(options, client)) for client in clients])


def joined(results: list[Any]) -> Any:
    """One result a client, as one value."""
    first = results[0]
    if first is None or isinstance(first, np.dtype):
        return first
    if isinstance(first, tuple | list) and len({len(result) for result in results}) == 1:
        parts = [joined(list(each)) for each in zip(*results, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if len({np.shape(result) for result in results}) > 1 or (rows := np.array(results)).dtype.kind not in "biufc":
        raise OneClientsValue("makes something of a client's value that is no array of a fixed shape")
    if isinstance(first, np.ndarray) and first.base is not None:
        rows.setflags(write=False)  # It was a view, and a change to this copy would not reach the original.
    return Stacked(rows, type(first) in _NUMBERS)


def _clients_in(value: Any) -> int:
    if type(value) is Stacked:
        return len(value.rows)
    if isinstance(value, list | tuple | dict):
        return max(map(_clients_in, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def _of(value: Any, client: int) -> Any:
    if type(value) is Stacked:
        return value.of(client)
    if type(value) is dict:
        return {name: _of(each, client) for name, each in value.items()}
    return type(value)(_of(each, client) for each in value) if type(value) in (list, tuple) else value


def _row_index(key: Any) -> tuple[Any, ...] | None:
    """The same index behind the axis of clients, or None if it is more than numbers and slices."""
    parts = key if type(key) is tuple else (key,)
    return (slice(None), *parts) if all(isinstance(part, _BASIC_INDICES) for part in parts) else None


def _aligned(value: Any, ndim: int) -> Any:
    """With new axes behind that of the clients, so that it broadcasts as one client's would."""
    if type(value) is not Stacked:
        return value
    rows = value.rows
    return rows if rows.ndim > ndim else rows.reshape(len(rows), *(1,) * (ndim + 1 - rows.ndim), *rows.shape[1:])


def _operands(inputs: tuple[Any, ...]) -> tuple[list[Any], bool]:
    """For an elementwise function, and whether all stand for Python's numbers."""
    ndim, dtypes, any_plain = 0, [], False
    for each in inputs:
        if type(each) is Stacked and each.plain:
            any_plain = True
        elif type(each) not in _NUMBERS:
            array = each.rows[0] if type(each) is Stacked else np.asarray(each)
            ndim = max(ndim, array.ndim)
            dtypes.append(array.dtype)
    operands = [_aligned(each, ndim) for each in inputs]
    if any_plain and dtypes:
        for position, each in enumerate(inputs):
            if type(each) is Stacked and each.plain:
                operands[position] = operands[position].astype(np.result_type(*dtypes, each.of(0)), copy=False)
    return operands, not dtypes
