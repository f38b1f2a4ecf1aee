"""Words, as the reader counts them, and what a prompt asks and gives."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

FUNCTION_WORDS = frozenset(
    """a about actually after again all also altogether am an and answer any are as at be been before being both but by
    called can certainly clearly correct could course d definitely did do does done each either else equal equals
    exactly final for from got had has have he hence her here him his hmm how however i if in indeed into is it its
    just known let ll m many maybe me might more most much must my named no none not now of oh ok okay on only or
    other our perhaps please possibly probably question re really result right s she should simply so some sorry
    still such sure t than thanks that the their them then there therefore these they think this those thus to
    total us ve very wait was we well were what when where which while who whom whose why will
    with would yes you your""".split()
)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts in which a word has no space or other boundary on each side."""
WORD = re.compile(rf"[{UNSPACED}]|\d+(?:\.\d+)?|[^\W\d_{UNSPACED}]+")

_LONGEST_PROMPT = 20_000
_STEM_LETTERS = 4
_LOOKALIKES = {
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("“”„«»「」『』", '"'),
    **dict.fromkeys("‘’", "'"),
    **dict.fromkeys("。।", "\n"),
    **dict.fromkeys("、،٬", ","),
    "؟": "?",
    "٫": ".",
    "⁄": "/",
    "\u200b": " ",
}
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\S))+[.!?]*")
_ITEM = r"[\w'-]+"
_COPYABLE = re.compile(rf"\{{[^{{}}]*,[^{{}}]*\}}|\b{_ITEM}(?:, {_ITEM}){{2,}}|\b\w+ or \w+:")
_COUNTED = re.compile(r"\bhow many (?:more )?(\w+)", re.I)


@cache
def _plain_character(character: str) -> str:
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    if character.isdecimal():
        return str(int(character))
    if character.isnumeric():  # ² and ½ are not 2 and 1/2
        return character
    parts = unicodedata.normalize("NFKD", character)
    is_accented = parts[0].isascii() and all(map(unicodedata.combining, parts[1:])) and character not in "≠≮≯"
    return parts[0] if is_accented else character


def plain(text: str) -> str:
    """Digits, spaces, punctuation and Latin letters in their ASCII forms. Every offset stays as it was."""
    return text if text.isascii() else "".join(map(_plain_character, text))


def blank(text: str, pattern: re.Pattern[str], filler: str = " ") -> str:
    return pattern.sub(lambda match: filler * len(match[0]), text)


def stem(word: str) -> str:
    if word[0].isdigit() or len(word) < _STEM_LETTERS:
        return word.casefold()
    return word.casefold().removesuffix("s").removesuffix("ed").removesuffix("e")[:_STEM_LETTERS]


def content(text: str) -> list[str]:
    """The stems of the words that carry meaning. A capital on its own is a name."""
    words = WORD.findall(text)
    return [stem(word) for word in words if word.lower() not in FUNCTION_WORDS or word in ("D", "M", "S", "T")]


def gist(text: str) -> tuple[str, ...]:
    """Equal for two wordings of one fact."""
    connectives = sorted(set(re.findall(r"\b(?:if|or|not)\b", text.lower().replace("n't", " not"))))
    return (*content(text), *connectives)


@dataclass(frozen=True, kw_only=True)
class Question:
    text: str
    asking: str
    """The sentence that asks."""
    words: frozenset[str]
    """The stems of the whole prompt."""
    asked_words: frozenset[str]
    numbers: frozenset[str]
    counted: str
    """The stem of what "how many" asks for."""
    facts: frozenset[tuple[str, ...]]
    """The gist of each sentence that does not ask."""
    lists: tuple[str, ...]
    """Lists that a reply may copy without claiming any of their items."""

    def overlap(self, stems: frozenset[str], ignored: frozenset[str]) -> float:
        """The share of the question that a statement takes up: of its words, or else all of its numbers."""
        if len(self.numbers) > 1 and self.numbers <= stems:
            return 1.0
        asked = (self.asked_words - ignored) or self.numbers
        return len(asked & stems) / len(asked) if asked else 0.0


@lru_cache(maxsize=16384)
def question_in(prompt: str) -> Question:
    text = plain(unicodedata.normalize("NFC", prompt[-_LONGEST_PROMPT:]))
    sentences = [sentence.strip() for sentence in _SENTENCE.findall(text)]
    asking = next((sentence for sentence in reversed(sentences) if sentence.endswith("?")), text)
    asking = asking.removeprefix("Question:")
    request = asking.partition(": ")[0]
    is_whole_request = len(content(request)) > 1 and " or " not in request
    counted = _COUNTED.search(asking)
    return Question(
        text=text,
        asking=asking,
        words=frozenset(content(text)),
        asked_words=frozenset(each for each in content(request if is_whole_request else asking) if each.isalpha()),
        numbers=frozenset(each for each in content(text) if not each.isalpha()),
        counted=stem(counted[1]) if counted else "",
        facts=frozenset(gist(each) for each in sentences if len(each.split()) > 2 and each[-1] == "."),
        lists=tuple(_COPYABLE.findall(text)[:20]),
    )
