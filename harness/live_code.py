"""Describes a function that is in memory, and may have no source file: a closure, a partial, a notebook's."""

import inspect
import re
import sysconfig
from collections.abc import Iterator
from functools import partial
from types import CodeType


def texts_in(function: object) -> list[str]:
    """Its bytecode, and the repr of each constant that it or its helpers use."""
    return list(_held(function, []))


def _held(value: object, seen: list[object]) -> Iterator[str]:
    """What an object in memory computes: its code, and the constants and functions that it holds or looks up.

    Lists and dicts count for nothing, since a function may well log its calls in one.
    """
    if isinstance(value, bool | int | float | str | bytes | re.Pattern | None):
        yield repr(value)
    elif not any(value is each for each in seen):
        seen.append(value)
        if inspect.isfunction(value) and not is_installed(value.__code__.co_filename):
            yield from compiled(value.__code__)
        elif callable(value):
            yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value):
            yield from _held(part, seen)


def _parts(value: object) -> list[object]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.items()]
    if inspect.ismethod(value):
        return [value.__func__, *getattr(value.__self__, "__dict__", {}).items()]
    if inspect.isfunction(value):
        own = not is_installed(value.__code__.co_filename)
        looked_up = [value.__globals__.get(name) for name in _names_in(value.__code__)] if own else []
        closed_over = inspect.getclosurevars(value).nonlocals.values()
        return [value.__defaults__, *(value.__kwdefaults__ or {}).items(), *closed_over, *looked_up]
    if callable(value) and not isinstance(value, type):
        return [type(value).__call__, *getattr(value, "__dict__", {}).items()]
    return []


def _names_in(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return [*code.co_names, *inner]


def is_installed(file: str) -> bool:
    libraries = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
    return "site-packages" in file or "dist-packages" in file or file.startswith(libraries)


def compiled(code: CodeType) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from compiled(constant)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
