"""Reads a model's weights from the hub or a folder."""

from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM

from harness.config import ModelConfig
from harness.errors import loading_model


def load_model(config: ModelConfig, device: torch.device, dtype: torch.dtype) -> Any:
    transformers.logging.disable_progress_bar()
    with loading_model(config.name):
        model: Any = AutoModelForCausalLM.from_pretrained(config.name, revision=config.revision, dtype=dtype)
    return model.to(device).eval().requires_grad_(False)
