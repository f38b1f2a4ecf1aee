"""Reads the value of a maths reply: a number where it is one, and otherwise LaTeX for math-verify."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from harness.records import Response
from harness.tasks.logic_answers import NUMBER_WORDS
from harness.tasks.stated import Stretch, marked_answers, visible

_LAST_CHARACTERS = 20_000
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "dozen": 12}
_NUMBER = re.compile(
    r"(?<![\w.^_])(?<!\d:)(?P<minus>(?<![\d)] )(?<![)}])[-−–])?(?:\\?[$€£] ?)?(?P<inner_minus>(?<=[$€£])-)?"
    r"(?P<value>(?:(?P<whole>\d{1,30}) )?(?P<over>\d{1,30}) ?/ ?(?P<under>0*[1-9]\d{0,30})(?![.,]?\d)"
    r"|(?P<digits>(?:[1-9]\d{0,2}(?:(?:,|\{,\}|,\\! ?|\\,|[\u00a0\u202f])\d{3}){1,20}(?!\d)|\d{1,300}|(?=\.\d))"
    r"(?:\.\d{1,300})?(?:e[-+]?\d{1,2}\b)?))(?!\d)"
    rf"(?P<percent> ?\\?%| percent\b)?(?: (?P<scale>{'|'.join(_SCALES)})\b)?",
    re.I | re.ASCII,
)
_NUMBER_WORD = re.compile(rf"\b(?:{'|'.join(sorted(NUMBER_WORDS, key=len, reverse=True))})\b", re.I)
_DELIMITED = re.compile(
    r"\$\$([^$]{1,1000})\$\$|\\\[(.{1,1000}?)\\\]|\\\((.{1,1000}?)\\\)"
    r"|(?<![\\\d])\$((?:\\\$|[^$\n]){1,1000}?)(?<!\\)\$(?!\d)"
    # Without delimiters, lest \sqrt{2} be read as 2.
    r"|((?<![\w.])-?\d{0,30}(?:(?:\\[dt]?frac|\\sqrt|\\pi\b|√\d{1,30}|π|sqrt\([^()]{1,50}\)|(?<=\d)\^(?!\{?\\circ)-?\d{0,30})"
    r"(?:\{(?:[^{}]|\{[^{}]{0,50}\}){0,50}\}){0,2}){1,5}(?:/\d{1,30})?)",
    re.S,
)
_TEXT_COMMAND = re.compile(r"\\(?:text\w*|mathrm|mbox|begin|end|operatorname)\s*\{[^{}]*\}|\\[A-Za-z]+")
_WORD = re.compile(
    r"\b(?!(?:sqrt|sin|cos|tan|log|exp)\b)(?:[A-Za-z]{3,}|is|it|of|or|so|to|in|at|no|we|he|by|an|cm|kg)\b"
)
_UNIT = re.compile(r"(?:(?:\\[ ,;!]|[ ~])*\\(?:text|mathrm|mbox) ?\{[A-Za-z ./]*\}(?:\^\d)?|°|\^\{?\\circ\}?)$")
_STYLED = re.compile(r"\\(?:text|textbf|mathbf)\{([^{}]*)\}")
_REASON = re.compile(r",? \(?(?:because|since|which|as|not|rather than|instead of)\b")
_HEDGE = re.compile(r"[ a-z]{0,15},? or (?:maybe |perhaps |possibly )?")
_ASIDE = re.compile(r"(?<=[\d$]) \([^()]*\)$|(?<=\w) \([^(),]*\)$")
_EQUALS = re.compile(r"(?<![<>!\\])=")
_AFTER_EQUALS = re.compile(r"=[ *$\\]*$")
_LIST_LABEL = re.compile(r"(?im)^[ #*]*(?:step +\d+|\d+[.)](?= +\S))")
_UNKNOWN = re.compile(r"(?i)unknown|unclear|undetermined|uncertain|below|above|correct|incorrect|wrong|right")


@dataclass(frozen=True)
class Value:
    place: Stretch
    number: Fraction | None = None
    also: Fraction | None = None
    """Another reading: 50% is 50 and 0.5, and "3 million" is 3,000,000 and 3."""

    @property
    def latex(self) -> str:
        if self.number is None:
            text = re.sub(r"(?:(?<!\\)sqrt|√)(?:\(([^()]*)\)|(\d+))", r"\\sqrt{\1\2}", self.place.text)
            return text.replace("**", "^").replace("π", "\\pi ").replace("−", "-")
        if "." in self.place.text:  # math-verify rounds decimals, and only those
            return f"{Decimal(self.number.numerator) / self.number.denominator:f}"
        over, under = self.number.as_integer_ratio()
        return str(over) if under == 1 else f"\\frac{{{over}}}{{{under}}}"

    @property
    def key(self) -> Fraction | str:
        return "".join(self.place.text.split()) if self.number is None else self.number


def _number(stretch: Stretch, match: re.Match[str]) -> Value:
    if match["digits"] is None:
        number = Fraction(int(match["over"]), int(match["under"])) + int(match["whole"] or 0)
    else:
        number = Fraction(re.sub(r"[^\deE.+-]", "", match["digits"]))
    sign = match["minus"] or match["inner_minus"]
    number = -number if sign else number
    place = stretch.part(
        match.start("minus" if match["minus"] else "inner_minus" if sign else "value"), match.end("value")
    )
    if match["scale"]:
        return Value(
            stretch.part(place.start - stretch.start, match.end()), number * _SCALES[match["scale"].lower()], number
        )
    return Value(place, number, number / 100 if match["percent"] else None)


def expression(stretch: Stretch) -> Value:
    """The value of text that is all maths, such as a reference or the inside of a box."""
    stretch = stretch.stripped()
    if spacing := re.search(r"(?<!\\)(?:\\[,;!]|\\quad)+$", stretch.text[-30:]):
        stretch = stretch.part(0, -len(spacing[0]))
    if delimited := _DELIMITED.fullmatch(stretch.text):
        stretch = stretch.part(*delimited.span(delimited.lastindex or 0)).stripped()
    if re.fullmatch(r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}", stretch.text):  # a doubled brace, from a format string
        stretch = stretch.part(1, -1)
    bare = stretch.part(*styled.span(1)).stripped() if (styled := _STYLED.fullmatch(stretch.text)) else stretch
    if unit := _UNIT.search(bare.text[-60:]):
        bare = bare.part(0, len(bare.text) - len(unit[0]))
    number = _NUMBER.match(bare.text)
    if number and (number.end() == len(bare.text) or re.fullmatch(r"(?: [A-Za-z]{3,})+", bare.text[number.end() :])):
        return _number(bare, number)
    return Value(stretch)


def _is_prose(text: str) -> bool:
    return bool(_WORD.search(_TEXT_COMMAND.sub(" ", text)))


def _result(stretch: Stretch) -> Value:
    """What a calculation comes to. An equation between variables stays whole."""
    *steps, last = _EQUALS.split(stretch.text)
    result = expression(stretch.part(len(stretch.text) - len(last)))
    is_equation = len(steps) == 1 and re.search(r"[a-z].*[-+]|[-+].*[a-z]", _TEXT_COMMAND.sub("", steps[0]))
    lists_several = len(steps) > 1 and "," in steps[-1]
    return expression(stretch) if result.number is None or is_equation or lists_several else result


def _values(stretch: Stretch) -> list[Value]:
    """Each formula, and each number outside one, in order."""
    values, masked = [], _LIST_LABEL.sub(lambda label: " " * len(label[0]), stretch.text)
    pieces, position = [], 0
    while formula := _DELIMITED.search(masked, position):
        inside = stretch.part(*formula.span(formula.lastindex or 0))
        if formula.lastindex == 4 and _is_prose(inside.text):  # two prices
            pieces.append(masked[position : formula.start() + 1])
            position = formula.start() + 1
        else:
            values.append(_result(inside.trimmed()))
            pieces += [masked[position : formula.start()], " " * len(formula[0])]
            position = formula.end()
    values += [_number(stretch, match) for match in _NUMBER.finditer("".join(pieces) + masked[position:])]
    return sorted(values, key=lambda value: value.place.start)


def _stated_values(stretch: Stretch, reply: str) -> list[Value]:
    """The value that a marked stretch gives, or several if it hedges."""
    if stretch.boxed:
        return [expression(stretch)]
    stretch = stretch.part(0, reason.start()) if (reason := _REASON.search(stretch.text)) else stretch
    stretch = stretch.trimmed()
    stretch = stretch.part(0, aside.start()) if (aside := _ASIDE.search(stretch.text)) else stretch
    if not _is_prose(stretch.text) and sum(formula.lastindex != 5 for formula in _DELIMITED.finditer(stretch.text)) < 2:
        return [_result(stretch)] if re.search(r"\w", stretch.text) else []
    if values := _values(stretch):
        results = [
            value for value in values if _AFTER_EQUALS.search(reply, max(0, value.place.start - 6), value.place.start)
        ]
        first = results[-1] if results else values[0]
        rest = [value for value in values if value.place.start > first.place.start][:1]
        hedges = rest and _HEDGE.fullmatch(reply[first.place.end : rest[0].place.start].replace("$", ""))
        return [first, *rest] if hedges and first.also != rest[0].number and rest[0].also != first.number else [first]
    if word := _NUMBER_WORD.match(stretch.text):
        return [Value(stretch.part(*word.span()), Fraction(NUMBER_WORDS[word[0].lower()]))]
    return [Value(stretch)] if stretch.text.isalpha() and not _UNKNOWN.fullmatch(stretch.text) else []


def read_values(response: Response) -> list[Value] | str:
    """The distinct values that the reply gives as its answer, or why it gives none."""
    values = [value for marked in marked_answers(response) for value in _stated_values(marked, response.text)]
    if values:
        return list({value.key: value for value in reversed(values)}.values())[::-1]
    if response.truncated:
        return "cut off"
    reply = visible(response).trimmed()
    if len(reply.text) < 300 and "\n" not in reply.text and not _is_prose(reply.text):
        return _stated_values(reply, response.text) or "no answer"
    return _values(reply.part(max(0, len(reply.text) - _LAST_CHARACTERS)))[-1:] or "no answer"
