"""Decides from a task's own reference and prompt which type of answer it has."""

import re
import unicodedata
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from harness.records import Task
from harness.tasks.reading.answer_type import AnswerType
from harness.tasks.reading.maths import Maths, formula_in
from harness.tasks.reading.numbers import measure
from harness.tasks.reading.prose import Question, plain, question_in
from harness.tasks.reading.statements import Passage
from harness.tasks.reading.words import Options, Text, text_key

_LABEL = re.compile(r"(?:(?<=\s)|^)(?:\\text\w*\{)?[(\[]?([A-Ja-j])[).:\]]\}?(?:\\? )+", re.M)
_STYLED = re.compile(r"\$?\\(?:text\w*|mathrm|mbox)\{([^{}]*)\}\$?")
_LETTER = re.compile(r"\(?([A-Ja-j])\)?\.?|\(?([A-J])[).:] +(.+)")
_EITHER = re.compile(r"(?:(\w+), )?(\w+),? or (?:an? |the )?(\w+)(?=[?:]|$)")
_LATEX = re.compile(r"\\[A-Za-z{]+|^\$.+\$$")
_FORMULA = re.compile(
    r"(?=.*[\dπ√∞])(?:[\d\s.,+*/^=<>≤≥±()\[\]{}:π√∞²³!-]|sqrt|pi|sin|cos|log|(?<![a-z])[a-z](?![a-z]))+|∅"
)
_CODE = re.compile(r"\d+([-/.:])\d+(?:\1\d+)+|\d+-\d+|[a-z]-?\d+\w*|\d+(?: \d+)+|\(\d+\) .*")
"""Dates, versions, scores and the like, which are no sums."""
_PAIRS = (("yes", "no"), ("true", "false"))


def final_answer(reference: str) -> str:
    """Of a worked solution, the part after `####` or in its last box."""
    if "####" in reference:
        return reference.rpartition("####")[2].strip()
    if "\\boxed" in reference or "\\fbox" in reference:
        marks = Passage(reference, 0, False, Text(question=question_in(""))).marks()
        if boxes := [mark for mark in marks if mark.is_formula]:
            return reference[boxes[-1].start : boxes[-1].end].strip()
    return reference.strip()


def is_maths(reference: str, verifier: str) -> bool:
    if verifier == "text" or (_STYLED.fullmatch(reference) and not re.search(r"\d", reference)):
        return False
    number = formula_in(reference, 0, len(reference)).value.number
    if verifier == "math":
        is_words = re.fullmatch(r"[^\W\d_π]+(?:[ '-][^\W\d_]{2,})*", reference)
        return bool(number) or not is_words or bool(re.fullmatch(r"[a-z]{1,2}|[A-Z]", reference))
    if number:  # "4 July" is a date
        return not number.unit[:1].isupper() or len(number.unit) < 3 or bool(measure(number.unit))
    return bool(_LATEX.search(reference) or (_FORMULA.fullmatch(reference) and not _CODE.fullmatch(reference)))


def lettered_options(question: Question) -> dict[str, str]:
    """The prompt's last list of options A, B, ..."""
    labels: list[re.Match[str]] = []
    longest: list[re.Match[str]] = []
    for label in _LABEL.finditer(question.text):
        if label[1].upper() == "A":
            labels = []
        if label[1].upper() == ascii_uppercase[len(labels)]:
            labels.append(label)
        if len(labels) > 1:
            longest = labels
    ends = [*(label.start() for label in longest[1:]), len(question.text)]
    texts = (question.text[label.end() : end].partition("\n")[0] for label, end in zip(longest, ends, strict=False))
    return {label[1].upper(): text.strip(" ,;.?$") for label, text in zip(longest, texts, strict=True)}


@lru_cache(maxsize=16384)
def type_of(task: Task, verifier: str) -> AnswerType[Any]:
    """`verifier` is `auto`, `math` or `text`. A task with no reference gets a type that can still read a vote."""
    question = question_in(task.prompt)
    reference = plain(unicodedata.normalize("NFC", final_answer(task.answer))).strip()
    if task.choices:
        options = dict.fromkeys(task.choices, "")
        return Options(
            question=question, reference=reference, options=options, off_topic=task.off_topic, may_be_quoted=False
        )
    words = styled[1].strip() if (styled := _STYLED.fullmatch(reference)) else reference
    if offered := _options(question, words, verifier):
        return offered
    if is_maths(reference, verifier) if reference else verifier == "math":
        return Maths(question=question, reference=reference, may_be_quoted=False)
    return Text(question=question, reference=words)


def _options(question: Question, reference: str, verifier: str) -> Options | None:
    lettered = lettered_options(question)
    if letter := _LETTER.fullmatch(reference):
        label = (letter[1] or letter[2]).upper()
        if label in lettered:
            return Options(question=question, reference=label, options=lettered)
        if letter[1] == label and (verifier != "math" or reference != label):
            return Options(question=question, reference=label, options=dict.fromkeys(ascii_uppercase, ""))
    key = text_key(reference)
    by_text = [label for label, text in lettered.items() if text_key(text) == key]
    if (by_text and not is_maths(reference, verifier)) or (lettered and not reference and verifier != "math"):
        return Options(question=question, reference="".join(by_text[:1]), options=lettered)
    either = _EITHER.search(question.asking)
    for options in (*_PAIRS, either.groups()[1:] if either and not either[1] else ()):
        named = [option for option in options if option.casefold() == key and not option.isdigit()]
        if named:
            return Options(question=question, reference=named[0], options=dict.fromkeys(options, ""))
    return None
