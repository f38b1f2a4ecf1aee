"""Cuts a reply down to what it asserts: its marked answers, and its statements.

Set aside are turns that it invents, a cut-off last sentence, questions, headings, reasons, conditions and whatever
it copies from the prompt. They are blanked, so that offsets hold.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from harness.tasks.reading.answer_type import AnswerType
from harness.tasks.reading.cues import CONCLUDES
from harness.tasks.reading.prose import blank, gist

_LONGEST_ANSWER = 2000
_MOST_MARKS = 100
_NEXT_TURN = re.compile(
    r"\n[ *#\[]*(?:User|Human|Assistant|Question|Problem|Exercise|Instruction|Q|问题) ?\d{0,3}\**[:\]]|<\|\w{1,30}\|>"
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<= )([^\s$]+?)(?=[.,]?(?:[\s$]|$)))")
_BRACE = re.compile(r"\\.|[{}]")
_TAG = re.compile(r"(?:<answer>|<\|begin_of_box\|>)\s*([^<]{1,2000}?)\s*(?:</answer>|<\|end_of_box\|>)", re.I)
# Markdown's fourth level of heading looks like GSM8K's marker, which has a number or ends the reply.
_NUMBER_AND_NO_HEADING = r"(?!\d+[.):] +\W*[A-Za-z]|\d+(?: [A-Za-z]+){3}.*\n)[-$\\(.]*\d"
_HASHES = re.compile(
    rf"(?<!#)####(?!#)[ \t]{{0,20}}\n?(?:({_NUMBER_AND_NO_HEADING}[^\n#]{{0,2000}})|([^\n#]{{0,2000}}[^\s#:])(?=\s*\Z))"
)
_PHRASE = re.compile(
    r"""(?:
        (?: (?<!/)(?<!per[ ]) \b(?:answer|reponse|respuesta|resposta|risposta|antwort|ответ|jawaban)\b |答案|答え|정답 )
        [ *_"]*
        (?: to[ ]\w+[ ](?:question|problem),?[ ](?:"[^"\n]{1,300}",?[ ])?
          | (?:choice|option|here|finale?|correct[ae])[ ] )?
        (?: (?:is|est|es|ist|lautet)\b(?![ ]worth\b|n't) | (?:would|should|must)[ ]be\b | [:=是为は은] )
      | \b(?:correct|right|best)[ ](?:option|choice)(?:[ ]is\b|:)
      | \brevision:                              # what historical CoH teaches
      | ^[ #*_]*(?:final[ ])?answer[ *_]*$       # a heading
      | (?-i:^A:(?=[ ]?[-$]?\d[^\n]*\s*\Z))      # the last line of GSM8K's model solutions
    ) [\s*_:]*? (?=\s(?![\s*_:])|[^\s*_:]) \s*""",
    re.I | re.M | re.X,
)
_SENTENCE = re.compile(
    r"(?:[^.!?\n]|\.(?=[^\s*_\"')])|\?(?=\",? [a-z])|!(?= ?=)|(?<=\n[A-J])\.){1,2000}+(?:[.!?]+[*_\"')]*)?"
)
_CLAUSE = re.compile(
    rf"(?:[,;:]|\band|—) +(?=(?:and )?{CONCLUDES})|; (?![-$]?\d+\W*(?:[;\n]|$))|—| - (?=[A-Za-z]{{2}})"
    r"|, +(?=(?:but|while|whereas|although|though|which|who|also|with)\b)"
    r"|, +(?=(?:meaning|making|giving|leaving|according|the \w+ of)\b)"
    r"|, +(?=and +[^\d\s]\S* \S+ \S)|(?<=[a-z]) and (?=the \w+ (?:is|are) )",
    re.I,
)
_HEADING = rf"^[ \t]*#{{1,6}} (?![^\n]*(?:answer|=)|{_NUMBER_AND_NO_HEADING})[^\n]*(?=\n\s*\S)|\bstep \d+\b"
_PARENTHESIS = r"(?<=[\w*$\"] )\((?!or\b|maybe|perhaps|possibly|alternativ)(?=[^()]*[A-Za-z]{3})[^()\n]* [^()\n]*\)"
_MARKUP = r"<\|\w{1,30}\|>|</?[a-z_]{2,20}>"
_PROGRAM = r"```(?:python|py)\n[^`]{0,4000}```"
_OTHER_CASE = r"\bif\b(?=[^.\n]{0,200}\b(?:had been|instead)\b)[^.\n]{0,200}\bwould\b[^.\n]{0,200}"
_OPENING_REASON = (
    r"(?:^|(?<=[.!?:] )|(?<=\band )|(?<=\bbut )|(?<=\bso )|(?<=(?:fore|ever|thus), )|(?<=\bso, ))[ *]*"
    r"(?:because|since|as|if|when|given|to (?:determine|find|check|see)|although)\b"
    r"(?:[^,.!?\n]|[.,](?=\S)){0,300}+,"
)
_CLOSING_REASON = (
    r"(?:\b(?:because|since|given that|followed by)\b|\bneed to\b(?![^.\n]{0,200}=)|, as\b"
    r"|, (?:attained|achieved|reached|occurring) (?:at|when)\b)"
    rf"(?:(?!{CONCLUDES}|\banswer\b)(?:[^.!?\n]|\.(?=\S)))*+"
)
_DOUBT = r"\bwhether\b(?:[^,.!?\n]|[.,](?=\S))*+"
_ASIDE = re.compile(
    "|".join([_MARKUP, _PROGRAM, _HEADING, _PARENTHESIS, _OTHER_CASE, _OPENING_REASON, _CLOSING_REASON, _DOUBT]),
    re.I | re.M,
)
_CONDITION = re.compile(r"\w.*\b(?:if|unless|only when|whenever|otherwise)\b|^\W*(?:suppose|assum)", re.I)
_LIST_LABEL = re.compile(r"^[ \t*]*\d{1,3}[.)](?=\** +\S)", re.M)
_BULLET = re.compile(r"^[ \t]*[-*•](?= +\S)", re.M)
_GOES_ON = re.compile(r",? (?:because|since|which|and it)\b|, (?!or\b|and\b|maybe|perhaps)[a-z]+ \w| \((?!or\b)[a-z]")


@dataclass(frozen=True)
class Mark:
    """Where the reply says that its answer is."""

    start: int
    end: int
    is_box: bool
    """A box, a tag or `####`, and no mere phrase."""
    is_formula: bool = False


@dataclass(frozen=True)
class Statement:
    start: int
    end: int
    sentence_start: int
    is_list_item: bool = False


class Passage:
    def __init__(self, text: str, start: int, truncated: bool, kind: AnswerType[Any]) -> None:
        self._kind = kind
        turns = islice(_NEXT_TURN.finditer(text, start), _MOST_MARKS)
        answered = (turn for turn in turns if kind.mentions(text, max(start, turn.start() - 500), turn.start()))
        if turn := next(answered, None):
            text = text[: turn.start()]
        self.truncated = truncated and not turn
        self.whole = " " * start + text[start:]
        """With its asides."""
        self.start = start

    @cached_property
    def _shape(self) -> str:
        """The text in which punctuation and small words are the sentences' own."""
        shape = blank(self.whole, self._kind.unbreakable, "x")
        if self.truncated:
            finished = [each.end() for each in _SENTENCE.finditer(shape, self.start) if _is_finished(each)]
            rest = finished[-1] if finished else self.start
            goes_on = _GOES_ON.search(shape, rest)
            shape = shape[: goes_on.start() if goes_on else rest]
        return shape

    @cached_property
    def shape(self) -> str:
        """That, with \\0 over the labels of list items and \\1 over the asides."""
        shape = self._shape
        if len(_LIST_LABEL.findall(shape)) > 1 or self.truncated or shape.lstrip().startswith("1) "):
            shape = _LIST_LABEL.sub(lambda label: "\0" * len(label[0]) if self._is_label(label) else label[0], shape)
        shape = blank(shape, _BULLET, "\0")
        shape = blank(shape, _ASIDE, "\1")
        if not self._kind.has_parts:
            for copied in self._kind.question.lists:
                for match in re.finditer(rf"(?<!\w){re.escape(copied)}(?!\w)", self.whole[: len(shape)], re.I):
                    shape = shape[: match.start()] + "\1" * len(match[0]) + shape[match.end() :]
        return shape

    def _is_label(self, label: re.Match[str]) -> bool:
        return label[0].strip(" \t*.)") == "1" or label.start() > self.start

    @cached_property
    def text(self) -> str:
        """Without its asides."""
        pieces = []
        position = 0
        for aside in re.finditer("[\0\1]+", self.shape):
            pieces += [self.whole[position : aside.start()], " " * len(aside[0])]
            position = aside.end()
        return "".join([*pieces, self.whole[position : len(self.shape)]])

    def marks(self) -> list[Mark]:
        """The boxes, with any phrase after them; or else the phrases."""
        boxes = sorted(self._boxes(), key=lambda mark: mark.start)
        after = boxes[-1].end if boxes else self.start
        phrases = []
        if _PHRASE.search(self.whole, after):
            for phrase in _PHRASE.finditer(self.text, after):
                sentence = _SENTENCE.match(self.shape, phrase.end())
                if sentence and not sentence[0].endswith("?"):
                    phrases.append(Mark(*sentence.span(), is_box=False))
        if phrases:  # then `#### 2023` was a heading
            boxes = [box for box in boxes if "####" not in self.whole[max(0, box.start - 6) : box.start]]
        return [*boxes, *phrases][-_MOST_MARKS:]

    def _boxes(self) -> Iterator[Mark]:
        text = self.whole
        end = 0
        for box in list(_BOX.finditer(text, self.start))[-_MOST_MARKS:]:
            if box[1]:
                yield Mark(*box.span(1), is_box=True, is_formula=True)
            elif box.start() >= end and (closing := _closing_brace(text, box.end())):
                end = closing
                yield Mark(box.end(), end, is_box=True, is_formula=True)
        for mark in (*_TAG.finditer(text, self.start), *_HASHES.finditer(text, self.start)):
            is_cut_off = self.truncated and mark.end() == len(text) and mark.re is _HASHES
            if not (is_cut_off or _BOX.search(mark[0]) or _PHRASE.search(mark[0])):
                yield Mark(*mark.span(mark.lastindex or 0), is_box=True)

    def statements(self, start: int, end: int | None = None) -> list[Statement]:
        found = []
        copies = []
        for sentence in _SENTENCE.finditer(self.shape, start, len(self.shape) if end is None else end):
            if sentence[0].rstrip("*_\"')").endswith("?"):
                continue
            cuts = list(_CLAUSE.finditer(self.shape, *sentence.span()))
            starts = [sentence.start(), *(cut.end() for cut in cuts)]
            ends = [*(cut.start() for cut in cuts), sentence.end()]
            for first, last in zip(starts, ends, strict=True):
                statement = Statement(first, last, sentence.start(), is_list_item=sentence[0].startswith("\0"))
                if self._is_copy(first, last):
                    copies.append(statement)
                elif self._asserts(statement):
                    found.append(statement)
        is_quoted = len(copies) == 1 and not found
        return copies if is_quoted and self._kind.may_be_quoted else found

    def _is_copy(self, start: int, end: int) -> bool:
        """Whether it is one of the prompt's facts, perhaps after "we know that"."""
        facts = self._kind.question.facts
        return bool(facts) and gist(self.whole[start:end].rpartition(" that ")[2]) in facts

    def _asserts(self, statement: Statement) -> bool:
        is_off_topic = self._kind.off_topic and re.search(
            self._kind.off_topic, self.text[statement.start : statement.end], re.I
        )
        is_conditional = not self._kind.is_calculated and _CONDITION.match(
            self.shape[statement.start : statement.end].lstrip(" *\0\1")
        )
        return not (is_off_topic or is_conditional)


def _is_finished(sentence: re.Match[str]) -> bool:
    return sentence.end() < len(sentence.string) or sentence[0].rstrip("*_\"')")[-1:] in (".", "!", "?")


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + _LONGEST_ANSWER):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return brace.start()
    return None
