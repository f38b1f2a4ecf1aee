"""Reads a model's weights from the hub or a folder."""

from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.peft_utils import find_adapter_config_file

from harness.config import ModelConfig
from harness.engine.hardware import is_out_of_memory
from harness.errors import UserError, loading_model


def eos_settings(model: Any) -> list[int | list[int] | None]:
    """The `eos_token_id` of each of its configs."""
    return [getattr(each, "eos_token_id", None) for each in (model.generation_config, model.config.get_text_config())]


def load_config(config: ModelConfig) -> Any:
    with loading_model(config.name):
        try:
            return AutoConfig.from_pretrained(config.name, revision=config.revision)
        except (OSError, ValueError):
            if find_adapter_config_file(config.name, revision=config.revision):
                raise _is_an_adapter(config) from None
            raise


def _is_an_adapter(config: ModelConfig) -> UserError:
    return UserError(f"model.name: {config.name} is an adapter. Download it, and give its folder as adapter=")


def load_model(config: ModelConfig, device: torch.device, dtype: torch.dtype) -> Any:
    transformers.logging.disable_progress_bar()
    with loading_model(config.name):
        try:
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                config.name, revision=config.revision, dtype=dtype, device_map=device, output_loading_info=True
            )
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"model.name: its weights do not fit in the free memory of the {device.type} device. "
                "A run uses one device: choose a smaller model, or model.dtype=bfloat16"
            ) from error
    model, found = loaded
    if getattr(model, "peft_config", None):
        raise _is_an_adapter(config)
    if missing := sorted(found["missing_keys"]):  # transformers fills them at random
        raise UserError(f"model.name: {config.name} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)
