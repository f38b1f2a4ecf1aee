"""Tells a reply's reasoning from its answer, by the delimiters that models put around the reasoning."""

import re

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reason|reasoning|scratchpad|analysis)"
_CAPITALS = "(?-i:THINK|THINKING|THOUGHT|REASONING)"
"""In lower case, or after a name, square brackets are an index."""
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_DELIMITER = re.compile(
    rf"(?P<opens><{_NAME}>|(?<![\w\])])\[{_CAPITALS}\]|◁{_NAME}▷|<\|(?:begin_of_|start_)?{_NAME}\|>"
    r"|<\|channel\|?>(?:analysis|commentary|thought)(?:<\|message\|>)?)"
    rf"|</{_NAME}>|\[/{_CAPITALS}\]|◁/{_NAME}▷|<\|(?:end_of_|end_|/){_NAME}\|>"
    # A server that hides control tokens leaves `assistantfinal` of gpt-oss's last header.
    r"|<\|channel\|>final ?(?:<\|constrain\|>\w+)?<\|message\|>|<channel\|>|assistantfinal",
    re.I,
)


def answer_span(text: str, answer_mark: str = "") -> tuple[int, int]:
    """Where the answer lies: after the reasoning, or before it if nothing follows. Unclosed reasoning leaves none.

    `answer_mark` is what the model's chat template requires before an answer.
    """
    before, mark, _ = text.rpartition(answer_mark) if answer_mark else ("", "", "")
    delimiters = list(_DELIMITER.finditer(text, len(before) + len(mark)))
    if (answer_mark and not mark) or (delimiters and delimiters[-1]["opens"]):
        return len(text), len(text)
    starts = [len(before) + len(mark), *(delimiter.end() for delimiter in delimiters)]
    if len(delimiters) > 1 and delimiters[-2]["opens"] and not text[starts[-1] :].strip():
        return starts[-3], delimiters[-2].start()
    return starts[-1], len(text)


def answer_in(text: str, answer_mark: str = "") -> str:
    return text[slice(*answer_span(text, answer_mark))]


def delimiter_ends(text: str) -> list[int]:
    return [delimiter.end() for delimiter in _DELIMITER.finditer(text)]


def unclosed_opener(text: str) -> str:
    """The delimiter that opens the reasoning in which `text` ends, or nothing."""
    delimiters = list(_DELIMITER.finditer(text))
    return delimiters[-1]["opens"] or "" if delimiters else ""


def closer_of(opener: str) -> str:
    if opener.startswith("<|channel|>"):
        return f"<|end|><|start|>assistant{_FINAL_CHANNEL}"
    if opener.startswith("<|channel>"):
        return "<channel|>"
    for opening, closing in (("begin_of_", "end_of_"), ("start_", "end_"), ("START_", "END_"), ("<|", "<|/")):
        if opening in opener:
            return opener.replace(opening, closing, 1)
    return f"{opener[0]}/{opener[1:]}"


def without_delimiters(text: str) -> str:
    return _DELIMITER.sub("", text)
