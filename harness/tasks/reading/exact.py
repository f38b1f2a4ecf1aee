"""`task.verifier=exact`: the marked answer, or else the whole reply, is the reference to the letter."""

import re
import unicodedata

from harness.records import Ballot, Judgement, Response, short_key
from harness.tasks.reading import graded, unreadable
from harness.tasks.reading.finding import CONFLICT, standing_marks
from harness.tasks.reading.prose import question_in
from harness.tasks.reading.statements import Passage
from harness.tasks.reading.words import Text

_DECORATION = ' \t\r\n*_`"“”'
_WRAPPED = re.compile(r"\\text\{(.*)\}|\((\w)\)|\$(.*)\$|'(.*)'")


def _bare(text: str) -> str:
    text = text.lstrip(_DECORATION).rstrip(_DECORATION + ".,!")
    wrapped = _WRAPPED.fullmatch(text)
    return wrapped[wrapped.lastindex or 0] if wrapped else text


def spellings_of(response: Response, *, whole_reply: bool = True) -> list[str] | str:
    """The answer with less and less of what surrounds it, or why there is none.

    Without `whole_reply`, nothing before a marked answer is part of it.
    """
    text = unicodedata.normalize("NFC", response.answer_text)
    passage = Passage(text, 0, response.truncated, Text(question=question_in("")))
    marks = standing_marks(passage, [mark for mark in passage.marks() if _bare(text[mark.start : mark.end])])
    if len({_bare(text[mark.start : mark.end]) for mark in marks}) > 1:
        return CONFLICT
    if not marks and (passage.truncated or not text.strip()):
        return "cut off" if passage.truncated else "no answer"
    whole = passage.whole[marks[0].start if marks and not whole_reply else 0 :].strip()
    given = text[marks[0].start : marks[0].end].strip() if marks else whole
    # An answer may hold a full stop or quotes itself: "St. Louis", "3 a.m."
    line = text[marks[0].start :].partition("\n")[0].strip() if marks else whole
    return list(filter(None, [whole, line, line.removesuffix("."), _bare(line), given, _bare(given)]))


def grade_exactly(response: Response) -> Judgement:
    spellings = spellings_of(response)
    if isinstance(spellings, str):
        return unreadable(response, spellings)
    reference = unicodedata.normalize("NFC", response.task.answer)
    if reference in spellings:
        return graded(response, reference)
    before, _, after = unicodedata.normalize("NFC", response.text).rpartition(spellings[-1])
    return graded(response, spellings[-1], counterfactual=before + reference + after)


def exact_ballot(response: Response) -> Ballot:
    spellings = spellings_of(response)
    return Ballot(None, spellings) if isinstance(spellings, str) else Ballot(short_key(spellings[-1]))
