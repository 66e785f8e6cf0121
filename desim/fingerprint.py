"""Digests that change when a scenario does, and stay the same from one process to the next.

joblib.hash will not do: it knows a function by its name and not its code, a tensor by its address, and a graph or
table by caches that fill as it is used. Nor will a pickle, which also holds a notebook's cell numbers.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_STANDARD = sysconfig.get_path("stdlib")
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CACHES = ("__networkx_cache__", "_walks")  # Of a graph and of RandomWaypoint. Others are cached properties.


def of_texts(texts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(hashlib.sha256(text).digest())
    return digest.hexdigest()


def of_value(value: Any) -> str:
    """Covers its data, and the code and data of the user's functions and classes that it refers to."""
    return of_texts(_parts(value))


def _parts(root: Any) -> Iterator[Any]:
    waiting: list[Any] = [root]
    seen: dict[int, tuple[int, Any]] = {}  # Holds each object, so that no later one gets its id.
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield value if type(value) is bytes else repr(value).encode()
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            yield f"{value.dtype}{value.shape}".encode()
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        elif id(value) in seen:
            yield b"as %d" % seen[id(value)][0]
        else:
            if type(value) is not tuple:  # Whether equal tuples are one object is the compiler's whim.
                seen[id(value)] = len(seen), value
            members = _members(value)
            yield f"{type(value).__name__} of {len(members)}".encode()
            waiting += members


def _members(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return sorted(of_value(item) if isinstance(item, (*_PLAIN, tuple)) else type(item).__name__ for item in value)
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType | type) and _is_library(value.__module__):
        return [value.__qualname__, *(_cells(value) if isinstance(value, FunctionType) else ())]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_used_by(value)]
    if isinstance(value, type):
        own = vars(value).items()
        return [*value.__bases__, *(item for name, item in own if callable(item) or not name.startswith("__"))]
    if isinstance(value, property):
        return [value.fget]
    return _numbers(value) or _state(value)


def _numbers(value: Any) -> list[Any]:
    """Of the containers whose pickles differ when their contents do not."""
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, *(column.array for _, column in value.items())]
    if isinstance(value, pd.Series):
        return [value.name, value.index, value.array]
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return [str(value.dtype), np.asarray(value), getattr(value, "categories", None)]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        with contextlib.suppress(RuntimeError, ValueError):  # A lazy layer's has no numbers yet.
            raw = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            return [str(value.dtype), tuple(value.shape), value.requires_grad, raw.numpy()]
        return [str(value.dtype)]
    return []


def _state(value: Any) -> list[Any]:
    """What a pickle would hold, but for caches."""
    kind = type(value)
    wrapped = getattr(value, "__wrapped__", None) if callable(value) or kind is classmethod else None
    try:
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    except Exception:  # A lock, a connection or an open file says nothing about the experiment.
        reduced = ""
    if isinstance(reduced, str) or value is os.environ:
        return [kind, wrapped, reduced if isinstance(reduced, str) else None]
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(state, dict):
        state = {name: item for name, item in state.items() if not _is_cache(kind, name)}
    return [kind, arguments, state or None if isinstance(state, dict) else state, list(items or ()), list(pairs or ())]


def _is_cache(kind: type, name: Any) -> bool:
    return name in _CACHES or isinstance(getattr(kind, str(name), None), functools.cached_property)


def _used_by(function: FunctionType) -> list[Any]:
    """Its globals and closure and, of the user's modules among them, the attributes that it names."""
    steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    attributes = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    used = [*_cells(function), *(function.__globals__[name] for name in names if name in function.__globals__)]
    opened = set()
    for value in used:
        if isinstance(value, ModuleType) and value not in opened and not _is_library(value.__name__):
            opened.add(value)
            used.extend(vars(value)[name] for name in attributes if name in vars(value))
    return used


def _cells(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # Not yet assigned.
            yield cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package == "desim" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and (file.startswith(_STANDARD) or "site-packages" in file or "dist-packages" in file)
