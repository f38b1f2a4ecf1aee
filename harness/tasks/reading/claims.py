"""What one statement gives as the answer, and how plainly."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.tasks.reading import cues
from harness.tasks.reading.answer_type import AnswerType, Mention, first_of_each
from harness.tasks.reading.prose import FUNCTION_WORDS, WORD, content
from harness.tasks.reading.statements import Passage, Statement

ON_THE_QUESTION = 0.5
"""The `overlap` from which a statement speaks to the question."""

_NEARBY = 48
_LONGEST_CLAUSE = 200
_OR = re.compile(cues.OR, re.I)
_OR_FOLLOWS = re.compile(rf"{cues.CLOSING},? ?\(?(?:{cues.OR}|nor\b)", re.I)
_ROW_OF_WORDS = re.compile(r"(?:, [^\W\d]+){2,}(?=\W*$)")


@dataclass(frozen=True, kw_only=True)
class Claim:
    mentions: Sequence[Mention[Any]]
    """Several are a hedge, or the parts of one answer."""
    others: Sequence[Mention[Any]] = ()
    """The statement's other values, which a misreading would have passed over."""
    is_bare: bool = False
    is_stressed: bool = False
    is_linked: bool = False
    is_conclusion: bool = False
    is_tentative: bool = False
    overlap: float = 0.0
    """The share of the question that it takes up."""
    words: frozenset[str] = frozenset()

    @property
    def keys(self) -> frozenset[Hashable]:
        return frozenset(mention.key for mention in self.mentions)

    @property
    def start(self) -> int:
        return self.mentions[0].start

    @property
    def end(self) -> int:
        return self.mentions[-1].end


def claim_of(passage: Passage, statement: Statement, kind: AnswerType[Any], *, marked: bool = False) -> Claim | None:
    text = passage.text
    mentions = _asserted(text, statement, kind)
    if not mentions:
        return None
    best = _most_prominent(text, mentions, kind)
    chosen = best[-1] if kind.is_calculated and not marked else best[0]
    together = _listed_with(chosen, mentions, passage.shape)
    if marked or not kind.is_calculated:
        together += best
        together += [each for each in mentions if each.is_explicit or text[chosen.end : each.start] == " to "]
        together += [each for each in mentions if cues.ALTERNATIVE.search(text, chosen.end, each.start)]
    if kind.is_list and len(first_of_each(together)) == 1 and "," not in chosen.shown:
        together += [mention for mention in mentions if mention.is_result]
    offered = [mention for mention in mentions if not (chosen.is_result and _is_given(mention, kind))]
    if offered and _OR.search(passage.shape, offered[0].end, offered[-1].start):
        together = offered

    said = passage.shape[statement.start : statement.end]
    refers_back = re.search(r"\b(?:it|which|that)\b", said)
    topic_start = statement.sentence_start if refers_back else statement.start
    words = frozenset(content(f"{text[topic_start : chosen.start]} {text[chosen.end : statement.end]}"))
    is_taken_back = cues.TAKEN_BACK.search(passage.shape, chosen.end, statement.end + _NEARBY)
    is_doubted = cues.TENTATIVE.search(said) or (is_taken_back and not chosen.is_explicit)
    claim = Claim(
        mentions=first_of_each(together),
        others=[mention for mention in mentions if not _is_given(mention, kind)],
        is_bare=_is_bare(text, statement, chosen, kind),
        is_stressed=cues.is_stressed(text, chosen.start, chosen.end),
        is_linked=chosen.is_explicit or _is_linked(text, chosen) or cues.is_subject(text, chosen.start, chosen.end),
        is_conclusion=bool(re.match(rf"\W*(?:and |in )?{cues.CONCLUDES}", said, re.I)),
        is_tentative=bool(is_doubted) or _is_one_of_several(text, statement, chosen, kind),
        overlap=kind.question.overlap(words, kind.offered_words),
        words=words,
    )
    return claim if _counts(claim, chosen, text, statement, kind, marked=marked) else None


def _counts(
    claim: Claim, chosen: Mention[Any], text: str, statement: Statement, kind: AnswerType[Any], *, marked: bool
) -> bool:
    """Whether the value is put as an answer, and is not just passed on the way."""
    if claim.is_bare:
        return True
    is_placed = claim.is_linked or claim.is_stressed
    is_insisted_on = is_placed and re.search(r"\b(?:actually|in fact)\b", text[statement.start : chosen.start])
    if chosen.is_guess and not (marked or is_insisted_on) and claim.overlap < (ON_THE_QUESTION if is_placed else 1):
        return False
    rest_of_clause = re.split(r",|\b(?:and|but)\b", text[chosen.end : statement.end])[0]
    is_negative = re.search(cues.NEGATION, rest_of_clause) and not re.search(cues.NEGATION, kind.question.asking)
    if is_negative and not claim.is_linked:
        return False
    if marked or is_placed or claim.is_conclusion or len(claim.mentions) > 1:
        return True
    before = text[statement.start : chosen.start]
    is_new_value = kind.is_calculated and not _is_given(chosen, kind)
    is_about_it = claim.overlap > 0 or is_new_value or re.match(r"(?i)\W*(?:he|she|it|they)\b", before)
    return bool(is_about_it) and not re.search(cues.NEGATION, before)


def _asserted(text: str, statement: Statement, kind: AnswerType[Any]) -> list[Mention[Any]]:
    """The mentions that the statement does not deny."""
    asserted = []
    earliest = max(0, statement.start - _LONGEST_CLAUSE)
    clause_start = max(text.rfind(mark, earliest, statement.start) for mark in ".\n,") + 1
    for mention in kind.mentions(text, statement.start, statement.end):
        if cues.DISBELIEF.search(text, max(clause_start, mention.start - _LONGEST_CLAUSE), mention.start):
            continue
        if mention.is_result or not cues.is_denied(text, mention.start, mention.end):
            asserted.append(mention)
        elif cues.is_negated(text, mention.start) and not _OR_FOLLOWS.match(text, mention.end):
            asserted += filter(None, [kind.opposite(mention)])
    return asserted


def _most_prominent(text: str, mentions: Sequence[Mention[Any]], kind: AnswerType[Any]) -> list[Mention[Any]]:
    if len(mentions) == 1:
        return list(mentions)
    scores = [_prominence(text, mention, kind) for mention in mentions]
    highest = max(scores)
    best = [mention for mention, score in zip(mentions, scores, strict=True) if score == highest]
    results = [mention for mention in mentions if mention.is_result and kind.is_calculated]
    return results[-1:] if results and not cues.is_stressed(text, best[-1].start, best[-1].end) else best


def _prominence(text: str, mention: Mention[Any], kind: AnswerType[Any]) -> int:
    next_word = content(text[mention.end : mention.end + _NEARBY])[:1]
    signs = [
        (6, cues.is_stressed(text, mention.start, mention.end)),
        (4, mention.is_result or mention.is_explicit),
        (3, kind.is_calculated and not _is_given(mention, kind)),
        (2, _is_linked(text, mention)),
        (2, cues.is_subject(text, mention.start, mention.end)),
        (2, next_word == [kind.question.counted]),
        (1, not mention.is_guess),
    ]
    return sum(weight for weight, holds in signs if holds)


def _is_given(mention: Mention[Any], kind: AnswerType[Any]) -> bool:
    return kind.is_calculated and mention.shown in kind.question.numbers


def _is_linked(text: str, mention: Mention[Any]) -> bool:
    return mention.is_result or cues.is_linked(text, mention.start)


def _is_bare(text: str, statement: Statement, mention: Mention[Any], kind: AnswerType[Any]) -> bool:
    """Nothing but the answer, and a number's unit."""
    before = cues.SMALL_TALK.sub("", text[statement.start : mention.start])
    if statement.is_list_item or WORD.search(before) or "=" in before:
        return False
    is_fragment = WORD.search(text, statement.sentence_start, statement.start) and not _is_linked(text, mention)
    if mention.is_guess and is_fragment:
        return False
    is_option = mention.is_explicit or not (mention.is_guess or kind.is_calculated)
    opens_a_sentence = is_option and re.match(r", (?!being|however)", text[mention.end : mention.end + 9]) is not None
    after = WORD.findall(cues.SMALL_TALK.sub("", re.sub(r" \(\w+\)", "", text[mention.end : statement.end])))
    return opens_a_sentence or len(after) <= (2 if kind.is_calculated else 0)


def _listed_with(chosen: Mention[Any], mentions: Sequence[Mention[Any]], shape: str) -> list[Mention[Any]]:
    lists = [[mentions[0]]]
    for mention in mentions[1:]:
        if cues.JOINER.fullmatch(shape, lists[-1][-1].end, mention.start):
            lists[-1].append(mention)
        else:
            lists.append([mention])
    return next(each for each in lists if chosen in each)


def _is_one_of_several(text: str, statement: Statement, mention: Mention[Any], kind: AnswerType[Any]) -> bool:
    """Beside words that are no mentions: "blue or some green", "takes in A and emits B", "true odd 2 tall"."""
    if not kind.is_calculated:
        is_second_predicate = re.search(r"\band \w+ $", text[statement.start : mention.start])
        if _OR_FOLLOWS.match(text, mention.end, statement.end) or (
            is_second_predicate and not _is_linked(text, mention)
        ):
            return True
    row = _ROW_OF_WORDS.match(text, mention.end, statement.end)
    if row and len(set(content(row[0])) - kind.question.words) > 1:
        return True
    said = text[statement.start : statement.end]
    if kind.is_calculated and re.search(r"[=\\/^]|\d.*\W\d", said):
        return False
    words = WORD.findall(said)
    others = len(words) - len(WORD.findall(text, mention.start, mention.end))
    is_ungrammatical = others > 2 and all(word.isascii() and word.lower() not in FUNCTION_WORDS for word in words)
    return (
        is_ungrammatical and not set(content(said.replace(text[mention.start : mention.end], ""))) & kind.question.words
    )
