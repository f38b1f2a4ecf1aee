"""A model's tokenizer and turn format, reduced to what the loop needs."""

import copy
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from harness import reasoning
from harness.config import ModelConfig
from harness.engine.turns import TurnFormat
from harness.errors import loading_model
from harness.records import Messages, Reply, Tokens

_HIDDEN = "\x00control\x00"
_TEXTS_AT_A_TIME = 1024


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, [*sorted(texts, key=len, reverse=True), _HIDDEN])))


def load_tokenizer(config: ModelConfig, eos_settings: Iterable[int | list[int] | None]) -> "ChatTokenizer":
    """`eos_settings` are the `eos_token_id` of each of the model's configs."""
    with loading_model(config.name):
        tokenizer = AutoTokenizer.from_pretrained(config.name, revision=config.revision)
    lists = (named if isinstance(named, list) else [named] for named in eos_settings if named is not None)
    return ChatTokenizer(tokenizer, [token for named in lists for token in named], thinking=config.thinking)


class ChatTokenizer:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], *, thinking: bool = False) -> None:
        self._tokenizer = tokenizer
        self._turns = TurnFormat(tokenizer, end_tokens, thinking=thinking)
        self.has_template = bool(tokenizer.chat_template)
        self.end_tokens = self._turns.end_tokens
        self.end_token = self._turns.end_token
        self.stop_texts = self._turns.stop_texts
        self.answer_mark = self._turns.answer_mark
        # Splitting control tokens is a switch on the shared tokenizer, and a server encodes from several threads.
        self._lock = threading.Lock()
        first = tuple(tokenizer.encode("", add_special_tokens=not self.has_template))[:1]  # a template writes its own
        self._opening = first if first == (tokenizer.bos_token_id,) else ()
        added = tokenizer.added_tokens_decoder
        controls = {token: added[token].content for token in added if added[token].special}
        self._control_tokens = frozenset(controls)
        self._control = _any_of(controls.values())
        self._control_in_reply = _any_of(
            text
            for token, text in controls.items()
            if token in self.end_tokens or (text not in self._turns.markup and reasoning.without_delimiters(text))
        )
        self._prompt_end = self._encode(self._turns.prompt_end)
        # Every arm asks for the same prompts, and rendering a template is slow.
        self.encode_prompt = lru_cache(maxsize=8192)(self.encode_once)

    def save(self, folder: Path) -> None:
        """With a chat template that gives the prompts of `encode_prompt` and needs no options."""
        twin = copy.copy(self._tokenizer)
        twin.chat_template = self._turns.standalone_template(with_bos=bool(self._opening))
        twin.save_pretrained(folder)

    def encode(self, text: str) -> Tokens:
        """Plain text: a control token spelled out in it stays text."""
        return self._encode(text, split_special_tokens=True)

    def lengths(self, texts: Sequence[str]) -> Iterator[int]:
        """Of `encode` for each, in batches, which are much faster."""
        for start in range(0, len(texts), _TEXTS_AT_A_TIME):
            with self._lock:
                batch = list(texts[start : start + _TEXTS_AT_A_TIME])
                encoded = self._tokenizer(batch, add_special_tokens=False, split_special_tokens=True, verbose=False)
            yield from map(len, encoded["input_ids"])

    def _encode(self, text: str, **options: bool) -> Tokens:
        with self._lock:
            return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False, **options))

    def _without_end(self, tokens: Tokens) -> Tokens:
        return tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens

    def decode(self, tokens: Tokens) -> str:
        with self._lock:
            return str(self._tokenizer.decode(list(self._without_end(tokens)), clean_up_tokenization_spaces=False))

    def ends_turn(self, tokens: Sequence[int]) -> bool:
        """Whether a reply ends with its newest token."""
        if tokens[-1] in self.end_tokens or not self.stop_texts:
            return tokens[-1] in self.end_tokens
        longest = max(len(stop.encode()) for stop in self.stop_texts)  # a token is at least a byte
        tail = self.decode(tuple(tokens[-longest - 1 :]))
        return any(stop in tail for stop in self.stop_texts)

    def reply_text(self, tokens: Tokens) -> str:
        """Without what ends the turn."""
        text = self.decode(tokens)
        for stop in self.stop_texts:
            if stop in text:
                text = text.partition(stop)[0].rstrip()
        return text

    def text_without_controls(self, tokens: Tokens) -> str | None:
        """`reply_text` without control tokens, or None if it has none."""
        if self._control_tokens.isdisjoint(self._without_end(tokens)):
            return None
        return self.reply_text(tuple(token for token in tokens if token not in self._control_tokens))

    def encode_reply(self, text: str) -> Tokens:
        turns = self._turns
        if reasoning.answer_span(text, self.answer_mark)[0] in (0, len(text)):  # it has no reasoning of its own
            text = turns.lead + (text.lstrip(" ") if turns.lead.endswith(" ") else text)
        else:
            text = text.removeprefix(reasoning.unclosed_opener(turns.prompt_end))
        spelled = self._control_in_reply.findall(text)
        hidden = self._control_in_reply.sub(_HIDDEN, text)
        # Some tokenizers split the start of a text differently from what follows a prompt.
        tokens = self._encode_hidden(turns.prompt_end + hidden, spelled)
        if tokens[: len(self._prompt_end)] == self._prompt_end:
            return (*tokens[len(self._prompt_end) :], self.end_token)
        return (*self._encode_hidden(hidden, spelled), self.end_token)

    def follow_up(self, reply: Reply, message: str) -> Tokens:
        said = self._without_end(reply.tokens)
        if self.stop_texts:
            length = len(self.reply_text(said))
            while said and len(self.decode(said[:-1])) >= length:
                said = said[:-1]
        rendered = self._turns.after_reply(self._control.sub(_HIDDEN, message))
        return reply.prompt + said + self._encode_hidden(rendered, self._control.findall(message))

    def encode_once(self, prompt: str | Messages) -> Tokens:
        """`encode_prompt`, for a prompt that is not worth remembering."""
        turns = (("user", prompt),) if isinstance(prompt, str) else prompt
        spelled = [control for _, content in turns for control in self._control.findall(content)]
        rendered = self._turns.render(tuple((role, self._control.sub(_HIDDEN, content)) for role, content in turns))
        return self._opening + self._encode_hidden(rendered, spelled)

    def _encode_hidden(self, rendered: str, spelled: Sequence[str]) -> Tokens:
        """The template's control tokens count as such. Those that a message spelled out stay text."""
        first, *pieces = rendered.split(_HIDDEN)
        tokens = list(self._encode(first))
        for control, piece in zip(spelled, pieces, strict=False):
            tokens += [*self.encode(control), *self._encode(piece)]
        return tuple(tokens)
