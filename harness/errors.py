"""The errors that the command line shows without a traceback, and the checks that raise them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Something the user can mend. The message is one line and names the key or file."""


class RunsFailed(Exception):
    """Part of the work failed, and the rest was finished and saved."""


@contextmanager
def loading_model(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(f"model.name: cannot load {name}: {str(error).strip().splitlines()[0]}") from error


def require(holds: bool, key: str, rule: str, value: object) -> None:
    if not holds:
        raise UserError(f"{key} must be {rule}, not {value!r}")


def at_least(lowest: int, section: object, prefix: str, *names: str) -> None:
    for name in names:
        value = getattr(section, name)
        require(value is None or lowest <= value < math.inf, f"{prefix}.{name}", f"at least {lowest}", value)


def positive(section: object, prefix: str, *names: str) -> None:
    for name in names:
        value = getattr(section, name)
        require(0 < value < math.inf, f"{prefix}.{name}", "a positive number", value)
