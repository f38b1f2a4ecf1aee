"""A function's vote: what it returns for the calls that its prompt shows. The hidden tests play no part."""

import ast
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness.records import Ballot, short_key
from harness.sandbox.program import LOADING_SECONDS, Failed, Program, Sandbox
from harness.sandbox.wire import Opaque
from harness.tasks.code.extraction import parse, statements_of

_RESULT = re.compile(r"\s*(?:#\s*)?(?:==>|==|=>|➞|->|=|should return|returns?|\n)\s*(.+)")
_LONGEST_CALL = 2000
_VOTER = """
def _cast_vote():
    import math
    namespace = {{"math": math, **globals()}}
    return [eval(call, namespace) for call in {calls!r}], [bool(eval(test, namespace)) for test in {tests!r}]
"""


@dataclass(frozen=True)
class Examples:
    calls: tuple[str, ...]
    expected: tuple[str | None, ...]
    """The literal that the prompt gives after each call, if it gives one."""
    assertions: tuple[str, ...]


def _literal(text: str) -> str | None:
    """The longest literal that `text` opens with."""
    for end in range(min(len(text), _LONGEST_CALL), 0, -1):
        if re.match(r"\s*(?:$|[#.,;(]|\w+ )", text[end:]) and not re.match(r"\w|\.\d", text[end:]):
            with suppress(IndexError, SyntaxError, TypeError, ValueError):
                if isinstance(statement := statements_of(text[:end].rstrip(",."))[0], ast.Expr):
                    return repr(ast.literal_eval(statement.value))
    return None


@cache
def examples_in(prompt: str, entry_point: str) -> Examples:
    assertions = [
        ast.unparse(parsed[0].test)
        for line in prompt.splitlines()
        if line.startswith("assert ") and isinstance(parsed := parse(line), list) and isinstance(parsed[0], ast.Assert)
    ]
    found: dict[str, str | None] = {}
    for opening in re.finditer(rf"(?<!def )(?<![\w`]){re.escape(entry_point)} ?\(", prompt):
        for closing in re.compile(r"\)").finditer(prompt, opening.end(), opening.end() + _LONGEST_CALL):
            call = prompt[opening.start() : closing.end()]
            if isinstance(parsed := parse(call), list):
                names = {node.id for node in ast.walk(parsed[0]) if isinstance(node, ast.Name)}
                if names <= {entry_point, "set", "complex", "float"} and not call.endswith(
                    f"{entry_point}()"
                ):  # not fib(n - 1)
                    result = None if assertions else _RESULT.match(prompt, closing.end())
                    found[call] = _literal(result[1].strip()) if result else None
                break
    return Examples(tuple(found), tuple(found.values()), tuple(assertions))


def _canonical(value: Any) -> Any:
    """Equal for equal values, with floats to 9 digits."""
    if isinstance(value, Opaque):
        return "a match" if value.type_name == "Match" else repr(value)
    if isinstance(value, float):
        value = float(f"{value:.9g}")
        return int(value) if value.is_integer() else value
    if isinstance(value, int) and value.bit_length() > 4096:
        return hex(value)  # repr refuses it
    if isinstance(value, list | tuple):
        return type(value)(map(_canonical, value))
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return {type(value).__name__: sorted(repr(_canonical(item)) for item in items)}
    return value


def cast(sandbox: Sandbox, code: str, examples: Examples) -> Ballot:
    """Runs in a grading worker."""
    voter = code + _VOTER.format(calls=examples.calls, tests=examples.assertions)
    with Program(sandbox, voter, "_cast_vote") as program:
        try:
            program.result(LOADING_SECONDS)
            program.call_with_each(pickle.dumps([()]))
            results, held = program.value(1.0)
        except Failed as failure:
            return Ballot(None, why_none=str(failure))
    if all(result is None for result in results) and not (held and all(held)):
        return Ballot(None, why_none="returned nothing")
    refuted = not all(held) or any(
        expected is not None and _canonical(result) != _canonical(ast.literal_eval(expected))
        for result, expected in zip(results, examples.expected, strict=True)
    )
    return Ballot(short_key(repr(_canonical(results))), refuted=refuted)
