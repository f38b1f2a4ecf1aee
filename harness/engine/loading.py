"""Reads a model and its tokenizer from the hub or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.config import ModelConfig
from harness.engine.tokenizer import ChatTokenizer
from harness.errors import UserError


@contextmanager
def _explained(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(f"model.name: cannot load {config.name}: {str(error).strip().splitlines()[0]}") from error


def load_model(config: ModelConfig, device: torch.device, dtype: torch.dtype) -> Any:
    transformers.logging.disable_progress_bar()
    with _explained(config):
        model: Any = AutoModelForCausalLM.from_pretrained(config.name, revision=config.revision, dtype=dtype)
    return model.to(device).eval().requires_grad_(False)


def load_tokenizer(config: ModelConfig, model: Any) -> ChatTokenizer:
    with _explained(config):
        tokenizer = AutoTokenizer.from_pretrained(config.name, revision=config.revision)
    end_tokens: list[Any] = []
    for source in (model.generation_config, model.config.get_text_config()):
        named = getattr(source, "eos_token_id", None)
        end_tokens += named if isinstance(named, list) else [named]
    return ChatTokenizer(tokenizer, end_tokens, thinking=config.thinking)


def hub_revision(config: ModelConfig) -> str:
    """The commit that a loaded hub model came from."""
    return Path(str(try_to_load_from_cache(config.name, "config.json", revision=config.revision))).parent.name
