"""Reads the answer out of a reply to a logic task, as a person would. It never looks at the right answer.

In order of trust: an answer marked as such, a conclusion ("so ..."), then whatever the reply states. Reasoning
blocks, questions, suppositions, facts repeated from the prompt and a cut-off last sentence state nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from harness.records import Response, Task

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
NUMBER_WORDS = {
    **{word: value for value, word in enumerate(_UNITS)},
    **{word: 20 + 10 * index for index, word in enumerate(_TENS)},
    **{f"{ten}-{_UNITS[unit]}": 20 + 10 * index + unit for index, ten in enumerate(_TENS) for unit in range(1, 10)},
    "once": 1,
    "twice": 2,
    "thrice": 3,
}
_WORDS = "|".join(sorted(NUMBER_WORDS, key=len, reverse=True)).replace("-", "[- ]")
_NOT_A_QUANTITY = "".join(f"(?<!{word} )" for word in ("the", "by", "last", "first", "next", "this", "each", "which"))
_NUMBER = re.compile(
    r"(?<![\w.])(?:(?<![\d)] )[-−])?(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+|/\d+)?(?!\w)"
    rf"|\b(?!one (?:of|that|by|more|less)\b){_NOT_A_QUANTITY}"
    rf"(?:{_WORDS})(?: hundred(?: (?:and )?(?:{_WORDS}))?)?\b(?!-)",
    re.I | re.ASCII,
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\d)|(?<=:)\n+)+[.!?\n]*")
_MARKER = re.compile(r"\\boxed|####|\banswer\b[\s*_]*(?:to \w+ question )?(?:is\b|would be\b|[:=])|\brevision:", re.I)
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence|which means|this means)\b", re.I)
_CORRECTION = re.compile(r"\b(?:wait|actually|sorry|correction|revision|final|i mean)\b", re.I)
_ASIDE = re.compile(
    r"\b(?:if\b.*\bthen|need to)\b.*|\b(?:because|since|if|whether|given that|followed by)\b[^,]*"
    r"|, which (?!means)[^,]*",
    re.I,
)
_SETTLED = re.compile(r"\\boxed\{.*\}|(?= because )")
_RESULT = re.compile(r"=|\b(?:equals?|gives|makes)\b", re.I)
_LIST_ITEM = re.compile(r"^[ \t]*(?:step )?\d+[.):](?= +\D)", re.I | re.M)
_RULED_OUT = re.compile(
    r"(?:\bnot|n't|\bnever|\bthan|\binstead of|\bneither|\bnor|\b(?:than|not) \w+ (?:and|or))(?: (?:be|an?|the))*\W*$",
    re.I,
)
_DENIED = re.compile(r"\W* is(?: not|n't)\b", re.I)
_ONE_NEGATED = re.compile(r"(?:not|n't)(?!(?: \w+){1,2} n?or\b)", re.I)
_WHOLE_CLAUSE = r"(?<!\w)(?<!\b\w and )(?<!\b\w or )(?<!not ){}(?!\w| and \w+(?:[.!\n]|$))"
_LOOK_BEHIND = 24


@dataclass(frozen=True)
class Mention:
    value: str
    start: int
    end: int
    negated: bool = False
    """The text says "not even", and the value is "odd"."""

    def replaced(self, text: str, answer: str) -> str:
        """`text` with `answer` in this mention's place and style."""
        written, answer = text[self.start : self.end], self.value if self.negated else answer
        if written[0].isalpha() and answer.isdigit():
            answer = next((word for word, value in NUMBER_WORDS.items() if str(value) == answer), answer)
        if written.lower() in ("yes", "no"):
            answer = "yes" if answer == "true" else "no"
        if written.isupper():
            answer = answer.upper()
        elif written[0].isalpha():
            answer = answer.capitalize() if written[0].isupper() else answer.lower()
        return text[: self.start] + answer + text[self.end :]


def read_answer(response: Response) -> Mention | str:
    """The answer, or the reason why none can be read."""
    reader = _Reader(response)
    marked = reader.after(_MARKER)
    if marked:
        corrected = _CORRECTION.search(reader.text, marked[0][0].end, marked[-1][0].start)
        found = marked[-1] if corrected else [mention for mentions in marked for mention in mentions]
    else:
        found = (reader.after(_CONCLUSION) or [reader.stated()])[-1]
    if not found:
        return "cut off before an answer" if response.truncated else "no answer"
    return found[0] if len({mention.value for mention in found}) == 1 else "conflicting answers"


def _blank(text: str, pattern: re.Pattern[str]) -> str:
    """Spaces in place of each match, so that offsets hold."""
    return pattern.sub(lambda match: " " * len(match[0]), text)


def _number(written: str) -> str:
    hundreds, hundred, rest = written.lower().partition(" hundred")
    if hundred:
        return str(100 * int(_number(hundreds)) + int(_number(rest.removeprefix(" and").strip() or "0")))
    written = written.lower().replace(" ", "-").replace(",", "").replace("−", "-")
    if written in NUMBER_WORDS:
        return str(NUMBER_WORDS[written])
    return written if "/" in written else f"{Decimal(written).normalize():f}"


class _Reader:
    def __init__(self, response: Response) -> None:
        self._task: Task = response.task
        self._truncated = response.truncated
        question = self._task.prompt.removeprefix("Question: ").removesuffix("\nAnswer:")
        self._given = {_number(match[0]) for match in _NUMBER.finditer(question)}
        start = response.answer_start
        text = " " * start + re.split(r"\n\s*(?:User|Question):", response.text[start:])[0]
        self._ends_early = self._truncated and len(text) == len(response.text)
        # Facts, lists and bracketed groups copied from the question.
        echoes = re.findall(r"[^.?\s][^.?]*(?=\.)|\{[^}]*\}|(?<=: )[^?{]+|\w+ or \w+:", question)
        for echo in filter(None, echoes):
            text = _blank(text, re.compile(_WHOLE_CLAUSE.format(re.escape(echo)), re.I))
        self.text = _blank(text, _LIST_ITEM)
        self._sentences = list(self._statements())

    def _statements(self) -> Iterator[tuple[int, int]]:
        for match in _SENTENCE.finditer(self.text):
            unfinished = self._ends_early and match.end() == len(self.text) and match[0][-1] not in ".!\n}"
            if unfinished and (settled := _SETTLED.search(match[0])):
                yield match.start(), match.start() + settled.end()
            elif not unfinished and not match[0].rstrip().endswith("?"):
                yield match.span()

    def after(self, marker: re.Pattern[str]) -> list[list[Mention]]:
        """For each sentence that has `marker`, what it states after it."""
        found = []
        for start, end in self._sentences:
            cuts = [match.end() for match in marker.finditer(self.text, start, end)]
            if cuts and (mentions := self._mentions(cuts[-1], end)):
                found.append(mentions)
        return found

    def stated(self) -> list[Mention]:
        found = [
            (self.text[start:end], mentions)
            for start, end in self._sentences
            if (mentions := self._mentions(start, end))
        ]
        if not found:
            return []
        (first_text, first), (last_text, last) = found[0], found[-1]
        if _CORRECTION.search(self.text, first[-1].end, last[0].start):
            return last
        is_bare = [len(re.findall(r"\w+", text)) == 1 for text in (first_text, last_text)]
        if is_bare[0] != is_bare[1]:  # an answer on its own, with an explanation before or after it
            return first if is_bare[0] else last
        if self._task.choices:
            return [mention for _, mentions in found for mention in mentions]
        if self._truncated:  # a sum that leaves out some of the question's numbers is only a step
            used = {_number(match[0]) for match in _NUMBER.finditer(first_text)}
            return first if self._given <= used or not used & self._given else []
        if all(_RESULT.search(text) for text, _ in found[:-1]) and _RESULT.search(first_text):
            return last  # worked steps
        everything = [mention for _, mentions in found for mention in mentions]
        return [mention for mention in everything if mention.value not in self._given] or everything

    def _mentions(self, start: int, end: int) -> list[Mention]:
        clause = _blank(self.text[start:end], _ASIDE)
        mentions = self._choices(clause) if self._task.choices else self._numbers(clause)
        return [replace(mention, start=start + mention.start, end=start + mention.end) for mention in mentions]

    def _choices(self, sentence: str) -> list[Mention]:
        choices = {choice.lower(): choice for choice in self._task.choices}
        if "true" in choices and sentence.strip(" .!*\n").lower() in ("yes", "no"):
            choices = {"yes": "true", "no": "false"}
        named = re.compile(rf"(?<![^\W_])({'|'.join(choices)})(?![^\W_]|['’]s)", re.I)
        mentions = []
        for clause in re.finditer(r"(?:(?!, (?:and|but|while) |;).)+", sentence, re.S):
            if self._task.off_topic and re.search(self._task.off_topic, clause[0], re.I):
                continue
            for match in named.finditer(sentence, *clause.span()):
                if _DENIED.match(sentence, match.end()):
                    continue
                value = choices[match[0].lower()]
                ruled_out = _RULED_OUT.search(sentence, max(0, match.start() - _LOOK_BEHIND), match.start())
                if not ruled_out:
                    mentions.append(Mention(value, *match.span()))
                elif len(choices) == 2 and _ONE_NEGATED.match(sentence, ruled_out.start()):
                    other = next(choice for choice in self._task.choices if choice != value)
                    mentions.append(Mention(other, *match.span(), negated=True))
        return mentions

    def _numbers(self, sentence: str) -> list[Mention]:
        results = [match.end() for match in _RESULT.finditer(sentence)]
        mentions = [
            Mention(_number(match[0]), *match.span())
            for match in _NUMBER.finditer(sentence, results[-1] if results else 0)
            if not _RULED_OUT.search(sentence, max(0, match.start() - _LOOK_BEHIND), match.start())
            and not re.match(r"\s*[-+*×]\s*\d", sentence[match.end() : match.end() + 8])
            and not re.search(r"\d\s*[-+*×]\s*$", sentence[max(0, match.start() - 8) : match.start()])
        ]
        new = [mention for mention in mentions if mention.value not in self._given]
        if results and not mentions:  # "21 = 15 + 6"
            return self._numbers(_RESULT.split(sentence)[0]) if len(results) == 1 else []
        if new or len(mentions) == 1:
            return new or mentions
        # Only the question's own numbers: the answer is the one that something "is".
        return [mention for mention in mentions if re.search(r"\bis\W*$", sentence[: mention.start])][-1:]
