"""Turns a reply's tokens, or its text, into what a verifier sees."""

from dataclasses import replace

from harness.engine.tokenizer import ChatTokenizer
from harness.records import Response, Task, Tokens


def response_to(task: Task, tokens: Tokens, truncated: bool, tokenizer: ChatTokenizer) -> Response:
    text = tokenizer.reply_text(tokens)
    plain = tokenizer.text_without_controls(tokens)
    return Response(task, text, truncated, tokenizer.answer_mark, tokens=tokens, without_controls=plain)


def with_tokens(response: Response, tokenizer: ChatTokenizer) -> Response:
    """For a reply that came as text."""
    tokens = tokenizer.encode(response.text)
    return replace(response, tokens=tokens if response.truncated else (*tokens, tokenizer.end_token))
