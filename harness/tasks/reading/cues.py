"""The words around a value that show whether it is asserted, denied, doubted or taken back. Most are English."""

import re

_NEARBY = 48
"""Characters within which a cue is looked for."""


def _any_word(words: str) -> str:
    """A pattern for any of the comma-separated words or phrases."""
    return rf"\b(?:{'|'.join(word.strip() for word in words.split(','))})\b"


OR = rf"(?:{_any_word('or, ou, oder, oppure, или')}|或者?|还是|または|또는)"
LINK = rf"(?:{_any_word('is, are, was, were, be, called, named, by, est, es, ist')}|'s\b|[:=→]|是|は)"
"""What ties an answer to the words before it."""
CONCLUDES = _any_word("so, therefore, thus, hence, which means, this means, that means, conclusion, finally, overall")
CORRECTS = _any_word(r"wait, actually, sorry, mistake, correction, corrected, revis\w+, i mean, oops, second thought")
NEGATION = rf"(?:{_any_word('not, never, cannot, by no means, nicht, pas, не, no es')}|n't|不是)"

_OPENING = r"""(?:[\s*_"'`$({\[]|\\(?:[A-Za-z]+|[(\[{$]))*+"""
CLOSING = r"""(?:[\s*_"'`$)}\]%]|\\[)\]}])*+"""
"""The quotes, emphasis and brackets that may follow a value."""
_FILLER = _any_word(
    "be, an?, the, about, exactly, just, only, also, indeed, equal to, possibly, really, actually, definitely, "
    "certainly, option, us, you, in, it"
)
_THEN_THE_VALUE = rf"{_OPENING}(?:{_FILLER} )*+{_OPENING}[€£¥₹]?$"

_YIELDS = _any_word(
    "equals?, gives?, makes?, gets?, comes?, comes? to, leaves, becomes, total of, appears, [a-z]+e[sd] to, to be, "
    "out to, go with, choose, pick, select"
)
_LINKED = re.compile(rf"(?:{LINK}|->|≈|{_YIELDS}){_THEN_THE_VALUE}", re.I)
_NEGATED = re.compile(rf"{NEGATION}(?: \w+ (?:by|as|at|on|from|to be))?{_THEN_THE_VALUE}", re.I)
_COMPARES = _any_word(
    r"than, instead of, neither, nor, except, any\w+ but, unlike, at least, at most, (?:than|not) \w+ (?:and|or)"
)
_FUNCTION = _any_word("root, half, third, quarter, square, cube, log, factor, factorial, multiple, inverse, reciprocal")
_PASSED_OVER = re.compile(rf"(?:(?<![-=\w])[<>≤≥≠]|{_COMPARES}|{_FUNCTION} of){_THEN_THE_VALUE}", re.I)
_IS_WRONG = r"(?:is|was|would be|are)(?: not\b|n't| incorrect| wrong| ruled out)|can(?:not|'t) be|ではな|ではあり"
_REJECTED = re.compile(rf"{CLOSING}(?:{_IS_WRONG}|factorial)", re.I)
_IS_THE = re.compile(rf"{CLOSING}(?:is|was|are)(?: (?:the|right|correct)\b|\W*$)")

DISBELIEF = re.compile(
    r"\b(?:false|untrue|wrong|incorrect|mistake|error) (?:is |would be )?(?:that|to)\b"
    r"|\b(?:(?<!no )doubt|unlikely|no way|nothing|disagree|deny|impossible|tempting)\b"
    rf"|(?:{NEGATION}|\bno\b)(?: [\w']+){{0,4}} (?:that|if|whether)\b"
    rf"|{NEGATION} (?:think|believe|say|true that|(?:be )?the case)"
    r"|\b(?:people|some|many|others) (?:\w+ )?(?:think|say|believe|assume)\b",
    re.I,
)
TENTATIVE = re.compile(
    rf"^\W*(?:but |and )?(?:{OR}|alternatively)|"
    + _any_word(r"(?:could|may)(?: \w+)? be, might, maybe, perhaps, (?<!t )possibly, not sure, just as"),
    re.I,
)
ALTERNATIVE = re.compile(f"{OR}|{_any_word('alternatively, maybe, perhaps, possibly, could, might, just as')}", re.I)
TAKEN_BACK = re.compile(
    r"\b(?:it|that|this|which)(?:'s not| is(?: not|n't)|(?: is|'s| would be) (?:wrong|incorrect|a mistake|a guess))"
    r"(?: right| correct| it| the answer)?(?= *(?:[.,!;\n]|$))"
    r"|\bI (?:do not|don't|cannot|can't) (?:know|tell|say|be sure)\b",
    re.I,
)
CORRECTION = re.compile(
    rf"(?:^|[.!?\n,—] *)\W*(?:(?:no|oh|but|hmm|my|on|i made a),? )*{CORRECTS}"
    r"|\bbut(?: \w+){0,2} (?:actually|in fact)\b",
    re.I,
)
CHECK = re.compile(
    r"\b(?:(?:to|can|let's|let me|let us|quick|sanity) |double-)(?:check|verify|confirm)"
    r"|\bas a (?:check|test)\b|\bworking backwards?\b|\bcommon (?:mistake|pitfall|error)|\bconfirms\b"
    r"|(?:^|[.!\n] *)\W*(?:check(?:ing)?|verif\w+|proof|note|indeed)\b",
    re.I,
)
JOINER = re.compile(
    rf"(?:[^\W\d]{{0,15}}{CLOSING} )??{CLOSING}(?:[,;/]|,? ?(?:and|und|et|{OR}),?){_OPENING}(?:[a-z] ?= ?)?| ", re.I
)
"""What stands between two items of a list."""
SMALL_TALK = re.compile(
    r"\b(?:it|that|this|he|she)(?: is|'s| would be| must be)\b|\b(?:yes|no|well|sure),|\\[A-Za-z]+|"
    + _any_word("so, therefore, thus, hence, but, only, just, actually, i think, i believe, option, the, an?")
    + r"|\bI(?:'d|'ll| would| will)? (?:go with|choose|pick|say)\b",
    re.I,
)
"""What may surround an answer that still stands alone."""


def is_linked(text: str, start: int) -> bool:
    return bool(_LINKED.search(text, max(0, start - _NEARBY), start))


def is_negated(text: str, start: int) -> bool:
    return bool(_NEGATED.search(text, max(0, start - _NEARBY), start))


def is_denied(text: str, start: int, end: int) -> bool:
    is_passed_over = _PASSED_OVER.search(text, max(0, start - _NEARBY), start)
    return is_negated(text, start) or bool(is_passed_over or _REJECTED.match(text, end))


def is_supposed(text: str, start: int) -> bool:
    """As in "maybe the answer is 7" and "had it been 6, the answer would be 7"."""
    sentence = re.split(r"[.!?\n]", text[max(0, start - 3 * _NEARBY) : start].rstrip())[-1]
    clause = re.split(r",|\b(?:but|so)\b", sentence)[-1]
    return bool(
        TENTATIVE.search(clause) or DISBELIEF.search(clause) or re.search(r"(?i)\bwhether\b|^\W*had\b", sentence)
    )


def is_subject(text: str, start: int, end: int) -> bool:
    """As in "7 is the sum"."""
    before = re.split(r"[.,:\n]", text[max(0, start - _NEARBY) : start])[-1]
    return bool(_IS_THE.match(text, end)) and not re.search(r"[^\W_]", SMALL_TALK.sub("", before))


def is_stressed(text: str, start: int, end: int) -> bool:
    """In bold, and no heading."""
    before = text[max(0, start - 2 * _NEARBY) : start].rpartition("\n")[2]
    after = text[end : end + 2 * _NEARBY].partition("\n")[0]
    is_bold = before.count("**") % 2 and "**" in after and not re.search(r"\w\*\*\w*$", before)
    is_heading = re.match(r"[^*]*:\*\*|\W{0,3}:", after)
    return bool(is_bold or re.search(r"\\(?:text|math)bf\{\W*$", before)) and not is_heading
