"""The errors that the command line shows without a traceback, and the checks that raise them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Something the user can mend. The message is one line and names the key or file."""


class RunsFailed(Exception):
    """Part of the work failed, and the rest was finished and saved."""


class Diverged(RunsFailed):
    """A run's numbers are no longer finite. Its settings are at fault, so another try would end alike."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def loading_model(name: str) -> Iterator[None]:
    is_adapter = any(Path(name, folder, "adapter_config.json").is_file() for folder in ("", "adapter"))
    if is_adapter:  # transformers would wrap it in PEFT's layers, or ask for PEFT
        raise UserError(f"model.name: {name} holds an adapter. Give it to `harness eval` or `serve` as adapter={name}")
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # a missing library, damaged weights and a full device each have their own class
        raise UserError(f"model.name: cannot load {name}: {first_line(error)}") from error


def require(holds: bool, key: str, rule: str, value: object) -> None:
    if not holds:
        raise UserError(f"{key} must be {rule}, not {value!r}")


def one_of(key: str, value: str, *options: str) -> None:
    require(value in options, key, f"one of {', '.join(options)}", value)


def at_least(lowest: int, section: object, prefix: str, *names: str) -> None:
    for name in names:
        value = getattr(section, name)
        require(value is None or lowest <= value < math.inf, f"{prefix}.{name}", f"at least {lowest}", value)


def positive(section: object, prefix: str, *names: str) -> None:
    for name in names:
        value = getattr(section, name)
        require(0 < value < math.inf, f"{prefix}.{name}", "a positive number", value)
