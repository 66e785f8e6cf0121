"""Every client's value at once, which behaves as one client's.

A plain matrix would not do: `np.linalg.norm(x)` or `len(x)` would quietly take in all the clients.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import as_strided

from desim.arrays import Array
from desim.errors import AlgorithmError
from desim.stacked.limits import SHARED, OneClientsValue

if TYPE_CHECKING:
    from desim.problems.device_rows import DeviceRows

_NUMBERS = (bool, int, float)
_BASIC_INDICES = (int, np.integer, slice, type(None), type(...))
_REDUCTIONS = {np.sum, np.mean, np.max, np.min, np.argmax, np.argmin, np.any, np.all}
_LIKE = {np.zeros_like, np.ones_like, np.empty_like, np.copy}


class Stacked(NDArrayOperatorsMixin):
    """`rows` has a leading axis of clients, which nothing else shows.

    A `plain` one stands for Python's own numbers, which take on the precision of the arrays that they meet.
    A `boxed` number stands for an array of no axes, as np.where gives. In a message it has another size than a number.

    A value that is `held` on a GPU stays there through simple arithmetic. Reading its `rows` moves it back for good,
    so everything else works on it unchanged.
    """

    __slots__ = ("boxed", "held", "plain", "rows")

    def __init__(self, rows: Array, plain: bool = False, boxed: bool = False) -> None:
        self.rows, self.plain, self.boxed = rows, plain, boxed
        self.held: DeviceRows | None = None

    @staticmethod
    def holding(held: "DeviceRows") -> "Stacked":
        value = object.__new__(Stacked)
        value.held, value.plain, value.boxed = held, False, False
        return value

    @property
    def outline(self) -> Array:
        """Has the shape and type of `rows`, but perhaps not their numbers."""
        return self.rows if self.held is None else self.held.outline

    @property
    def specimen(self) -> Any:
        """Has the shape and type of one client's value, but perhaps not its numbers."""
        if self.held is not None:
            return self.held.outline[0]
        return self.rows[0, ...] if self.boxed else self.of(0)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that isinstance and np.isscalar say what they say of one client's value."""
        return type(self.specimen)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outline.shape[1:]

    @property
    def ndim(self) -> int:
        return self.outline.ndim - 1

    @property
    def size(self) -> int:
        return self.outline.size // len(self.outline)

    @property
    def nbytes(self) -> int:
        return self.outline.nbytes // len(self.outline)

    @property
    def dtype(self) -> np.dtype:
        return self.outline.dtype

    @property
    def T(self) -> "Stacked":
        return Stacked(self.rows.transpose(0, *range(self.ndim, 0, -1)))

    def of(self, client: int) -> Any:
        return self.rows[client].item() if self.plain else self.rows[client]

    def copy(self) -> "Stacked":
        return Stacked(self.rows.copy(), self.plain, self.boxed) if self.held is None else Stacked.holding(self.held)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> "Stacked":
        return self.copy()

    def __round__(self, digits: int | None = None) -> Any:
        return by_rows(round, self, digits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def astype(self, dtype: Any, copy: bool = True) -> "Stacked":
        return Stacked(self.rows.astype(dtype, copy=copy), boxed=self.boxed)

    def reshape(self, *shape: Any) -> "Stacked":
        return Stacked(self.rows.reshape(len(self.rows), *self.rows[0].reshape(*shape).shape))

    def ravel(self) -> "Stacked":
        return self.reshape(-1)

    def __getattr__(self, name: str) -> Any:
        """The `rows` of a held value, and any other method of an array."""
        if name == "rows" and self.held is not None:
            self.rows, self.held = self.held.fetch(), None
            return self.rows
        if name.startswith("_") or name == "resize" or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(f"a stacked value has no attribute {name!r}")
        if (function := getattr(np, name, None)) in _REDUCTIONS:
            return lambda *arguments, **options: function(self, *arguments, **options)
        return partial(by_rows, lambda own, *arguments, **options: getattr(own, name)(*arguments, **options), self)

    def __len__(self) -> int:
        return len(self.outline[0])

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
        out = inputs[0] if method == "at" else options.get("out", (None,))[0]
        if out is not None and type(out) is not Stacked:
            raise AlgorithmError(SHARED)
        if method != "__call__" or len(options) > ("out" in options) or ufunc.signature or ufunc.nout > 1:
            return by_rows(getattr(ufunc, method), *inputs, **options)
        if (out is None or out.held is not None) and (held := _on_device(ufunc, inputs)) is not None:
            if out is None:
                return Stacked.holding(held)
            if out.outline.shape == held.outline.shape:
                out.held = held
                return out
        if out is None:
            return Stacked(ufunc(*_operands(inputs)))
        ufunc(*_operands(inputs, out.ndim), out=out.rows)
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if len(arguments) == 1 and not options and arguments[0] is self:
            if function in _LIKE:
                return Stacked(function(self.rows), boxed=True)
            if function in _REDUCTIONS or function is np.linalg.norm:
                return Stacked(function(self.rows.reshape(len(self.rows), -1), axis=1))
        if function in (np.shape, np.ndim, np.size):
            return function(self.rows[0], *arguments[1:], **options)
        if len(arguments) == 3 and not options and all(each is not None for each in arguments):
            if function is np.where:
                flags = stacked(arguments[0], len(self.rows)).astype(bool, copy=False)
                return Stacked(function(*_operands((flags, *arguments[1:]))), boxed=True)
            if function is np.clip:
                return Stacked(function(*_operands(arguments)))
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
        return f"<a value of shape {self.shape} for each of {len(self.outline):,} clients>"


def _operator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Python's numbers follow Python's rules, by which True + True is 2. Anything else follows NumPy's."""
    numpys = getattr(NDArrayOperatorsMixin, name)

    def method(self: Stacked, *others: Any) -> Any:
        if self.held is not None:
            return numpys(self, *others)
        if not self.plain:
            other = others[0] if others else None  # The two commonest kinds need no aligning, nor NumPy's dispatch.
            if type(other) in _NUMBERS:
                return Stacked(function(self.rows, other))
            if type(other) is Stacked and other.held is None and not other.plain and other.rows.ndim == self.rows.ndim:
                return Stacked(function(self.rows, other.rows))
            return numpys(self, *others)
        if all(each.plain if type(each) is Stacked else type(each) in _NUMBERS for each in others):
            return _as_python_does(function, self, *others)
        if isinstance(others[0], Stacked | np.ndarray | np.generic):
            return numpys(self, *others)
        return by_rows(function, self, *others)

    return method


def _in_place(name: str, function: Callable[[Any, Any], Any]) -> Callable[[Stacked, Any], Any]:
    """`w += 1` gives a new number."""
    numpys = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: numpys(self, other) if self.outline.ndim > 1 else function(self, other)


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda one, other: function(other, one)


def _define_operators() -> None:
    for name in ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
        setattr(Stacked, f"__{name}__", _operator(f"__{name}__", getattr(operator, name)))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
        function = getattr(operator, f"__{name}__")
        setattr(Stacked, f"__{name}__", _operator(f"__{name}__", function))
        setattr(Stacked, f"__r{name}__", _operator(f"__r{name}__", _swapped(function)))
        setattr(Stacked, f"__i{name}__", _in_place(f"__i{name}__", function))


_define_operators()


def _on_device(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> "DeviceRows | None":
    """The result, if an input is held and NumPy's result would have that one's shape and type."""
    held = next((each.held for each in inputs if type(each) is Stacked and each.held is not None), None)
    if held is None or not held.can_apply(ufunc):
        return None
    specimens = [each.specimen if type(each) is Stacked else each for each in inputs]
    if not all(type(each) in (*_NUMBERS, np.ndarray) or isinstance(each, np.number) for each in specimens):
        return None
    if np.result_type(*specimens) != np.float32 or not {*map(np.shape, specimens)} <= {(), held.outline.shape[1:]}:
        return None
    return held.apply(ufunc, *((type(each) is Stacked and each.held) or _aligned(each, 1) for each in inputs))


def _as_python_does(function: Callable[..., Any], *numbers: Any) -> Stacked:
    """On finite floats, NumPy does the same."""
    columns = [each.rows if type(each) is Stacked else each for each in numbers]
    if any(np.asarray(each).dtype.kind == "f" for each in columns) and np.isfinite(rows := function(*columns)).all():
        return Stacked(rows, plain=True)
    results = np.frompyfunc(function, len(columns), 1)(*columns).tolist()
    if type(results[0]) is int and not -(2**63) <= min(results) <= max(results) < 2**63:
        raise OneClientsValue("makes an integer of more than 64 bits of a client's value")
    return Stacked(np.array(results), plain=True)


def stacked(value: Any, clients: int) -> Stacked:
    """A value that may be the same for all clients."""
    if type(value) is Stacked:
        return value
    if isinstance(value, list | tuple) and list(_stacked_in(value)):
        return by_rows(np.array, value)
    array = np.asarray(value)
    return Stacked(np.broadcast_to(array, (clients, *array.shape)), type(value) in _NUMBERS, array is value)


def by_rows(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call it for each client in turn: slow, and right whatever it does."""
    sources = list(_stacked_in((arguments, options)))
    results = [function(*_of(arguments, client), **_of(options, client)) for client in range(len(sources[0]))]
    return joined(results, sources)


def joined(results: list[Any], sources: Sequence[Array] = ()) -> Any:
    """One result a client, as one value. They may be views of the rows of the `sources`."""
    first = results[0]
    if first is None or isinstance(first, np.dtype):
        return first
    if isinstance(first, tuple | list) and len({len(result) for result in results}) == 1:
        parts = [joined(list(each), sources) for each in zip(*results, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if len({np.shape(result) for result in results}) > 1 or (rows := np.array(results)).dtype.kind not in "biufc":
        raise OneClientsValue("makes something of a client's value that is no array of a fixed shape")
    for source in sources if isinstance(first, np.ndarray) else ():
        if np.may_share_memory(first, source):
            return Stacked(_view(source, results, rows))
    return Stacked(rows, type(first) in _NUMBERS, isinstance(first, np.ndarray))


def _view(source: Array, views: list[Array], copy: Array) -> Array:
    """One view for all if they are alike. Otherwise the copy, and neither it nor the original may change any more."""
    first, step = views[0], source.strides[0]
    if len({(view.ctypes.data - client * step, view.strides) for client, view in enumerate(views)}) == 1:
        return as_strided(first, copy.shape, (step, *first.strides))
    for array in (copy, source, source.base):
        if isinstance(array, np.ndarray):
            array.setflags(write=False)
    return copy


def _stacked_in(value: Any) -> Iterator[Array]:
    if type(value) is Stacked:
        yield value.rows
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _stacked_in(each)


def _of(value: Any, client: int) -> Any:
    if type(value) is Stacked:
        return value.of(client)
    if type(value) is np.ndarray:  # All clients get this one, so none may write to it.
        value = value.view()
        value.setflags(write=False)
    elif type(value) is dict:
        return {name: _of(each, client) for name, each in value.items()}
    return type(value)(_of(each, client) for each in value) if type(value) in (list, tuple) else value


def _row_index(key: Any) -> tuple[Any, ...] | None:
    """The same index behind the axis of clients, or None if it is more than numbers and slices."""
    parts = key if type(key) is tuple else (key,)
    return (slice(None), *parts) if all(issubclass(type(part), _BASIC_INDICES) for part in parts) else None


def _aligned(value: Any, ndim: int) -> Any:
    """With new axes behind that of the clients, so that it broadcasts as one client's would."""
    if type(value) is not Stacked:
        return value
    rows = value.rows
    return rows if rows.ndim > ndim else rows.reshape(len(rows), *(1,) * (ndim + 1 - rows.ndim), *rows.shape[1:])


def _operands(inputs: tuple[Any, ...], ndim: int = 0) -> list[Any]:
    """For an elementwise function whose result has at least `ndim` axes."""
    dtypes, any_plain = [], False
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
    return operands
