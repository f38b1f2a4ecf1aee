"""Finds where a reply states its answer. It never looks at the reference.

In order of trust: `\\boxed{}`, `####` and `<answer>`; a phrase such as "the answer is"; the last value mentioned.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from harness.records import Response

_LONGEST_ANSWER, _MOST_ANSWERS = 2000, 100
_DECORATION = ' \t\r\n*_`"“”'
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<= )([^\s$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"<answer>([^<]{1,2000})</answer>", re.I)
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]{0,20}\n?([^\n#]{0,2000}[^\s#])")
# Markdown's fourth level of heading looks like GSM8K's marker.
_HEADING = re.compile(
    r"\W*(?:\d+[.):] +\W*[A-Za-z]|(?:step|part|case|method|example|solution|explanation|conclusion|summary|check|"
    r"verif\w+|final|answer)\b|(?:[A-Za-z]{2,} +){3})|.*:\W*$",
    re.I,
)
_PHRASE = re.compile(
    r"(?:(?<!/)(?<!per )\banswer\b[ *_]*(?:to \w+ (?:question|problem) )?"
    r"(?:is\b(?! not\b| worth\b|n't)|would be\b|should be\b|[:=])"
    r"|^[ #*_]*(?:final )?answer[ *_]*$|(?-i:^A:))[\s*_:]*?(?=\s(?![\s*_:])|[^\s*_:])\s*",
    re.I | re.M,
)
_SENTENCE = re.compile(r"\$\$.*?\$\$|\\\[.*?\\\]|(?:\\!|[^.!?\n]|[.!](?=[^\s*_]))+", re.S)
_CORRECTION = re.compile(r"\b(?:wait|actually|sorry|mistake|correct(?:ion|ed)|revis\w+|final|i mean|oops)\b", re.I)


@dataclass(frozen=True)
class Stretch:
    """A part of the reply."""

    text: str
    start: int
    boxed: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def part(self, start: int, end: int | None = None) -> "Stretch":
        return Stretch(self.text[start:end], self.start + start, self.boxed)

    def stripped(self) -> "Stretch":
        lead = len(self.text) - len(self.text.lstrip())
        return self.part(lead, lead + len(self.text.strip()))

    def trimmed(self) -> "Stretch":
        """Without emphasis or closing punctuation. A leading point stays: .5 is not 5."""
        lead = len(self.text) - len(self.text.lstrip(_DECORATION))
        return self.part(lead, max(lead, len(self.text.rstrip(_DECORATION + ".,!"))))

    def replaced(self, reply: str, answer: str) -> str:
        return reply[: self.start] + answer + reply[self.end :]


def visible(response: Response) -> Stretch:
    return Stretch(response.text, 0).part(response.answer_start)


def marked_answers(response: Response) -> list[Stretch]:
    """Every answer that is marked in the most trusted way, since the reply last corrected itself."""
    reply = visible(response)
    for find in (_marks, _phrases):
        found = sorted(find(reply), key=lambda stretch: stretch.start)
        found = [each for each in found if each.text and not (response.truncated and each.end >= reply.end)]
        if found:
            corrections = [
                index
                for index, (before, after) in enumerate(pairwise(found), 1)
                if _CORRECTION.search(response.text, before.end, after.start)
            ]
            return found[max(corrections, default=0) :][-_MOST_ANSWERS:]
    return []


def _marks(reply: Stretch) -> Iterator[Stretch]:
    end = 0
    for box in _BOX.finditer(reply.text):
        if box[1]:
            yield Stretch(box[1].rstrip(".,"), reply.start + box.start(1), boxed=True)
        elif box.start() >= end and (closing := _closing_brace(reply.text, box.end())):
            end = closing
            yield Stretch(reply.text[box.end() : end], reply.start + box.end(), boxed=True).stripped()
    for mark in (*_TAG.finditer(reply.text), *_HASHES.finditer(reply.text)):
        if not _BOX.search(mark[1]) and not (mark.re is _HASHES and _HEADING.match(mark[1])):
            yield reply.part(*mark.span(1)).stripped()


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + _LONGEST_ANSWER):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return brace.start()
    return None


def _phrases(reply: Stretch) -> Iterator[Stretch]:
    for phrase in _PHRASE.finditer(reply.text):
        if sentence := _SENTENCE.match(reply.text, phrase.end(), phrase.end() + _LONGEST_ANSWER):
            yield reply.part(*sentence.span())
