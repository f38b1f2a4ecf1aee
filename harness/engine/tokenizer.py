"""A model's tokenizer and chat template, reduced to what the loop needs."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from harness.errors import UserError
from harness.records import Reply, Tokens

_PLACEHOLDER = "\x00reply\x00"


class ChatTokenizer:
    def __init__(self, tokenizer: Any, end_tokens: Collection[int], *, thinking: bool = False) -> None:
        self._tokenizer = tokenizer
        self._thinking = thinking
        self.has_template = bool(tokenizer.chat_template)
        self.end_tokens = frozenset({*end_tokens, tokenizer.eos_token_id} - {None})
        if not self.end_tokens:
            raise UserError("model.name: the model names no end token, so its replies could never finish")
        closing = self._encode_markup(self._after_reply(""))
        candidates = (*closing, tokenizer.eos_token_id, *sorted(self.end_tokens))
        self.end_token: int = next(token for token in candidates if token in self.end_tokens)
        self.starts_in_thought = self._render("").rstrip().endswith("<think>")
        # Every arm asks for the same prompts, and rendering a template is slow.
        self.encode_prompt = lru_cache(maxsize=8192)(self._encode_prompt)

    def encode(self, text: str) -> Tokens:
        """Plain text: a control token spelled out in it stays text."""
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def decode(self, tokens: Tokens) -> str:
        visible = tokens[:-1] if tokens and tokens[-1] in self.end_tokens else tokens
        return str(self._tokenizer.decode(list(visible), clean_up_tokenization_spaces=False))

    def encode_reply(self, text: str) -> Tokens:
        return (*self.encode(text if self.has_template else f" {text}"), self.end_token)

    def follow_up(self, reply: Reply, message: str) -> Tokens:
        said = reply.tokens if reply.truncated else reply.tokens[:-1]
        return reply.prompt + said + self._encode_markup(self._after_reply(message))

    def _encode_prompt(self, prompt: str) -> Tokens:
        # A template writes its own BOS.
        return tuple(self._tokenizer.encode(self._render(prompt), add_special_tokens=not self.has_template))

    def _encode_markup(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def _after_reply(self, message: str) -> str:
        return self._render("?", _PLACEHOLDER, message).partition(_PLACEHOLDER)[2]

    def _render(self, *turns: str) -> str:
        """Turns that alternate from the user's first to the user's last, then the opening of the model's."""
        if not self.has_template:
            return "".join(
                f" {text}\n\n" if index % 2 else f"User: {text}\nAssistant:" for index, text in enumerate(turns)
            )
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        return str(
            self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=self._thinking
            )
        )
