"""Digests that change when a scenario does, and stay the same from one process to the next."""

import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)


def of_texts(texts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(hashlib.sha256(text).digest())
    return digest.hexdigest()


def of_function(function: Callable[..., Any]) -> str:
    """Covers its code, and the user's functions, classes and values that it refers to, however indirectly.

    A pickle will not do, since it holds a notebook's cell numbers and a random id for each class.
    """
    return of_texts(_parts(function, {}))


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    elif id(value) not in seen:
        seen[id(value)] = value  # Held, so that no later object gets its id.
        for member in _members(value):
            yield from _parts(member, seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, FunctionType | type) and _is_library(value.__module__):
        return [value.__qualname__]
    if isinstance(value, FunctionType):
        used = [value.__globals__[name] for name in _global_names(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, *(value.__defaults__ or ()), value.__kwdefaults__, *cells, *used]
    if isinstance(value, type):
        own = vars(value).items()
        return [*value.__bases__, *(item for name, item in own if callable(item) or not name.startswith("__"))]
    # Of other objects, only the public attributes of the user's own: a library's may hold caches.
    state = getattr(value, "__dict__", {})
    if _is_library(type(value).__module__):
        return [type(value), getattr(value, "__wrapped__", None) if callable(value) else None]
    return [type(value), {name: item for name, item in state.items() if not name.startswith("_")}]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _is_library(module: str | None) -> bool:
    if (module or "").partition(".")[0] in {"desim", *sys.stdlib_module_names}:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module != "__main__" and file.startswith(_LIBRARIES)
