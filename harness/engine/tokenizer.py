"""A model's tokenizer and chat template, reduced to what the loop needs."""

import re
import threading
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from harness.errors import UserError
from harness.records import Messages, Reply, Tokens

_PLACEHOLDER = "\x00reply\x00"
_HIDDEN = "\x00control\x00"


class ChatTokenizer:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], *, thinking: bool = False) -> None:
        self._tokenizer = tokenizer
        self._thinking = thinking
        self.has_template = bool(tokenizer.chat_template)
        self.end_tokens = frozenset({*end_tokens, tokenizer.eos_token_id} - {None})
        if not self.end_tokens:
            raise UserError("model.name: the model names no end token, so its replies could never finish")
        # Splitting control tokens is a switch on the shared tokenizer, and a server encodes from several threads.
        self._lock = threading.Lock()
        first = tuple(tokenizer.encode("", add_special_tokens=not self.has_template))[:1]  # a template writes its own
        self._opening = first if first == (tokenizer.bos_token_id,) else ()
        controls = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._control = re.compile("|".join(map(re.escape, [*sorted(controls, key=len, reverse=True), _HIDDEN])))
        closing = self._after_reply("")
        candidates = (*closing, tokenizer.eos_token_id, *sorted(self.end_tokens))
        self.end_token: int = next(token for token in candidates if token in self.end_tokens)
        self.starts_in_thought = self._render((("user", ""),)).rstrip().endswith("<think>")
        # Every arm asks for the same prompts, and rendering a template is slow.
        self.encode_prompt = lru_cache(maxsize=8192)(self.encode_once)

    def encode(self, text: str) -> Tokens:
        """Plain text: a control token spelled out in it stays text."""
        return self._encode(text, split_special_tokens=True)

    def _encode(self, text: str, **options: bool) -> Tokens:
        with self._lock:
            return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False, **options))

    def decode(self, tokens: Tokens) -> str:
        visible = tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens
        with self._lock:
            return str(self._tokenizer.decode(list(visible), clean_up_tokenization_spaces=False))

    def encode_reply(self, text: str) -> Tokens:
        return (*self.encode(text if self.has_template else f" {text}"), self.end_token)

    def follow_up(self, reply: Reply, message: str) -> Tokens:
        said = reply.tokens if reply.truncated else reply.tokens[:-1]
        return reply.prompt + said + self._after_reply(message)

    def encode_once(self, prompt: str | Messages) -> Tokens:
        """`encode_prompt`, for a prompt that is not worth remembering."""
        return self._opening + self._encode_turns((("user", prompt),) if isinstance(prompt, str) else prompt)

    def _after_reply(self, message: str) -> Tokens:
        return self._encode_turns((("user", "?"), ("assistant", _PLACEHOLDER), ("user", message)), after=_PLACEHOLDER)

    def _encode_turns(self, turns: Messages, after: str = "") -> Tokens:
        """The template's control tokens count as such. Any that a message spells out stay text."""
        spelled = [control for _, content in turns for control in self._control.findall(content)]
        rendered = self._render(tuple((role, self._control.sub(_HIDDEN, content)) for role, content in turns))
        pieces = (rendered.partition(after)[2] if after else rendered).split(_HIDDEN)
        tokens = list(self._encode(pieces[0]))
        for control, piece in zip(spelled, pieces[1:], strict=False):
            tokens += [*self.encode(control), *self._encode(piece)]
        return tuple(tokens)

    def _render(self, turns: Messages) -> str:
        """The turns, then the opening of the model's."""
        if not self.has_template:
            forms = {"system": "{}\n\n", "user": "User: {}\nAssistant:", "assistant": " {}\n\n"}
            return "".join(forms[role].format(content) for role, content in turns)
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True, enable_thinking=self._thinking
                )
            )
        except TemplateError as error:
            raise UserError(f"model.name: its chat template refuses a prompt: {error}") from error
