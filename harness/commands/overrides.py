"""Makes a command line as people type it fit for Hydra's parser."""

import os
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_MULTIRUN = ("-m", "--multirun")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Quotes values such as `data (1).csv`, and lets `-m` stand anywhere."""
    flags = [argument for argument in arguments if argument in _MULTIRUN]
    parser = OverridesParser.create()
    return [*flags, *(_override(each, parser, sweeps=bool(flags)) for each in arguments if each not in _MULTIRUN)]


def _override(argument: str, parser: OverridesParser, *, sweeps: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or not _parses(f"{key}=0", parser):
        return argument
    if os.path.exists(value) and ("," in value or not _parses(argument, parser)):  # noqa: PTH110
        return f"{key}={quoted(value)}"
    if _parses(argument, parser) or value.startswith(("[", "{", "'", '"')):  # Hydra explains a broken list
        return argument
    items = value.split(",") if sweeps else [value]
    return f"{key}={','.join(map(quoted, items))}"


def _parses(argument: str, parser: OverridesParser) -> bool:
    try:
        parser.parse_overrides([argument])
    except HydraException:
        return False
    return True
