"""The errors that the command line shows without a traceback, and the checks that raise them."""

import math


class UserError(Exception):
    """Something the user can mend. The message is one line and names the key or file."""


class RunsFailed(Exception):
    """Part of the work failed, and the rest was finished and saved."""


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
