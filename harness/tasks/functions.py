"""Finds a user's function by the name that a setting gives it."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.cache import file_version
from harness.errors import UserError
from harness.user_calls import exit_as_error

GIVEN = ModuleType("given")
"""Holds the functions that `api.run` was handed. Settings name them as `given:name`."""


def find_function(name: str) -> tuple[ModuleType, str]:
    """The module of `package.module:function` or `folder/file.py:function`, and the function's name in it."""
    place, _, attribute = name.rpartition(":" if ":" in name else ".")
    if place == GIVEN.__name__:
        if not hasattr(GIVEN, attribute):
            raise LookupError("it existed only during api.run. Name its file, or do without: task.rewards=null")
        return GIVEN, attribute
    if place.endswith(".py"):
        file = Path(place).expanduser().resolve()
        return _module_in(file, file_version(file)), attribute
    return import_module(place), attribute


@cache
def _module_in(file: Path, version: object) -> ModuleType:
    """From the source itself, since Python's bytecode cache can miss a quick edit."""
    module = ModuleType(f"_verifier_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:  # as for a script, which may import its neighbours
        sys.path.append(str(file.parent))
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def load_function(name: str, key: str) -> Callable[..., Any]:
    try:
        with exit_as_error():
            module, attribute = find_function(name)
        function = attrgetter(attribute)(module)
    except Exception as error:
        raise UserError(f"{key}: cannot load {name}: {error}. A file is named as file.py:function") from error
    if not callable(function):
        raise UserError(f"{key}: {name} is not a function")
    return function  # type: ignore[no-any-return]
