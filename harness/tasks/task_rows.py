"""Turns the rows of a user's table into tasks."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from harness.records import Messages, Task, shown_prompt
from harness.tasks.datafile import Row, as_text, column_key
from harness.tasks.reading.references import final_answer, is_maths

BUILT_IN = ("auto", "math", "exact", "text", "stdout")
"""The verifiers that are not the user's own."""
_ROLES = ("system", "user", "assistant")
_ANSWER_FIELDS = ("ground_truth", "answer", "value", "target", "text")
_LONGEST_PLAIN_ANSWER = 200
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_JSON_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']\s*:""")
_WITHOUT_WORDS = re.compile(r"(?:[-\d.,/(){}]|\\(?:d?frac|sqrt|pi))+")
_ONES = str.maketrans("23456789", "11111111")
_is_maths = lru_cache(maxsize=2**16)(is_maths)
_JSON_DATA = re.compile(r"""\s*[\[{]\s*["'\[{]""")


def task_of(row: Row, default_id: str, columns: Mapping[str, str], verifier: str) -> Task:
    """`columns` has the column of each role that the table fills."""
    values = {role: row.value(name) for role, name in columns.items()}
    prompt = values.pop("prompt")
    cells = {role: (as_text(value) or "").strip() for role, value in values.items()}
    if "answer" in values and verifier in BUILT_IN:
        cells["answer"] = _single_answer(row, values["answer"])
    messages = _messages(row, prompt)
    shown = shown_prompt(messages) if messages else as_text(prompt) or ""
    cells["prompt"] = shown.strip()
    for role in ("prompt", "answer", "id"):
        if cells.get(role) == "":
            raise row.error(f"its {columns[role]!r} is empty")
    try:
        "".join(cells.values()).encode()
    except UnicodeEncodeError as error:
        raise row.error("it holds half of a surrogate pair, which is not text") from error
    answer = cells.get("answer", "")
    if verifier in ("auto", "math") and row.separator == ";" and _DECIMAL_COMMA.fullmatch(answer):
        raise row.error(f"the answer {answer} may have a decimal comma. Write it with a point, or with no comma")
    if verifier == "math":
        answer = answer.rpartition("####")[2].strip()
    return Task(
        id=cells.get("id", default_id),
        prompt=shown,
        messages=messages if len(messages) > 1 else (),
        is_chat=bool(messages),
        answer=answer,
        solution=cells.get("solution") or _default_solution(answer, verifier),
        domain=cells.get("domain", ""),
        row=row.record,
    )


def first_without_plain_answer(rows: Sequence[Row], column: str) -> Row | None:
    """Its answer is data for a reward function, such as tests or a puzzle's pieces, or is missing."""
    return next((row for row in rows if not _is_plain(row.value(column))), None)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | dict):
        return len(value) == 1 and _is_plain(next(iter(value.values() if isinstance(value, dict) else value)))
    text = as_text(value) or ""
    final = final_answer(text)
    return 0 < len(final) <= _LONGEST_PLAIN_ANSWER and "\n" not in final and not _JSON_DATA.match(text)


def _single_answer(row: Row, value: object) -> str:
    """Out of any list or mapping that holds just it."""
    if isinstance(value, list) and len(value) == 1:
        return _single_answer(row, value[0])
    if isinstance(value, dict):
        named = [name for name in value if len(value) == 1 or column_key(name) in _ANSWER_FIELDS]
        if len(named) == 1:
            return _single_answer(row, value[named[0]])
    if isinstance(value, list | dict):
        raise row.error(
            "its answer is a list or mapping of several values. Name one, as in task.columns.answer=answer.text, "
            "or read it with your own task.verifier"
        )
    return (as_text(value) or "").strip()


def _default_solution(answer: str, verifier: str) -> str:
    """The answer as a reply, where it is one. A list or mapping is data for the user's verifier."""
    if not answer or verifier == "stdout":
        return ""
    if verifier not in BUILT_IN:
        return "" if re.fullmatch(r"\{\s*[\"'].*\}|\[.*\]", answer, re.S) else answer
    if verifier == "exact":
        return answer
    final = final_answer(answer)
    return f"The answer is $\\boxed{{{final}}}$." if is_a_value(final, verifier) else final


def is_a_value(answer: str, verifier: str) -> bool:
    """`is_maths`, which is slow, asked once for all answers of one shape."""
    return _is_maths(answer.translate(_ONES) if _WITHOUT_WORDS.fullmatch(answer) else answer, verifier)


def _messages(row: Row, prompt: object) -> Messages:
    if isinstance(prompt, str) and _JSON_MESSAGES.match(prompt):
        try:
            prompt = json.loads(prompt)
        except ValueError as error:
            raise row.error(f"its prompt looks like chat messages, but is not valid JSON: {error}") from error
    if not isinstance(prompt, list | dict):
        return ()
    if not prompt or not all(isinstance(turn, dict) and turn.get("role") in _ROLES for turn in prompt):
        raise row.error(f"a chat prompt is a list of messages, each with text content and a role: {', '.join(_ROLES)}")
    turns = tuple((turn["role"], _content(row, turn.get("content"))) for turn in prompt)
    if turns[-1][0] != "user":
        raise row.error("a chat prompt must end with the user's message")
    return turns


def _content(row: Row, content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise row.error("a message's content is text, or a list of text parts. Images and audio cannot be read")
    return "\n".join(map(str, texts))
