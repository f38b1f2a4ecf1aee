"""Makes a command line as people type it fit for Hydra's parser."""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_MULTIRUN = ("-m", "--multirun")
_OPEN_KEYS = ("task.options.", "eval.tasks.", "compare.search.")
"""What is below them depends on the task or the arm, so Hydra's config cannot list it."""
_PROSE = (".system_prompt", ".prompt_template")
_NEW_LINE = re.compile(r"\\n(?![a-z])")
"""A typed \\n, but not LaTeX's \\neq."""


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Quotes values such as `data (1).csv`, and lets `-m` stand anywhere."""
    flags = [argument for argument in arguments if argument in _MULTIRUN][:1]
    parser = OverridesParser.create()
    others = (each for argument in arguments if argument not in _MULTIRUN for each in _spelled_out(argument))
    return [*flags, *(_override(each, parser, sweeps=bool(flags)) for each in others)]


def _spelled_out(argument: str) -> list[str]:
    """`eval.tasks=[a,b]` is short for a mapping with those names, and a grid's values need no brackets."""
    argument = re.sub(r"^(\+*compare\.(?:lrs|search\.[^=]+))=(?!\[)(.*)", r"\1=[\2]", argument)
    if names := re.fullmatch(r"\+*eval\.tasks=\[?([\w ,-]*)\]?", argument):
        return [f"++eval.tasks.{name}={{}}" for name in re.findall(r"[\w-]+", names[1]) if name != "null"]
    return [f"++{argument}" if argument.startswith(_OPEN_KEYS) else argument]


def _override(argument: str, parser: OverridesParser, *, sweeps: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or not _parses(f"{key}=0", parser):
        return argument
    if key.endswith(_PROSE) and not _is_quoted(argument, parser):  # its commas and braces are no sweep or mapping
        text = _NEW_LINE.sub("\n", value)
        return f"{key}={quoted(text)}"
    if os.path.exists(value) and ("," in value or not _parses(argument, parser)):  # noqa: PTH110
        return f"{key}={quoted(value)}"
    if _parses(argument, parser) or value.startswith(("[", "{", "'", '"')):  # Hydra explains a broken list
        return argument
    items = value.split(",") if sweeps else [value]
    return f"{key}={','.join(map(quoted, items))}"


def _is_quoted(argument: str, parser: OverridesParser) -> bool:
    """Whether its value is null or in quotes, or a sweep of such."""
    return bool(re.match(r"""[^=]*=(?:null(?:$|,)|['"])""", argument)) and _parses(argument, parser)


def _parses(argument: str, parser: OverridesParser) -> bool:
    try:
        parser.parse_overrides([argument])
    except HydraException:
        return False
    return True
